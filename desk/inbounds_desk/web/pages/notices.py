"""What a page says of the step that led to it. The address only picks the words, so a link cannot write any."""

from dataclasses import dataclass

from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Transaction
from inbounds_desk.web.place import whole_number
from inbounds_desk.web.verdicts import Verdict, review_of
from inbounds_desk.web.visits import Visit

_SAID = {
    "saved": "Your edit is saved. Only you see it, until you give a verdict.",
    "discarded": "Edit discarded",
    "undone": "Undone",
    "known": "Nothing was added: this ticket is already here as {task}.",
    "unsent": "Your login had ended, so what you sent was not stored. Send it again.",
}


@dataclass(frozen=True)
class Notice:
    kind: str
    text: str
    task: TaskRow | None = None
    verdict: Verdict | None = None


def notice_of(tx: Transaction, visit: Visit, task: TaskRow | None = None) -> Notice | None:
    query = visit.request.query_params
    if (judged := visit.find(tx, query.get("judged"))) and (verdict := review_of(tx, judged).standing):
        return Notice("judged", verdict.verdict, judged, verdict)
    if added := whole_number(query.get("added")):
        return Notice("added", f"{added} tickets added")
    if task and (kind := query.get("said", "")) in _SAID:
        return Notice(kind, _SAID[kind].format(task=task.name), task)
    return None
