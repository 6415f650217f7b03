"""Put the server's parts together into the one object that transports use."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.contract.tools import NOT_CONFIGURED_META, Arguments, Failure, Json
from inbounds_common.database import Database
from inbounds_common.drafts.review import Reviewer, ask_claude, review_draft
from inbounds_common.errors import InboundsError
from inbounds_common.masking import mask_json
from inbounds_server.audit.log import sealing
from inbounds_server.core.gate import Gate, Tool
from inbounds_server.core.operator import past_maxima
from inbounds_server.core.store import open_store
from inbounds_server.core.visibility import Scope
from inbounds_server.search.access import check_readers
from inbounds_server.search.index import DocsIndex, SearchDocs, docs_tool, open_docs
from inbounds_server.settings import ServerSettings
from inbounds_server.sources.jobs import Jobs, ReadJobStatus, jobs_tool
from inbounds_server.sources.lookups import Lookup, lookup_tool
from inbounds_server.sources.status import ReadServiceStatus, Status, status_tool

BUILT_IN = {arguments.tool: arguments for arguments in (SearchDocs, ReadJobStatus, ReadServiceStatus)}


@dataclass(frozen=True)
class Service:
    settings: ServerSettings
    db: Database
    tools: dict[str, Tool]
    gate: Gate


@asynccontextmanager
async def open_service(settings: ServerSettings) -> AsyncIterator[Service]:
    if refusal := past_maxima(settings.grants, settings.limits.attempts, settings.limits.seconds):
        raise InboundsError(f"[limits] is too high. {refusal.message}")
    async with AsyncExitStack() as stack:
        jobs = Jobs(settings.jobs, settings.folder) if settings.jobs else None
        status = Status(settings.status, settings.folder) if settings.status else None
        lookups = [Lookup(one, settings.folder) for one in settings.lookups]
        for source in (jobs, status, *lookups):
            if source is not None:
                stack.push_async_callback(source.aclose)
        db = stack.enter_context(open_store(settings.storage))
        for leak in check_readers(settings.docs, known_workspaces(settings, db)):
            raise InboundsError(
                f"[[docs]] is unsafe, so inbounds will not start. {leak.detail} {leak.remedy}"
            )
        # So that a frozen store is answered within a call's time.
        db.patience = max(1, 0.9 * settings.grants.call_seconds)
        await stack.enter_async_context(sealing(db))
        docs = await stack.enter_async_context(open_docs(settings.storage, settings.docs, settings.search))
        tools = register(docs, jobs, status, lookups, has_docs=bool(settings.docs))
        ask = partial(ask_claude, settings.usual_judge, settings.judge_url) if settings.usual_judge else None
        review = partial(review_draft, Reviewer(settings.drafts, settings.judge_url, ask))
        yield Service(settings, db, tools, Gate(db, tools, settings, review))


def workspaces_of(settings: ServerSettings) -> list[str]:
    """Return the known workspaces, for a caller that has not opened the store."""
    with suppress(InboundsError), open_store(settings.storage, create=False) as db:
        return known_workspaces(settings, db)
    return known_workspaces(settings, None)


def known_workspaces(settings: ServerSettings, db: Database | None) -> list[str]:
    """Return the workspaces that the config names, and those of the latest grants."""
    known = settings.listed_workspaces
    if db:
        with db.reading() as tx:
            recent = tx.all("select workspace from grants order by number desc limit 1000")
        known += [row["workspace"] for row in recent if not row["workspace"].startswith("selftest-")]
    return [name for name in dict.fromkeys(known) if name and name != NO_CUSTOMER]


def register(
    docs: DocsIndex,
    jobs: Jobs | None,
    status: Status | None,
    lookups: Iterable[Lookup] = (),
    has_docs: bool = True,
) -> dict[str, Tool]:
    search = docs_tool(docs)
    if not has_docs:
        search = replace(search, meta={NOT_CONFIGURED_META: True})
    # Jobs and lookups mask their own rows, before they cut them to size.
    tools = (_masked(search), jobs_tool(jobs), _masked(status_tool(status)), *map(lookup_tool, lookups))
    return {tool.arguments.tool: tool for tool in tools}


def _masked(tool: Tool) -> Tool:
    async def run(scope: Scope, asked: Arguments) -> Json | Failure:
        result = await tool.run(scope, asked)
        return result if isinstance(result, Failure) else mask_json(result)

    return replace(tool, run=run)
