"""What a person has typed and not yet sent with a verdict. Nobody else sees it.

It notes how far the task's verdicts had come when it was typed. Once they move on, or it is discarded, it is
set aside: the page shows the standing text, and offers the edit back.
"""

from dataclasses import dataclass

from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction

DISCARDED = -1  # as `seen`


@dataclass(frozen=True)
class Edit:
    reply: str
    reason: str
    seen: int  # the revision of the verdicts that the person's page showed


def as_typed(text: str) -> str:
    """A browser changes line ends and NULs, which is no edit."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd").strip()


def edit_of(tx: Transaction, task: TaskRow, person: str) -> Edit | None:
    sql = "select reply, reason, seen from desk_edits where task_id = ? and person = ?"
    row = tx.one(sql, task.id, person)
    return None if row is None else Edit(**row)


def keep(tx: Transaction, task: TaskRow, person: str, edit: Edit) -> None:
    """Call it under the task's lock."""
    drop(tx, task, person)
    tx.insert("desk_edits", {"task_id": task.id, "person": person, **vars(edit)})


def drop(tx: Transaction, task: TaskRow, person: str) -> None:
    tx.execute("delete from desk_edits where task_id = ? and person = ?", task.id, person)
