"""What `run` does: decide each ticket's workspace, and work on it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import click

from inbounds.api import open_runtime
from inbounds.commands.batch import Batch, Outcome
from inbounds.config import Config
from inbounds.output.terminal import tell
from inbounds_client.settings.desk import TicketSettings
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import enqueue as queueing
from inbounds_client.tasks.batch import FinishedWork
from inbounds_common.contract.tools import check_label
from inbounds_common.errors import InboundsError
from inbounds_desk.tickets.read import Incoming, Unreadable
from inbounds_desk.tickets.workspaces import WorkspaceLookup


@dataclass(frozen=True)
class Plan:
    workspace: str | None
    model: str | None
    skills: tuple[str, ...]
    profile: str
    again: bool
    queue: bool
    concurrency: int
    as_json: bool


async def run_tickets(config: Config, read: Sequence[Incoming | Unreadable], plan: Plan) -> int:
    lookup = WorkspaceLookup(config.tickets)
    workspace = None if plan.workspace is None else check_label(plan.workspace)
    if workspace:
        read = _warned_of_other_owners(read, workspace, lookup)
    if len(read) == 1:
        if isinstance(read[0], Unreadable):
            raise InboundsError(f"{read[0].origin}: {read[0].cause}")
        workspace = workspace or _pick(read[0], lookup.candidates(read[0]))
    elif not (workspace or _has_lookup(config.tickets) or _any_workspace(read)):
        raise InboundsError(
            "Whose tickets are these? Pass --workspace or --workspace-column, or set [tickets]."
        )

    async with open_runtime(config) as runtime:
        setup = runtime.setup(plan.model, plan.skills, plan.profile)
        batch = Batch(runtime, plan.concurrency, plan.as_json)
        finished = FinishedWork(runtime, setup) if len(read) > 1 and not plan.again else None

        async def work(item: Incoming | Unreadable) -> Outcome:
            if isinstance(item, Unreadable):
                raise InboundsError(item.cause)
            candidates = [workspace] if workspace else lookup.candidates(item)
            if len(candidates) == 1:
                return await work_in(candidates[0], item.ticket)
            held = await runtime.db.write(
                lambda tx: queueing.hold(tx, item.ticket, candidates, setup, item.organization)
            )
            if held.workspace is None:
                how = f"Pick one in the desk, or: inbounds resume {held.name} --workspace W"
                raise InboundsError(f"{_no_single_workspace(candidates)} {how}")
            if held.status != "done":
                return Outcome(await runtime.packet(held.id))
            return await work_in(held.workspace, item.ticket)  # a person picked it for this very ticket

        async def work_in(chosen: str, ticket: Ticket) -> Outcome:
            if finished and (packet := await finished.find(ticket, chosen)):
                return Outcome(packet, reused=True)
            if not plan.queue:
                await batch.wait_for(setup.model)
                return Outcome(await runtime.start(ticket, chosen, setup))
            enqueue = queueing.enqueue_once if finished else queueing.enqueue
            row = await runtime.db.write(lambda tx: enqueue(tx, ticket, chosen, setup))
            return Outcome(await runtime.packet(row.id))

        return await batch.work_through(read, work, lambda item: item.origin)


def _warned_of_other_owners(
    read: Sequence[Incoming | Unreadable], workspace: str, lookup: WorkspaceLookup
) -> Sequence[Incoming | Unreadable]:
    """The flag decides, but not in silence. The packet's readers may not be the other workspace's."""

    def warned(item: Incoming) -> Incoming:
        if not item.organization or workspace in (owners := lookup.candidates(item)) or not owners:
            return item
        tell(
            f"Warning: {item.origin} names an organisation of {' or '.join(owners)}, but goes to {workspace}."
        )
        warning = (
            f"The ticket's organisation belongs to another workspace. It was run in {workspace} by a flag."
        )
        return replace(
            item, ticket=item.ticket.model_copy(update={"warnings": (*item.ticket.warnings, warning)})
        )

    try:
        return [warned(item) if isinstance(item, Incoming) else item for item in read]
    except InboundsError as error:
        tell(f"Warning: the tickets' organisations were not compared with {workspace}. {error}")
        return read


def _has_lookup(settings: TicketSettings) -> bool:
    return bool(settings.organizations or settings.lookup or settings.no_customer)


def _any_workspace(read: Sequence[Incoming | Unreadable]) -> bool:
    return any(item.workspace for item in read if isinstance(item, Incoming)) or all(
        isinstance(item, Unreadable) for item in read
    )


def _no_single_workspace(candidates: Sequence[str]) -> str:
    return f"It could belong to {' or '.join(candidates)}." if candidates else "Its workspace is not known."


def _pick(incoming: Incoming, candidates: Sequence[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    problem = f"{incoming.origin}: {_no_single_workspace(candidates)}"
    if not (candidates and sys.stdin.isatty()):
        raise InboundsError(f"{problem} Pass --workspace, or --no-customer if it has none.")
    tell(problem)
    return str(click.prompt("Workspace", type=click.Choice(candidates), show_choices=False, err=True))
