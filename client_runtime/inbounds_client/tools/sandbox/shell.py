"""Run an approved skill's commands in a sandbox, or refuse. There is no other way to run one."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from pydantic import Field

from inbounds_client.settings.sandbox import WORKSPACE, NetworkRule, SandboxSettings
from inbounds_client.state.packet import Artifact
from inbounds_client.state.ticket import Attachment
from inbounds_client.tools.sandbox.approvals import Approvals
from inbounds_client.tools.sandbox.process import (
    MB,
    OUT_OF_TIME,
    PROXY_PORT,
    Contents,
    host_paths,
    open_sandbox,
)
from inbounds_client.tools.sandbox.proxy import NetworkDecision, Proxy, placeholder
from inbounds_client.tools.sandbox.work import WorkFolders
from inbounds_common.contract.grants import Act
from inbounds_common.contract.skills import SkillRef, file_digest
from inbounds_common.contract.tools import Json, Record
from inbounds_common.database import Database
from inbounds_common.errors import Finding, InboundsError
from inbounds_common.settings import reveal

LONGEST_COMMAND = 100_000
LONGEST_AUDITED = 4000  # characters of a command; its digest covers all of it
REMEDY = "Skills' commands need Linux, bubblewrap 0.7 or later, and user namespaces. All else works without."


class CommandResult(Record):
    exit_code: int | None
    """None if the sandbox stopped the command. The last line of `output` then says why."""
    output: str
    timed_out: bool = False
    denied: bool = False
    """A workspace rule was answered with 403 or 404."""
    network: list[NetworkDecision] = Field(default=[])
    artifacts: list[Artifact] = Field(default=[])
    """Every regular file now in the work folder."""


class Shell:
    def __init__(
        self,
        settings: SandboxSettings,
        db: Database,
        data_folder: Path,
        record: Callable[[Act], Awaitable[None]] | None = None,
    ) -> None:
        """`record` writes to the audit log. A shell that only reads or removes files needs none."""
        self._record = record
        self._settings = settings
        self._data_folder = data_folder.absolute()
        self.approvals = Approvals(db, self._data_folder / "environments")
        self._work = WorkFolders(db, settings.disk_mb * MB)
        self._obstacle: str | None = None  # until the sandbox has been tried

    async def unavailable(self) -> str | None:
        """Return why the sandbox does not work on this machine, or None if it does."""
        if self._obstacle is None:
            self._obstacle = await self._probe() or ""
        return self._obstacle or None

    async def require_sandbox(self) -> None:
        if obstacle := await self.unavailable():
            raise InboundsError(f"{obstacle} {REMEDY}")

    async def check(self) -> list[Finding]:
        approved: dict[str, list[str]] = {}
        for row in await run_sync(self.approvals.listed):
            approved.setdefault(f"{row['name']}@{row['version']}", []).append(row["workspace"])
        listed = [
            Finding(f"skill {skill}", "ok", f"Approved for {', '.join(names)}.")
            for skill, names in approved.items()
        ]
        if obstacle := await self.unavailable():
            return [Finding("sandbox", "warning", obstacle, REMEDY), *listed]
        findings = [Finding("sandbox", "ok", "A command ran in bubblewrap."), *listed]
        for rule in self._settings.network:
            try:
                reveal(" ".join(rule.headers.values()))
            except InboundsError as error:
                findings.append(Finding(f"network of {rule.skill}", "fault", str(error), "Set it."))
        return findings

    async def approve(self, skill: SkillRef, files: dict[str, bytes], workspace: str, by: str) -> None:
        await self.require_sandbox()
        await run_sync(self.approvals.install, skill, files)
        await self._audit(
            Act(event="sandbox.approve", workspace=workspace, detail=_identity(skill) | {"by": by})
        )
        await run_sync(self.approvals.approve, skill, workspace, by)

    async def is_approved(self, skill: SkillRef, workspace: str) -> bool:
        return await run_sync(self.approvals.folder_of, skill, workspace) is not None

    async def was_denied(self, task_id: str) -> bool:
        """Whether a task's command was denied, even if the runtime died before recording its result."""
        return await run_sync(self._work.was_denied, task_id)

    async def run(
        self,
        command: str,
        *,
        skill: SkillRef,
        workspace: str,
        task_id: str,
        attachments: Sequence[Attachment],
        seconds: float,
    ) -> CommandResult:
        """Run a command. If it is cancelled or the runtime dies, the work folder stays as it was before."""
        deadline = anyio.current_time() + min(seconds, self._settings.seconds)
        await self.require_sandbox()
        environment = await run_sync(self.approvals.environment, skill, workspace)
        encoded = command.encode(errors="replace")
        if b"\0" in encoded or len(encoded) > LONGEST_COMMAND:
            return await self._not_run(task_id, f"it holds a NUL or is over {LONGEST_COMMAND} bytes")
        if await self.was_denied(task_id):
            return CommandResult(exit_code=None, output="", denied=True)

        def act(event: str, arguments: Json | None = None, **more: object) -> Act:
            detail = _identity(skill) | {"command_digest": file_digest(encoded), **more}
            return Act(event=event, workspace=workspace, grant_id=task_id, arguments=arguments, detail=detail)

        async def record_secret(url: str, detail: Json) -> None:
            await self._audit(act("sandbox.request", {"url": url}, **detail))

        async def record_denial() -> None:
            await run_sync(self._work.deny, task_id, act("sandbox.denial"))

        await self._audit(act("sandbox.command", {"command": encoded.decode()[:LONGEST_AUDITED]}))
        rules = self.rules_for(skill)
        proxy = Proxy(rules, workspace, self._settings.requests, record_secret, record_denial)
        contents = Contents(environment, attachments, _variables(rules, workspace))

        async with open_sandbox(encoded, contents, self._settings) as sandbox:
            folders = task_id, sandbox.work, environment / "skill"
            if not await run_sync(self._work.restore, *folders):
                return await self._not_run(task_id, "the task's files no longer fit in [sandbox] disk_mb")
            async with anyio.create_task_group() as beside:
                if rules:
                    beside.start_soon(proxy.serve, sandbox.listener, sandbox.stop)
                else:
                    sandbox.listener.close()
                output = await sandbox.run(deadline)
                beside.cancel_scope.cancel()
            await sandbox.emptied()
            # A denied command's result is withheld, so its files must not replace those of the packet.
            notes = [] if proxy.denied else await run_sync(self._work.save, *folders)

        if stopped := sandbox.stopped_because:
            notes.append(f"stopped because {stopped}")
        return CommandResult(
            exit_code=None if stopped else sandbox.process.returncode,
            output=output + "".join(f"\n[sandbox: {note}]" for note in notes),
            timed_out=stopped == OUT_OF_TIME,
            denied=proxy.denied,
            network=proxy.decisions,
            artifacts=await run_sync(self._work.artifacts, task_id),
        )

    def rules_for(self, skill: SkillRef) -> list[NetworkRule]:
        return [rule for rule in self._settings.network if rule.skill == skill.name]

    def describe(self, skill: SkillRef) -> str:
        """What the model needs to know to write a command."""
        places = (
            "Commands run in bash, with the skill's files in /skill and the ticket's in /attachments, both "
            "read-only; `python` has the skill's requirements. They start in /work, where the skill's "
            "relative paths work too. Files written there last for the task and go to the reviewer."
        )
        if not (rules := self.rules_for(skill)):
            return f"{places} There is no network."
        urls = ", ".join(
            "http://"
            + rule.url.partition("://")[2].replace(WORKSPACE, "${WORKSPACE}")
            + (f" (query parameters: {', '.join(rule.query) or 'none'})" if rule.limits_query else "")
            for rule in rules
        )
        names = sorted({f"${name}" for rule in rules for name in rule.secret_names})
        secrets = f"; {', '.join(names)} are only placeholders" if names else ""
        return (
            f"{places} You may GET or HEAD these URLs and any below them, written with http:// since a proxy "
            f"adds TLS and credentials{secrets}: {urls}"
        )

    def read_artifact(self, task_id: str, name: str) -> bytes | None:
        return self._work.read(task_id, name)

    def discard(self, task_id: str) -> None:
        self._work.discard(task_id)

    async def _audit(self, act: Act) -> None:
        if self._record:
            await self._record(act)

    async def _not_run(self, task_id: str, reason: str) -> CommandResult:
        artifacts = await run_sync(self._work.artifacts, task_id)
        return CommandResult(
            exit_code=None, output=f"[sandbox: not run because {reason}]", artifacts=artifacts
        )

    async def _probe(self) -> str | None:
        if sys.platform != "linux":
            return f"There is no sandbox on {sys.platform}."
        for path in host_paths():
            if self._data_folder.resolve().is_relative_to(path.resolve()):
                return f"The data folder is inside {path}, which commands can read. Move the deployment."
            if path.is_relative_to("/work"):
                return f"Python is in {path}, where a command's work folder goes. Install it elsewhere."
        try:
            async with open_sandbox(b"python -S -c pass", Contents(), self._settings) as sandbox:
                output = await sandbox.run(anyio.current_time() + 30)
        except (InboundsError, OSError) as error:
            return str(error)
        return f"Python does not run in the sandbox: {output}" if sandbox.process.returncode else None


def _identity(skill: SkillRef) -> Json:
    return {"skill": skill.name, "version": skill.version, "digest": skill.digest}


def _variables(rules: Sequence[NetworkRule], workspace: str) -> dict[str, str]:
    variables = {name: placeholder(name) for rule in rules for name in rule.secret_names}
    if rules:  # https too, so that such a URL is refused on record, and not just unreachable
        variables |= dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PROXY_PORT}")
    return variables | {"WORKSPACE": workspace}
