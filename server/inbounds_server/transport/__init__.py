"""The ways to reach the gate: MCP over stdio and HTTP, and the operator API."""
