"""Queue tasks and run them. The ledger decides what runs, so a task delivered twice does no harm."""
