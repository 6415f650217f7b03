"""Administration that needs both the server's data and the runtime's."""
