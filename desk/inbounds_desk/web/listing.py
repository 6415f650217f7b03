"""The queue's views and pages. A page starts from a task's number, so the last costs what the first does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlencode

from inbounds_client.state.ledger import task_row
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks.waiting import Waiting, why
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Row, Transaction
from inbounds_desk.web import reviews
from inbounds_desk.web.search import matching
from inbounds_desk.web.store import EVERYTHING, UNREVIEWED, Condition, visible

PAGE = 50
MOST_COUNTED = 999


@dataclass(frozen=True)
class Place:
    """A person's place in the queue. Every address and form of a task carries it."""

    view: str = "open"
    workspace: str = ""
    search: str = ""
    oldest_first: bool = False
    before: int | None = None  # a page lies before or after a task's number
    after: int | None = None
    row: int | None = None  # the task that they come back from, or whose place a rerun or a move has taken

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        given = {name: value[:200].replace("\0", "").strip() for name, value in query.items()}
        search = given.get("q", "")
        return cls(
            given.get("view") or _usual_view(search),
            given.get("workspace", ""),
            search,
            given.get("order") == "oldest",
            *(whole_number(given.get(name)) for name in ("before", "after", "row")),
        )

    def address(self, path: str = "/", **changes: object) -> str:
        query = {
            "view": self.view,
            "workspace": self.workspace,
            "q": self.search,
            "order": self.oldest_first and "oldest",
            "before": self.before,
            "after": self.after,
            **changes,
        }
        if query["view"] == _usual_view(self.search):
            del query["view"]
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{path}?{given}" if given else path


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 18 else None


def _usual_view(search: str) -> str:
    return "all" if search else "open"


@dataclass(frozen=True)
class View:
    title: str
    when_empty: str
    cards: str = "true"  # conditions on each of the two tables
    tasks: str = "true"
    counted: bool = True


_OPEN = f"standing = '{UNREVIEWED}'"
_NEWEST = "replaced_by is null"  # of its thread, which the queue shows as one row
VIEWS = {
    "open": View("Open", "Nothing is waiting.", _OPEN, _NEWEST),
    "drafts": View("Drafts", "No draft is waiting.", _OPEN, f"result = 'draft' and {_NEWEST}"),
    "handoffs": View(
        "Handoffs", "No handoff is waiting.", _OPEN, f"result = 'handoff' and waits_for is null and {_NEWEST}"
    ),
    "running": View("Running", "Nothing is running.", tasks="status in ('queued', 'running')"),
    "unassigned": View(
        "Needs a workspace", "Every ticket has its workspace.", _OPEN, "status = 'unassigned'"
    ),
    "accepted": View("Accepted", "Nothing has been accepted yet.", "standing = 'accepted'", counted=False),
    "rejected": View("Rejected", "Nothing has been rejected yet.", "standing = 'rejected'", counted=False),
    "dismissed": View("Dismissed", "Nothing has been dismissed.", "standing = 'dismissed'", counted=False),
    "all": View("All", "There are no tasks yet.", tasks=_NEWEST, counted=False),
}


@dataclass(frozen=True)
class Line:
    task: TaskRow
    waiting: Waiting | None
    row: Row  # with its card's `standing`, `preview` and `sender`, and the columns of `_lines`
    open_for: list[str]  # the colleagues who have it open


@dataclass(frozen=True)
class Listing:
    lines: list[Line]
    newer: int | None  # the number after which the newer page begins, if there is one
    older: int | None
    counts: dict[str, int]  # each stops just past MOST_COUNTED. A search has none
    elsewhere: int  # what a search that found nothing here would find with no other filter
    focus: int | None  # the row that they came back from, or the one that took its place


def list_tasks(tx: Transaction, person: OperatorInfo, place: Place) -> Listing:
    theirs, found = _theirs(tx, person, place), matching(tx, place.search)
    wanted = _Selection(tx, _view(place), theirs, found)
    rows, newer, older = _page(wanted, place)
    if place.row and ((newer and place.row > newer) or (older and place.row < older)):  # on another page
        before, after = (None, place.row - 1) if place.oldest_first else (place.row + 1, None)
        rows, newer, older = _page(wanted, replace(place, before=before, after=after))
    if not rows and (newer is not None or older is not None):  # past the end, so show the page at that end
        rows, newer, older = _page(wanted, Place(oldest_first=newer is not None))
    rows.sort(key=lambda row: row["number"], reverse=not place.oldest_first)
    counted = {name: view for name, view in VIEWS.items() if view.counted and not place.search}
    counts = {name: _Selection(tx, view, theirs).count() for name, view in counted.items()}
    focus = _focus([row["number"] for row in rows], place)
    is_miss = place.search and not rows
    elsewhere = _Selection(tx, View("", ""), visible(tx, person), found).count() if is_miss else 0
    return Listing(_lines(tx, person, rows), newer, older, counts, elsewhere, focus)


