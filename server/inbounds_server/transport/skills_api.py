"""Let a publisher's key, and no other, publish skills over HTTP at /operator/skills."""

import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.to_thread import run_sync
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route, Router

from inbounds_common.contract.skills import MAX_UPLOAD, Rollout, SkillError, Upload
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.callers import Publisher
from inbounds_server.core.visibility import SHARED
from inbounds_server.skills import registry
from inbounds_server.transport.guards import Guards, after
from inbounds_server.transport.operator_api import body_of

if TYPE_CHECKING:
    from inbounds_server.skills.importing import Bundle


def skills_mount(db: Database, guards: Guards) -> Mount:
    async def check_publisher(request: Request) -> None:
        await guards.check_caller(request, operating=True)
        if not isinstance(request.state.caller, Publisher):
            raise HTTPException(
                403, "Only a key from `inbounds key create --publisher NAME` may publish skills."
            )

    async def overview(request: Request) -> JSONResponse:
        skills, publisher = await db.read(registry.overview), request.state.caller
        return JSONResponse([s for s in skills if not s["workspace"] or publisher.covers(s["workspace"])])

    async def add(request: Request) -> JSONResponse:
        upload = await body_of(request, Upload)
        bundle = await run_sync(_only_skill, upload.zip)
        return await run_sync(change, request, upload.workspace, registry.add, bundle, upload.keep_default)

    async def choose_default(request: Request) -> JSONResponse:
        asked = await body_of(request, Rollout)
        return await run_sync(
            change, request, asked.workspace, registry.choose_default, asked.name, asked.version
        )

    def change(
        request: Request, workspace: str | None, how: Callable[..., Json], *what: object
    ) -> JSONResponse:
        """Change a workspace's skills if the publisher may. Shared ones need all workspaces."""
        publisher: Publisher = request.state.caller
        with db.writing() as tx:
            if keys.still_valid(tx, publisher) is None or not publisher.covers(workspace or "*"):
                which = (
                    f"skills of {workspace}" if workspace else "shared skills, which need --workspaces '*'"
                )
                raise HTTPException(403, f"The publisher {publisher.name} may not change the {which}.")
            try:
                return JSONResponse(how(tx, Actor(publisher.name, "http"), workspace or SHARED, *what))
            except SkillError as error:
                raise HTTPException(404, str(error)) from None

    routes = [
        Route("/versions", overview),
        Route("/versions", add, methods=["POST"]),
        Route("/default", choose_default, methods=["PUT"]),
    ]
    # The key is checked before a large body is read.
    checks = [Middleware(after, check_publisher), Middleware(RequestBodyLimitMiddleware, MAX_UPLOAD)]
    return Mount("/operator/skills", Router(routes, redirect_slashes=False), middleware=checks)


def _only_skill(content: bytes) -> "Bundle":
    """Import the uploaded skill again, with every limit, since the sender's own import is not trusted."""
    from inbounds_server.skills.importing import Broken, import_skills  # most starts need no YAML

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "skill.zip")).write_bytes(content)
        first, *others = list(islice(import_skills(path), 2))
    if isinstance(first, Broken) or others:
        raise HTTPException(422, first.cause if isinstance(first, Broken) else "Send one skill in each zip.")
    return first
