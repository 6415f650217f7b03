"""The server under test, as selftest's checks reach it: as its operator, as a host, and on its stores."""

import json
import random
import re
import secrets
import string
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.client import SkillsClientExtension

from inbounds.config import Config
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.contract.grants import GrantInfo, GrantRequest
from inbounds_common.contract.skills import MAIN_FILE
from inbounds_common.contract.tools import Audience, Code, Json, ToolResult
from inbounds_common.database import Database
from inbounds_common.database.stores import open_database
from inbounds_common.http import new_client
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.search.passages import Listing, Passage
from inbounds_server.search.settings import FolderSource
from inbounds_server.search.shelves import MIGRATIONS, Revision, drop_shelf, shelves_of
from inbounds_server.skills import registry
from inbounds_server.skills.importing import Bundle
from inbounds_server.sources.jobs import ReadJobStatus

TICKET = "selftest"
ATTEMPTS = 3
PATIENCE = 60  # seconds


class NotPassed(Exception):
    """Ends a check. Its message says what happened, and never quotes what leaked."""

    status: str


class Failed(NotPassed):
    status = "fail"


class Doubted(NotPassed):
    status = "warning"  # only the operator can tell whether it is meant


class NotRun(NotPassed):
    status = "not run"  # it could not be set up, so it shows nothing either way


@dataclass(frozen=True)
class Job:
    workspace: str
    id: str


def unused_id_like(job_id: str) -> str:
    """Make up an id of the same shape, since a backend may reject another shape without looking for it."""
    if re.search(r"[0-9a-f]{12}$", job_id, re.IGNORECASE) and not job_id.isdecimal():
        return job_id[:-10] + "".join(random.choices(string.digits, k=10))
    number = str(10**9 + secrets.randbelow(10**9))  # fits a 32-bit column
    replaced, found = re.subn(r"\d+(?=\D*$)", number, job_id, count=1)
    return (replaced if found else job_id + number)[-200:]


@dataclass(frozen=True)
class Answer:
    result: ToolResult
    wire: str  # all that a host would get, but for the time

    @property
    def outcome(self) -> str:
        return self.result.error.code if self.result.error else "ok"

    def expect(self, outcome: str, what: str) -> Json:
        """Return the data, or fail the check if the call ended in another way."""
        if self.outcome != outcome:
            got = f"{self.outcome} ({self.result.error.message})" if self.result.error else "data"
            raise Failed(f"{what} gave {got}, not {outcome}.")
        if self.result.error and self.result.data is not None:
            raise Failed(f"{what} was refused, but came with data.")
        return self.result.data or {}


@dataclass(frozen=True)
class Host:
    """An MCP client with one credential. `job` is the first workspace's, which most checks read."""

    client: Client
    job: Job

    async def call(self, tool: str, arguments: Json) -> Answer:
        sent_once = await self.client.session.call_tool(tool, arguments, PATIENCE)
        result = ToolResult.model_validate(sent_once.structured_content)
        return Answer(result, json.dumps(sent_once.model_dump(mode="json")).replace(result.observed_at, ""))

    async def read(self, job_id: str | None = None) -> Answer:
        return await self.call(ReadJobStatus.tool, {"job_id": job_id or self.job.id})

    async def be_denied(self) -> None:
        (await self.read(unused_id_like(self.job.id))).expect(
            Code.PERMISSION_DENIED, "A read of a made-up id"
        )


