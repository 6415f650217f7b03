"""Check a config and everything that it names, for `inbounds doctor`. No store is created."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from anyio.to_thread import run_sync

from inbounds.config import Config, load_config
from inbounds.connection import reach_server
from inbounds_client.runtime.turn import check_model
from inbounds_client.state.ledger import open_ledger
from inbounds_client.tasks import waiting
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.database import NoStore
from inbounds_common.database.stores import Store, open_database, url_of
from inbounds_common.drafts.mentions import job_ids
from inbounds_common.drafts.review import Reviewer
from inbounds_common.errors import Finding, InboundsError
from inbounds_common.settings import Storage
from inbounds_desk.helpdesks import helpdesk
from inbounds_desk.tickets.workspaces import WorkspaceLookup
from inbounds_server.core.operator import past_maxima
from inbounds_server.search.index import DocsIndex
from inbounds_server.search.sync import check_sources
from inbounds_server.service import BUILT_IN, workspaces_of
from inbounds_server.sources.jobs import Jobs
from inbounds_server.sources.lookups import Lookup, arguments_of
from inbounds_server.sources.status import Status

SAMPLED_WORKSPACES = 3  # for which a source is really asked
_NOT_CONNECTED = {
    Jobs: ("jobs", "The model cannot look up customers' jobs, because none of your systems is connected."),
    Status: ("status", "The model cannot see incidents, because no status page is connected."),
}


@dataclass(frozen=True)
class Examination:
    config: Config
    scratch: Storage
    workspaces: list[str]  # as far as the config and the latest grants tell

    def has(self, store: Store) -> bool:
        try:
            open_database(self.config.storage, store, create=False).close()
        except NoStore:
            return False
        return True

    def storage_of(self, *stores: Store) -> Storage:
        """Return the storage settings, or an empty stand-in if opening the real stores would create one."""
        return self.config.storage if all(map(self.has, stores)) else self.scratch


Check = Callable[[Examination], Awaitable[list[Finding]]]


async def examine(path: Path, model: str | None) -> list[Finding]:
    try:
        config = load_config(path)
    except InboundsError as error:
        return [Finding("config", "fault", str(error))]
    lookups = {f"lookup {one.name}": partial(_source, Lookup, one) for one in config.lookups}
    jobs, status = partial(_source, Jobs, config.jobs), partial(_source, Status, config.status)
    sources: dict[str, Check] = {"jobs": jobs, **lookups, "docs": _docs, "status": status}
    tools = [*BUILT_IN.values(), *map(arguments_of, config.lookups)]
    checks: dict[str, Check] = {
        **({} if config.server else sources),
        "job ids": _job_ids,
        "server": _server,
        "ticket lookup": lambda it: run_sync(WorkspaceLookup(config.tickets).check),
        "help desk": _help_desk,
        "spend": _spend,
        "model": lambda it: check_model(config, model, tools),
        "judge": lambda it: Reviewer(config.drafts, config.judge_url).check(),
        "storage": _storage,
        "sandbox": _sandbox,
    }
    findings = [Finding("config", "ok", f"{path} is valid.")]
    with TemporaryDirectory(prefix="inbounds-doctor-") as scratch:
        examination = Examination(config, Storage(path=Path(scratch)), workspaces_of(config))
        for subject, check in checks.items():
            try:
                findings += await check(examination)
            except InboundsError as error:
                findings.append(Finding(subject, "fault", str(error)))
    return findings


async def _source(kind: type[Jobs | Lookup | Status], settings: Any, it: Examination) -> list[Finding]:
    if settings is None:
        section, detail = _NOT_CONNECTED[kind]
        return [Finding(section, "warning", detail, f"Add [{section}] to the config.")]
    async with aclosing(kind(settings, it.config.folder)) as source:
        return await source.check(it.workspaces[:SAMPLED_WORKSPACES])


async def _job_ids(it: Examination) -> list[Finding]:
    pattern = it.config.drafts.job_id_pattern
    if "job_id_pattern" not in it.config.drafts.model_fields_set:
        detail = "Job ids in tickets are expected to look like J-123, job_1a2b or run_1a2b."
        return [Finding("job ids", "ok", detail, "If yours look otherwise, set [drafts] job_id_pattern.")]
    if job_ids(" ".join("1234567890"[:length] for length in range(1, 11)), pattern):
        detail = "job_id_pattern takes any number, even a postcode, for a job id. Looking it up would end the task."
        return [Finding("job ids", "warning", detail, r"Include the word before it: 'job #?(?P<id>\d+)'.")]
    return [Finding("job ids", "ok", f"Job ids in tickets are found by the pattern {pattern}")]


async def _docs(it: Examination) -> list[Finding]:
    config = it.config
    with closing(DocsIndex(config.storage, config.docs, config.search)) as index:
        return [*await run_sync(check_sources, config.docs, it.workspaces), *await run_sync(index.check)]


async def _server(it: Examination) -> list[Finding]:
    config = it.config
    if config.server is None:
        config = config.model_copy(update={"storage": it.storage_of("server", "docs")})
    async with reach_server(config) as operator:
        me = await operator.me()
    where = f"{config.server.url} answers" if config.server else "The built-in server starts"
    whose = "every customer" if "*" in me.workspaces else ", ".join(me.workspaces)
    findings = [Finding("server", "ok", f"{where}. {me.name} may work on the tickets of {whose}.")]
    for name in () if config.server else dict.fromkeys(["triage", *config.profiles]):
        profile = config.profile(name)
        if refusal := past_maxima(config.grants, profile.attempts, profile.seconds):
            findings.append(Finding(f"profile {name}", "fault", refusal.message))
    return findings


async def _help_desk(it: Examination) -> list[Finding]:
    with open_ledger(it.storage_of("runtime")) as db, db.reading() as tx:
        backlog = helpdesk.check_backlog(tx) if it.config.helpdesk else []
    return [*await helpdesk.check_login(it.config), *backlog]


async def _spend(it: Examination) -> list[Finding]:
    with open_ledger(it.storage_of("runtime")) as db, db.reading() as tx:
        return waiting.check_ceilings(tx, it.config.limits)


async def _storage(it: Examination) -> list[Finding]:
    storage = it.config.storage
    wanted: Sequence[Store] = ["runtime"] if it.config.server else ["runtime", "server"]
    for store in filter(it.has, wanted):
        with open_database(storage, store, create=False) as db:
            await db.ready()
    if not url_of(storage, "runtime") and not _can_write_in(storage.path):
        detail = f"The data folder {storage.path} cannot be written to."
        return [Finding("storage", "fault", detail, "Check [storage] path.")]
    where = "PostgreSQL" if url_of(storage, "runtime") else storage.path
    return [Finding("storage", "ok", f"Tasks are kept in {where}.")]


def _can_write_in(folder: Path) -> bool:
    try:
        nearest = next(one for one in (folder, *folder.parents) if one.exists())
    except OSError:
        return False
    return nearest.is_dir() and os.access(nearest, os.W_OK)


async def _sandbox(it: Examination) -> list[Finding]:
    storage = it.storage_of("runtime")
    with open_ledger(storage) as db:
        return await Shell(it.config.sandbox, db, storage.path).check()