def neighbours(
    tx: Transaction, person: OperatorInfo, task: TaskRow, place: Place
) -> tuple[TaskRow | None, TaskRow | None]:
    """Return the previous and next task in the person's list, skipping those a colleague has open."""
    taken = [task.id, *reviews.colleagues(tx, person.name)]
    wanted = matching(tx, place.search) & Condition(f"tasks.id not in ({', '.join('?' * len(taken))})", taken)
    if place.view == "open":
        wanted &= Condition("status not in ('queued', 'running') and waits_for is null")
    selection = _Selection(tx, _view(place), _theirs(tx, person, place), wanted)
    found = [
        selection.beyond(side, place.row or task.number, 1) for side in ("<>" if place.oldest_first else "><")
    ]
    previous, following = (task_row(rows[0]) if rows else None for rows in found)
    return previous, following


def after_verdict(around: tuple[TaskRow | None, TaskRow | None], place: Place) -> TaskRow | None:
    """Which of a task's neighbours a verdict leads to."""
    previous, following = around
    return following or (previous if VIEWS[place.view].cards == _OPEN else None)


def _view(place: Place) -> View:
    """Return the place's view. A search in All covers a thread's earlier tasks too."""
    view = VIEWS[place.view]
    return replace(view, tasks="true") if place.search and place.view == "all" else view


def _theirs(tx: Transaction, person: OperatorInfo, place: Place) -> Condition:
    theirs = visible(tx, person)
    return theirs & Condition("workspace = ?", [place.workspace]) if place.workspace else theirs


def _page(wanted: "_Selection", place: Place) -> tuple[list[Row], int | None, int | None]:
    upwards = place.after is not None or (place.oldest_first and place.before is None)
    start = place.after if upwards else place.before
    rows = wanted.beyond(">" if upwards else "<", start or (0 if upwards else 2**62), PAGE + 1)
    onward = rows[PAGE - 1]["number"] if len(rows) > PAGE else None
    back = start and (rows[0]["number"] if rows else start + (1 if upwards else -1))
    return (rows[:PAGE], onward, back) if upwards else (rows[:PAGE], back, onward)


def _focus(numbers: list[int], place: Place) -> int | None:
    if not (numbers and (row := place.row)):
        return None
    return next((n for n in numbers if (n >= row if place.oldest_first else n <= row)), numbers[-1])


def _lines(tx: Transaction, person: OperatorInfo, rows: list[Row]) -> list[Line]:
    """Add what the queue shows of each task. It is a query of its own, so that it reads only one page."""
    found = tx.all(
        f"""select number,
        (select reviewer from desk_verdicts where task_id = tasks.id and undone_at is null
            order by number desc limit 1) as reviewer,
        (select count(*) from tasks other where other.thread = tasks.thread) as in_thread,
        (select packet like ? or packet like ? from packets where task_id = tasks.id) as flagged,
        (select packet like ? from packets where task_id = tasks.id) as escalates
        from tasks where number in ({", ".join(str(row["number"]) for row in rows) or "null"})""",
        '%"flags":[{%',
        '%"support":"unsupported"%',  # in a packet from before there were flags
        '%"escalation":{%',
    )
    more, open_for = {row["number"]: row for row in found}, reviews.colleagues(tx, person.name)
    return [
        Line(task := task_row(row), why(tx, task), row | more[task.number], open_for.get(task.id, []))
        for row in rows
    ]


class _Selection:
    """The query for one view. It picks the order of the join itself, since SQLite has no statistics here."""

    def __init__(self, tx: Transaction, view: View, theirs: Condition, more: Condition = EVERYTHING) -> None:
        by_status, by_workspace = view.tasks.startswith("status"), theirs != EVERYTHING
        tasks_first = "desk_cards.number" not in more.sql and (
            by_status or (by_workspace and _count(tx, f"desk_cards where {view.cards}") > MOST_COUNTED)
        )
        first, second = ("tasks", "desk_cards") if tasks_first else ("desk_cards", "tasks")
        joined = Condition(f"tasks.number = desk_cards.number and {view.cards} and {view.tasks}")
        wanted = joined & theirs & more
        self._tx, self._order = tx, f"{first}.number"
        self._source, self._values = f"{first} cross join {second} where {wanted.sql}", wanted.values

    def beyond(self, side: str, number: int, limit: int) -> list[Row]:
        return self._tx.all(
            f"""select tasks.*, standing, preview, sender from {self._source} and {self._order} {side} ?
            order by {self._order} {"desc" if side == "<" else ""} limit {limit}""",
            *self._values,
            number,
        )

    def count(self) -> int:
        return _count(self._tx, self._source, *self._values)


def _count(tx: Transaction, source: str, *values: object) -> int:
    sql = f"select count(*) as found from (select 1 from {source} limit {MOST_COUNTED + 1}) as some_rows"
    return int(tx.all(sql, *values)[0]["found"])
