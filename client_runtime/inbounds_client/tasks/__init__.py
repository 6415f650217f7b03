"""Tasks that wait for a worker. A queue only delivers; the ledger decides, so a double delivery is harmless."""
