"""Set up MCP hosts: their config files, the stdio relay and the Desktop bundle."""
