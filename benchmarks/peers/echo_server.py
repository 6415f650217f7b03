"""The MCP SDK with one tool that does nothing: no credential, no query, no write, no log."""

import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="WARNING")


@server.tool()
async def read_job_status(job_id: str) -> dict[str, str]:
    return {"job_id": job_id}


if __name__ == "__main__":
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", loop="uvloop", http="httptools")
