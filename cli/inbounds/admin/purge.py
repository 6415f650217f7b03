"""Purge a customer's data from both the server and the runtime."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from operator import methodcaller

from inbounds.admin.operator import ask_server
from inbounds.config import Config
from inbounds_client.state.ledger import open_ledger
from inbounds_client.tasks import retention
from inbounds_client.tasks.retention import Deleted
from inbounds_client.tools.sandbox.shell import Shell
from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_common.database import Database, NoStore
from inbounds_common.database.stores import stray_copies
from inbounds_common.errors import InboundsError
from inbounds_server.core.audit_log import Actor
from inbounds_server.purge import purge_server


@dataclass
class Removed:
    runtime: Deleted = field(default_factory=Deleted)
    server: Purged | None = None  # None if it was not reached
    known_workspaces: set[str] = field(default_factory=set)
    left: list[str] = field(default_factory=list)  # what may still hold the text, in a sentence each


def purge(config: Config, who: str, request: PurgeRequest, *, remote_too: bool = True) -> Removed:
    """Remove what the request names or, for a preview, count it. The server goes first, or seats' work would return."""
    removed, ledger = Removed(), None
    with ExitStack() as stack:
        with suppress(NoStore):
            if request.grant is None:  # one grant's purge is the server's alone
                ledger = stack.enter_context(open_ledger(config.storage, create=False))
        # A task's grant has the task's id.
        grants = retention.unknown_to_server(ledger, request) if ledger and not request.preview else []
        requests = [PurgeRequest(grant=id, asked_at=request.asked_at, rewrite=False) for id in grants]
        for one in (*requests, request):
            if config.server is None:
                removed.server = purge_server(config, Actor(who, "local"), one)
            elif remote_too:
                try:
                    removed.server = ask_server(config, methodcaller("purge", one))
                except InboundsError as error:
                    removed.left.append(f"The server still holds its tickets, arguments and results. {error}")
                    removed.server = None
                    break
        if removed.server:
            removed.left += removed.server.left
            removed.known_workspaces |= removed.server.known_workspaces
        if ledger and request.preview:
            removed.runtime = retention.preview(ledger, request)
            removed.known_workspaces |= retention.known_workspaces(ledger)
        elif ledger:
            _purge_runtime(config, ledger, request, removed)
    removed.left += [copy for copy in stray_copies(config.storage) if copy not in removed.left]
    return removed


def _purge_runtime(config: Config, ledger: Database, request: PurgeRequest, removed: Removed) -> None:
    shell = Shell(config.sandbox, ledger, config.storage.path)
    removed.runtime = retention.purge(ledger, shell.discard, request)
    if request.whole_workspace:
        shell.approvals.purge(request.whole_workspace)
    if running := removed.runtime.left_running:
        removed.left.append(f"Tasks still running were left: {running}. Purge again when they end.")
    if possible := retention.unassigned(ledger, request):
        removed.left.append(
            f"These tickets have no workspace yet, and may be {request.workspace}'s: {', '.join(possible)}. "
            f"Assign each on the desk or with `inbounds resume {possible[0]} --workspace W`, and purge again."
        )
    if request.rewrite and (why := ledger.rewrite()):
        removed.left.append(why)
