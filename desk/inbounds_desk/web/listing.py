"""The queue's views and pages. A page starts from a task's number, so the last costs what the first does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from urllib.parse import urlencode

from inbounds_client.state.ledger import task_row
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks.waiting import Waiting, why
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Row, Transaction
from inbounds_desk.web import reviews
from inbounds_desk.web.search import matching
from inbounds_desk.web.store import EVERYTHING, UNREVIEWED, Condition, among, visible

PAGE = 50
MOST_COUNTED = 999


class View(NamedTuple):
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
            given.get("view") or ("all" if search else "open"),
            given.get("workspace", ""),
            search,
            given.get("order") == "oldest",
            *(whole_number(given.get(name)) for name in ("before", "after", "row")),
        )

    def address(self, path: str = "/", **changes: object) -> str:
        filters = {"view": self.view, "workspace": self.workspace, "q": self.search}
        page = {"order": self.oldest_first and "oldest", "before": self.before, "after": self.after}
        query = {**filters, **page, **changes}
        if query["view"] == Place.of({"q": self.search}).view:
            del query["view"]
        return with_query(path, query)


def with_query(path: str, query: Mapping[str, object]) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 18 else None


class Line(NamedTuple):
    task: TaskRow
    waiting: Waiting | None
    row: Row  # with the columns that `_lines` adds
    open_for: list[str]  # the colleagues who have it open


class Listing(NamedTuple):
    lines: list[Line]
    newer: int | None  # the number after which the newer page begins, if there is one
    older: int | None
    counts: dict[str, int]  # each stops just past MOST_COUNTED. A search has none
    elsewhere: int  # what a search that found nothing here would find with no other filter
    focus: int | None  # the row that they came back from, or the one that took its place


def list_tasks(tx: Transaction, person: OperatorInfo, place: Place) -> Listing:
    theirs = visible(tx, person)
    wanted, row = _Selection(tx, theirs, place), place.row
    numbers, newer, older = wanted.page(place)
    if row and ((newer and row > newer) or (older and row < older)):  # it is on another page
        start = Place(after=row - 1) if place.oldest_first else Place(before=row + 1)
        numbers, newer, older = wanted.page(start)
    if not numbers and (newer is not None or older is not None):  # past the end, so show the page at that end
        numbers, newer, older = wanted.page(Place(oldest_first=newer is not None))
    numbers.sort(reverse=not place.oldest_first)
    counted = [name for name, view in VIEWS.items() if view.counted and not place.search]
    counts = {name: _Selection(tx, theirs, replace(place, view=name)).count() for name in counted}
    is_miss = place.search and not numbers
    elsewhere = _Selection(tx, theirs, Place("all", search=place.search)).count() if is_miss else 0
    return Listing(_lines(tx, person, numbers), newer, older, counts, elsewhere, _focus(numbers, place))


class Neighbours(NamedTuple):
    previous: int | None
    next: int | None
    after_verdict: int | None


def neighbours(tx: Transaction, person: OperatorInfo, task: TaskRow, place: Place) -> Neighbours:
    """Find the numbers of the tasks around this one, skipping those that a colleague has open."""
    taken = Condition.one_of("tasks.id", [task.id, *reviews.colleagues(tx, person.name)])
    free = Condition(f"not {taken.sql}", taken.values)
    if place.view == "open":
        free &= Condition("status not in ('queued', 'running') and waits_for is null")
    wanted = _Selection(tx, visible(tx, person), place, free)
    previous, following = (
        min(wanted.beyond(side, place.row or task.number, 1), default=None)
        for side in ("<>" if place.oldest_first else "><")
    )
    leaves_the_view = VIEWS[place.view].cards == _OPEN
    return Neighbours(previous, following, following or (previous if leaves_the_view else None))


def _focus(numbers: list[int], place: Place) -> int | None:
    if not (numbers and (row := place.row)):
        return None
    return next((n for n in numbers if (n >= row if place.oldest_first else n <= row)), numbers[-1])


def _lines(tx: Transaction, person: OperatorInfo, numbers: list[int]) -> list[Line]:
    rows = tx.all(
        f"""select tasks.*, standing, preview, sender,
        (select reviewer from desk_verdicts where task_id = tasks.id and undone_at is null
            order by number desc limit 1) as reviewer,
        (select count(*) from tasks other where other.thread = tasks.thread) as in_thread,
        (select packet like ? or packet like ? from packets where task_id = tasks.id) as flagged,
        (select packet like ? from packets where task_id = tasks.id) as escalates
        from tasks join desk_cards using (number) where number {among(numbers)}""",
        '%"flags":[{%',
        '%"support":"unsupported"%',  # in a packet from before there were flags
        '%"escalation":{%',
    )
    rows.sort(key=lambda row: numbers.index(row["number"]))
    open_for = reviews.colleagues(tx, person.name)
    return [Line(task := task_row(row), why(tx, task), row, open_for.get(task.id, [])) for row in rows]


class _Selection:
    """The tasks at one place. It picks the order of the join itself, since SQLite has no statistics here."""

    def __init__(
        self, tx: Transaction, theirs: Condition, place: Place, more: Condition = EVERYTHING
    ) -> None:
        view, found = VIEWS[place.view], matching(tx, place.search)
        if place.search and place.view == "all":  # then a thread's earlier tasks are found too
            view = view._replace(tasks="true")
        if place.workspace:
            theirs &= Condition("workspace = ?", [place.workspace])
        tasks_first = "desk_cards.number" not in found.sql and (
            view.tasks.startswith("status")
            or (theirs != EVERYTHING and _count(tx, f"desk_cards where {view.cards}") > MOST_COUNTED)
        )
        first, second = ("tasks", "desk_cards") if tasks_first else ("desk_cards", "tasks")
        joined = Condition(f"tasks.number = desk_cards.number and {view.cards} and {view.tasks}")
        wanted = joined & theirs & found & more
        self._tx, self._number = tx, f"{first}.number"
        self._source, self._values = f"{first} cross join {second} where {wanted.sql}", wanted.values

    def beyond(self, side: str, number: int, limit: int) -> list[int]:
        sql = f"""select {self._number} from {self._source} and {self._number} {side} ?
            order by 1 {"desc" if side == "<" else ""} limit {limit}"""
        return [row["number"] for row in self._tx.all(sql, *self._values, number)]

    def page(self, at: Place) -> tuple[list[int], int | None, int | None]:
        """Return a page's numbers, and where the newer and the older page begin."""
        upwards = at.after is not None or (at.oldest_first and at.before is None)
        start = at.after if upwards else at.before
        numbers = self.beyond(">" if upwards else "<", start or (0 if upwards else 2**62), PAGE + 1)
        onward = numbers[PAGE - 1] if len(numbers) > PAGE else None
        back = start and (numbers[0] if numbers else start + (1 if upwards else -1))
        return (numbers[:PAGE], onward, back) if upwards else (numbers[:PAGE], back, onward)

    def count(self) -> int:
        return _count(self._tx, self._source, *self._values)


def _count(tx: Transaction, source: str, *values: object) -> int:
    sql = f"select count(*) as found from (select 1 from {source} limit {MOST_COUNTED + 1}) as some_rows"
    return int(tx.all(sql, *values)[0]["found"])
