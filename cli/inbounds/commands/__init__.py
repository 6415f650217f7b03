"""The commands, which parse and print. What is slow to load, such as MCP, is imported when a command runs."""
