"""The sources of the firm that the tools read: jobs, lookups and service status."""
