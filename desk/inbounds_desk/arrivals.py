"""From tickets that a person sent in to their tasks: each ticket once, and never two customers' as one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from inbounds_client.state import ledger
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.tasks import enqueue as queueing
from inbounds_common.database import Row, Transaction
from inbounds_desk.tickets.incoming import Incoming

LOCK = "intake"


@dataclass(frozen=True)
class Arrival:
    task: TaskRow
    is_new: bool


def take_in(
    tx: Transaction,
    placed: Sequence[tuple[Incoming, Sequence[str]]],
    setup: Setup,
    *,
    by: str | None = None,
    form: str | None = None,
) -> list[Arrival]:
    """Each ticket comes with the workspaces that it may belong to. `form` names one filling of a form.

    A ticket whose id and subject are known but whose words are new continues that ticket's thread.
    """
    tx.lock(LOCK)
    arrivals = []
    for (incoming, candidates), digest in zip(placed, _digests(placed), strict=True):
        if known := next((r for r in _known(tx, digest) if _is_same(r, incoming, candidates, form)), None):
            task = ledger.task_row(known)
            if task.workspace is None and len(candidates) == 1:  # its row was mended
                task = queueing.assign(tx, task, candidates[0], by)
        else:
            task = _add(tx, incoming, candidates, setup, by)
            row = {"digest": digest, "task_id": task.id, "organization": incoming.organization, "form": form}
            tx.insert("arrivals", row)
        arrivals.append(Arrival(task, is_new=known is None))
    return arrivals


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _digests(placed: Sequence[tuple[Incoming, Sequence[str]]]) -> Iterator[str]:
    """Of what a ticket says and who says it. The name of its file and its row's number count for nothing."""
    twins: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for incoming, candidates in placed:
        ticket = incoming.ticket
        files = [hashlib.sha256(file.content).hexdigest() for file in ticket.attachments]
        words = [text.split() for text in (ticket.subject, ticket.body)]
        # Under one id, a later export that only adds what staff wrote holds no new question.
        whose = _own_id(incoming) or (incoming.organization, incoming.message_id, ticket.history.split())
        digest = digest_of(whose, ticket.sender_address.lower() or ticket.sender_name, words, files)
        if len(candidates) != 1 and not (_is_signed(incoming) or incoming.organization):
            # Side by side, the same words from nobody in particular are two customers'.
            digest = digest_of(digest, twins[digest].setdefault(incoming.origin, len(twins[digest])))
        yield digest


def _known(tx: Transaction, digest: str) -> list[Row]:
    sql = """select tasks.*, organization, form from arrivals join tasks on id = task_id
        where digest = ? order by number desc"""
    return tx.all(sql, digest)


def _is_same(known: Row, incoming: Incoming, candidates: Sequence[str], form: str | None) -> bool:
    task = ledger.task_row(known)
    if len(candidates) == 1:
        may_be_theirs = not task.candidates or candidates[0] in task.candidates
        return task.workspace == candidates[0] if task.workspace else may_be_theirs and _is_signed(incoming)
    if known["organization"] != incoming.organization or task.candidates not in ((), tuple(candidates)):
        return False
    if task.workspace is None or (form is not None and form == known["form"]):
        return True
    return _is_signed(incoming) and (not candidates or task.workspace in candidates)


def _add(
    tx: Transaction, incoming: Incoming, candidates: Sequence[str], setup: Setup, by: str | None
) -> TaskRow:
    ticket = incoming.ticket
    if len(candidates) != 1:
        return ledger.add(tx, ticket, None, setup, "unassigned", candidates, by=by)
    task = queueing.enqueue(tx, ticket, candidates[0], setup, by)
    if own_id := _own_id(incoming):
        thread = digest_of("thread", task.workspace, own_id, ticket.subject, ticket.sender_address.lower())
        if earlier := _known(tx, thread):
            task = ledger.link(tx, task, ledger.task_row(earlier[0]))
        tx.insert("arrivals", {"digest": thread, "task_id": task.id})
    return task


def _own_id(incoming: Incoming) -> str | None:
    """A ticket without one has its origin as its reference."""
    reference = incoming.ticket.reference
    return reference.removeprefix("#") if reference and reference != incoming.origin else None


def _is_signed(incoming: Incoming) -> bool:
    return bool(_own_id(incoming) or incoming.ticket.sender_address)