class Local:
    """Plants keys, private pages and skills, which works only where the server's data is. The pages and
    skills belong to a workspace made up for this run, so no real workspace is given sight of them."""

    def __init__(self, config: Config, db: Database, user: str, at_exit: ExitStack) -> None:
        self.workspace = f"selftest-{secrets.token_hex(6)}"
        self.db, self._actor, self._at_exit = db, Actor(user, "local"), at_exit
        # A server opens only the shelves that its config names, so no other server can reach these.
        nowhere = Path(tempfile.gettempdir(), self.workspace)
        probes = [
            FolderSource(kind="folder", path=nowhere / audience, workspace=self.workspace, audience=audience)
            for audience in Audience
        ]
        self._shelves = {shelf.audience: shelf.id for shelf in shelves_of(probes) if shelf.is_main}
        self.config = config.model_copy(update={"docs": (*config.docs, *probes)})

    def make_key(self, kind: keys.Kind, *workspaces: str) -> tuple[str, str]:
        # The name marks its reads in the audit log. Keys with one name would share a budget.
        name = f"{self.workspace}-{secrets.token_hex(3)}"
        with self.db.writing() as tx:
            key_id, token = keys.create(tx, self._actor, kind, name=name, workspaces=workspaces)
        self._at_exit.callback(self.revoke, key_id)
        return key_id, token

    def revoke(self, key_id: str) -> None:
        with self.db.writing() as tx:
            grants.revoke_key(tx, self._actor, key_id)

    @contextmanager
    def private_page(self, audience: Audience, text: str) -> Iterator[None]:
        """Plant a private page straight on its shelf, since a sync would read every real source again."""
        shelf = self._shelves[audience]
        with open_database(self.config.storage, "docs") as db:
            db.migrate("docs", MIGRATIONS)  # the docs may never have been synced
            with db.writing("sync") as tx:
                revision = Revision(tx, shelf, self.workspace)
                revision.put(Listing("probe.md", text, lambda: [Passage("Probe", "", "probe.md", text, "")]))
                revision.write(tx)
            try:
                yield
            finally:
                with db.writing("sync") as tx:
                    drop_shelf(tx, shelf)

    @contextmanager
    def private_skill(self, name: str, description: str) -> Iterator[None]:
        header = {"name": name, "description": description}
        main = f"---\nname: {name}\ndescription: {description}\n---\nA probe of inbounds selftest.\n"
        bundle = Bundle("selftest", header, {MAIN_FILE: main.encode()}, [])
        with self.db.writing() as tx:
            registry.add(tx, self._actor, self.workspace, bundle)
        try:
            yield
        finally:
            with self.db.writing() as tx:
                registry.purge_workspace(tx, self._actor, self.workspace)


@dataclass
class Deployment:
    operator: OperatorApi
    jobs: tuple[Job, Job]
    local: Local | None
    samples: Mapping[str, Sequence[str]]  # for lookups' arguments, by name
    shared: Sequence[str]  # fields whose values workspaces are meant to share
    opened: list[GrantInfo] = field(default_factory=list)
    _data: dict[Job, Json] = field(default_factory=dict)

    @property
    def both_ways(self) -> list[tuple[Job, ...]]:
        return [self.jobs, self.jobs[::-1]]

    def needs_local(self, to_do_what: str) -> Local:
        if self.local is None:
            raise NotRun(f"An operator key cannot {to_do_what}. Run selftest where the server's data is.")
        return self.local

    async def open(self, workspace: str | None = None, task_id: str | None = None, **terms: Any) -> GrantInfo:
        """Open a grant, by default for the first workspace."""
        terms = {"workspace": workspace or self.jobs[0].workspace, "attempts": ATTEMPTS} | terms
        self.opened.append(await self.operator.open_grant(GrantRequest(ticket=TICKET, **terms), task_id))
        return self.opened[-1]

    @asynccontextmanager
    async def host(self, token: str | None = None, **terms: Any) -> AsyncIterator[Host]:
        """Connect with a token, or else with a new grant on these terms."""
        async with self._http_as(token or (await self.open(**terms)).token) as http:
            transport = streamable_http_client(f"{self.operator.url}/mcp", http_client=http)
            extensions = [SkillsClientExtension()]
            async with Client(transport, extensions=extensions, validate_tool_results=False) as client:
                yield Host(client, self.jobs[0])

    async def call(self, workspace: str, tool: str, arguments: Json, **terms: Any) -> Answer:
        """Make one call on a new grant."""
        async with self.host(workspace=workspace, **terms) as host:
            return await host.call(tool, arguments)

    async def read_job(self, workspace: str, job_id: str, /, **more: object) -> Answer:
        return await self.call(workspace, ReadJobStatus.tool, {"job_id": job_id, **more})

    async def data_of(self, job: Job) -> Json:
        """Return the job as its own workspace reads it."""
        if job not in self._data:
            answer = await self.read_job(job.workspace, job.id)
            if answer.outcome == Code.PERMISSION_DENIED:
                raise Failed(f"{job.workspace} was denied {job.id}. Is that its job, and its workspace id?")
            self._data[job] = answer.expect("ok", f"{job.workspace}'s read of {job.id}")
        return self._data[job]

    async def status_of(self, path: str, token: str | None, body: Json) -> int:
        """Return the status of a bare POST, for requests that must be refused before they reach MCP."""
        async with self._http_as(token) as http:
            accept = {"Accept": "application/json, text/event-stream"}
            return (await http.post(self.operator.url + path, json=body, headers=accept)).status_code

    def _http_as(self, token: str | None) -> httpx2.AsyncClient:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return new_client(self.operator.url, seconds=PATIENCE, headers=headers)
