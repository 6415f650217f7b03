"""The operator's one SQL query, run read-only and off the event loop."""
