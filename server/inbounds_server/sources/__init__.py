"""The tools that read the firm's own systems: jobs, lookups and the status page."""
