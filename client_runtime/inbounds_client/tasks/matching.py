"""Find the stored copies of a new message, and the earlier messages on its ticket.

A wrong guess about a copy would lose a message, so that needs more evidence than joining a thread does.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from inbounds_client.state import ledger
from inbounds_client.state.identity import Identity
from inbounds_client.state.task_row import TaskRow
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.database import Transaction

_MOST_COMPARED = 50


@dataclass(frozen=True)
class Received:
    """A message that came earlier, and its latest task."""

    identity: Identity
    task: TaskRow

    def is_in(self, workspace: str | None) -> bool:
        """Whether it came with this workspace, or a person put it there."""
        return workspace is not None and workspace in (self.task.workspace, self.identity.workspace)


def copies(tx: Transaction, new: Identity, ids: Sequence[str], helpdesk_ticket: str | None) -> list[Received]:
    """Find the same words from the same customer, unless ids or the history show they were said again."""

    def is_same_customer(one: Received) -> bool:
        old, task = one.identity, one.task
        if one.is_in(new.workspace):
            return True
        is_same_row = new.batch is not None and (new.batch, new.place) == (old.batch, old.place)
        if new.is_from_someone_else(old) or (new.is_anonymous and not is_same_row):
            return False
        if new.has_owner_of(old):
            return True
        if task.workspace is None:  # the row or the lookup has been corrected
            return len(new.candidates) == 1 and (not task.candidates or new.candidates[0] in task.candidates)
        return new.names_nobody and (is_same_row or new.has_sender_of(old) or bool(task.helpdesk_ticket))

    found = _sharing(tx, "words", new, helpdesk_ticket)
    found = [one for one in found if new.has_topic_of(one.identity) and is_same_customer(one)]
    if ids and (with_ids := [one for one in found if one.identity.has_id]):
        sql = "select 1 from arrivals where task_id = ? and digest = ?"
        found = [one for one in with_ids if any(tx.one(sql, one.task.id, id) for id in ids)]
    if new.repeats > max([len(found) - 1, *(one.identity.repeats for one in found)]):
        return []
    return sorted(found, key=lambda one: not new.has_owner_of(one.identity))


def same_ticket(tx: Transaction, new: Identity, helpdesk_ticket: str | None) -> list[Received]:
    """The earlier messages on this one's ticket, the newest first."""

    def belongs(one: Received) -> bool:
        old, task = one.identity, one.task
        if helpdesk_ticket and task.helpdesk_ticket:
            return helpdesk_ticket == task.helpdesk_ticket
        if not new.has_topic_of(old):
            return False
        if one.is_in(new.workspace):
            return True
        if task.workspace == NO_CUSTOMER:  # strangers share it
            return new.has_sender_of(old)
        return (new.has_owner_of(old) or new.names_nobody) and not new.is_from_someone_else(old)

    found = list(filter(belongs, _sharing(tx, "conversation", new, helpdesk_ticket)))
    owners = {one.task.workspace for one in found} - {None, NO_CUSTOMER}
    is_ambiguous = new.names_nobody and len(owners) > 1 and not any(one.task.helpdesk_ticket for one in found)
    return [] if is_ambiguous else found  # several customers have a ticket of this number


def _sharing(
    tx: Transaction, mark: Literal["words", "conversation"], new: Identity, helpdesk_ticket: str | None
) -> list[Received]:
    """The messages that share this mark and might be the same customer's, the newest first."""
    sql = f"""select m.* from messages m join tasks t on t.id = task_id where {mark} = ?
        and (? or workspace is null or workspace in (?, ?) or m.candidates = ? or organization = ?
            or helpdesk_ticket = ?)
        order by serial desc limit {_MOST_COMPARED}"""
    owner = new.workspace, NO_CUSTOMER, json.dumps(new.candidates), new.organization, helpdesk_ticket
    rows = tx.all(sql, getattr(new, mark), new.workspace is None, *owner)
    return [Received(Identity.from_row(row), ledger.find(tx, row["task_id"])) for row in rows]
