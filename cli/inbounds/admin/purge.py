"""Purging both sides of a deployment."""

import difflib
from contextlib import suppress
from dataclasses import dataclass, field

from inbounds.admin.operator import ask_server
from inbounds.config import Config
from inbounds_client.state.ledger import open_ledger
from inbounds_client.tasks import retention
from inbounds_client.tasks.retention import Deleted
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_common.database import Database, NoStore, stray_copies
from inbounds_common.errors import InboundsError
from inbounds_server.core.audit_log import Actor
from inbounds_server.purge import purge_server


@dataclass
class Removed:
    runtime: Deleted = field(default_factory=lambda: Deleted(0, 0, 0))
    server: Purged | None = None  # None if it was not reached
    known_workspaces: set[str] = field(default_factory=set)
    left: list[str] = field(default_factory=list)  # what may still hold the text, in a sentence each
    unplaced: list[str] = field(default_factory=list)  # tasks with no sign of whose they are

    @property
    def is_nothing(self) -> bool:
        server = self.server or Purged()
        return not (self.runtime.tasks or server.audit_rows or server.grants or server.kept_calls)


def purge(config: Config, who: str, request: PurgeRequest, *, remote_too: bool = True) -> Removed:
    """Remove what the request names or, for a preview, count it. The server goes first, or seats' work would return."""
    removed, misfiled = Removed(), []
    with suppress(NoStore), open_ledger(config.storage, create=False) as ledger:
        if request.workspace and not request.preview:
            misfiled = retention.misfiled(ledger, request.workspace)
    # A task's grant has the task's id.
    first = [request.model_copy(update={"workspace": None, "grant": id, "rewrite": False}) for id in misfiled]
    if config.server is None:
        removed.server = [purge_server(config, Actor(who, "local"), one) for one in (*first, request)][-1]
    elif remote_too:
        try:
            removed.server = [_purge_remote(config, one) for one in (*first, request)][-1]
        except InboundsError as error:
            removed.left.append(f"The server still holds its tickets, arguments and results. {error}")
    if removed.server:
        removed.left += removed.server.left
        removed.known_workspaces |= removed.server.known_workspaces
    if request.grant is None:
        with suppress(NoStore), open_ledger(config.storage, create=False) as ledger:
            _purge_runtime(config, ledger, request, removed)
    removed.left += [copy for copy in stray_copies(config.storage) if copy not in removed.left]
    return removed


def unknown_workspace(workspace: str, preview: Removed) -> str | None:
    """What to say if no store and no setting has heard of the workspace."""
    if workspace in preview.known_workspaces or (preview.server and preview.server.pages):
        return None
    by_spelling = {name.casefold(): name for name in preview.known_workspaces}
    close = difflib.get_close_matches(workspace.casefold(), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[close[0]]}?" if close else ""
    return f"No such workspace is known here: {workspace}. Nothing was removed.{hint}"


def _purge_remote(config: Config, request: PurgeRequest) -> Purged:
    return ask_server(config, lambda api: api.purge(request))


def _purge_runtime(config: Config, ledger: Database, request: PurgeRequest, removed: Removed) -> None:
    if request.preview:
        removed.runtime = retention.preview(ledger, request)
        removed.known_workspaces |= retention.known_workspaces(ledger)
        return
    shell = Shell(config.sandbox, ledger, config.storage.path)
    removed.runtime = retention.purge(ledger, shell.discard, request)
    if request.whole_workspace:
        shell.approvals.purge(request.whole_workspace)
    if running := removed.runtime.left_running:
        removed.left.append(f"Tasks still running were left: {running}. Purge again when they end.")
    possible, removed.unplaced = retention.unassigned(ledger, request)
    if possible:
        removed.left.append(
            f"These tickets have no workspace yet, and may be {request.workspace}'s: {', '.join(possible)}. "
            "Assign each on the desk, and purge again."
        )
    if request.rewrite and (why := ledger.rewrite()):
        removed.left.append(why)
