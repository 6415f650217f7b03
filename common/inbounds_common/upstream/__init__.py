"""Send requests to an outside system, log in to it, and report its faults."""
