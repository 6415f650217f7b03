"""FastMCP with the same token check, the same query and two durable writes. It runs in the firm's folder.

It has our HTTP parser and event loop. SQLite is called on the event loop, with connections that stay open.
With `--tuned` after the port, it also has the settings that our command gives the garbage collector.
"""

import gc
import hashlib
import json
import sqlite3
import sys
import time
import tomllib
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import AccessToken, TokenVerifier
from fastmcp.server.dependencies import get_access_token

QUERY = tomllib.loads(Path("inbounds.toml").read_text(encoding="utf-8"))["jobs"]["query"]
keys = sqlite3.connect("file:.inbounds/server.db?mode=ro", uri=True)
jobs = sqlite3.connect("file:jobs.db?mode=ro", uri=True)
jobs.row_factory = sqlite3.Row
log = sqlite3.connect("fastmcp.db", isolation_level=None)
log.executescript(
    "pragma journal_mode = wal; pragma synchronous = full;"
    "create table if not exists log (at, event, who, detail)"
)


class Keys(TokenVerifier):
    async def verify_token(self, token):
        sql = "select id, workspaces from keys where digest = ? and revoked_at is null"
        if key := keys.execute(sql, [hashlib.sha256(token.encode()).hexdigest()]).fetchone():
            claims = {"workspace": json.loads(key[1])[0]}
            return AccessToken(token=token, client_id=key[0], scopes=[], claims=claims)
        return None


server = FastMCP("jobs", auth=Keys())


@server.tool
async def read_job_status(job_id: str) -> dict:
    caller = get_access_token()
    log.execute("insert into log values (?, 'admit', ?, ?)", [time.time(), caller.client_id, job_id])
    job = jobs.execute(QUERY, {"workspace": caller.claims["workspace"], "job_id": job_id}).fetchone()
    log.execute("insert into log values (?, 'settle', ?, ?)", [time.time(), caller.client_id, bool(job)])
    if job is None:
        raise ToolError("Denied.")
    return dict(job)


if __name__ == "__main__":
    if sys.argv[1:]:
        web = {"access_log": False, "http": "httptools"}
        options = {"json_response": True, "stateless_http": True, "uvicorn_config": web}
        serve = server.run_async(
            "http", show_banner=False, log_level="WARNING", port=int(sys.argv[1]), **options
        )
        import uvloop

        if "--tuned" in sys.argv:
            gc.freeze()
            gc.set_threshold(50_000)
        uvloop.run(serve)
    else:
        server.run("stdio", show_banner=False, log_level="WARNING")
