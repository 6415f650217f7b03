"""The round trip with a help desk: its webhooks make tasks, and each ended task posts a private note."""
