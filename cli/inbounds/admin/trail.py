"""Join the audit log to the runtime's tasks: record who reads them, show who did, and check their digests."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain

from inbounds.admin.operator import operate
from inbounds.config import Config
from inbounds.options import local_user
from inbounds_client.state import ledger, trail
from inbounds_client.state.ledger import open_ledger
from inbounds_client.state.state import TaskRow
from inbounds_common.contract.tools import Json, ToolResult
from inbounds_common.database import Database, NoStore, Row, Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.settings import Storage
from inbounds_server.audit.log import BadLine, Filter, newest
from inbounds_server.core import grants
from inbounds_server.core.audit_log import Actor, digest, record

READS = """(event in ('call.settle', 'skill.read', 'audit.read', 'task.read') or substr(event, 1, 5) = 'desk.'
    or substr(event, 1, 8) in ('sandbox.', 'command.'))"""
_NOT_SHOWN = ("transport", "reason", "hash", "purged")
Key = tuple[str, str | None, object]  # the event, the task's id and the version


@contextmanager
def reading_tasks(
    config: Config, command: str, about: Callable[[Transaction], list[TaskRow]] | str, *, create: bool = False
) -> Iterator[tuple[Database, list[TaskRow]]]:
    """Open the ledger to show the tasks that `about` selects, or any data of the workspace that it names."""
    with open_ledger(config.storage, create=create) as ledger:
        with ledger.reading() as tx:
            tasks = [] if isinstance(about, str) else about(tx)
        read = [about] if isinstance(about, str) else tasks
        with ledger.writing("trail") as tx:
            trail.note(tx, *trail.acts_about(f"command.{command}", read, local_user()))
        deliver_waiting(config)
        yield ledger, tasks


def deliver_waiting(config: Config) -> None:
    """Send waiting audit reports. What cannot be sent stays in the ledger for the next process to send."""
    with suppress(InboundsError), open_ledger(config.storage, create=False) as ledger:
        operate(config, partial(trail.deliver, ledger))


def who_read(db: Database, storage: Storage, matching: Filter, limit: int) -> list[Json]:
    """List the reads. A result's `check` is `matches`, `differs` or `not held`, and only a match is shown."""
    found, ledger = [], None
    with ExitStack() as stack:
        with suppress(NoStore):
            ledger = stack.enter_context(open_ledger(storage, create=False))
        held = lru_cache(maxsize=256)(partial(_held_results, db, ledger))
        for row in newest(db, matching, limit, READS):
            read = {name: value for name, value in row.items() if name not in _NOT_SHOWN}
            read |= {"check": None, "result": None}
            found.append(read)
            if (row["event"], row["decision"], row["outcome"]) == ("call.settle", "released", "ok"):
                # A result was observed at the very time of its row.
                results = [one for one in held(row["grant_id"]) if one["observed_at"] == row["at"]]
                match = next((one for one in results if _matches(db, row, one)), None)
                read["check"] = "matches" if match else "differs" if results else "not held"
                read["result"] = match and match["data"]
    if shown := sum(read["result"] is not None for read in found):  # which makes this a read too
        with db.writing() as tx:
            actor = Actor(local_user(), "local")
            record(tx, "audit.read", actor, tx.now(), workspace=matching.data_of, detail={"results": shown})
    return found


def _held_results(db: Database, ledger: Database | None, grant_id: str) -> list[Json]:
    """Return a grant's stored results: whole from the server, or time and data from its task's ledger."""
    with db.reading() as tx:
        kept = tx.all("select call from kept_calls where grant_id = ?", grant_id)
    results = [json.loads(row["call"])["result"] for row in kept]
    if ledger:
        with ledger.reading() as tx:
            for row in tx.all("select event from events where task_id = ?", grant_id):
                if (event := json.loads(row["event"]))["kind"] == "settled" and event.get("data") is not None:
                    results.append({"observed_at": event.get("observed_at"), "data": event["data"]})
    return results


def _matches(db: Database, settle: Row, result: Json) -> bool:
    possible = [settle["detail"].get("attempts_left")]
    if possible == [None]:  # an older version did not record it, so any of its grant's will do
        with db.reading() as tx:
            grant = grants.by_id(tx, settle["grant_id"])
        possible = list(range(grant.budget.attempts if grant else 0, -1, -1))
    answers = ({"ok": True, "workspace": settle["workspace"], "attempts_left": n} | result for n in possible)
    return any(digest(ToolResult(**answer).to_wire()) == settle["result_digest"] for answer in answers)


class StoredDigests:
    """The stored digests. Make it before reading the log, so that no report in transit is missed."""

    def __init__(self, storage: Storage | None) -> None:
        self._storage = storage
        self._stored: dict[Key, str] = {}
        self._names: dict[str | None, str] = {}
        self._origin: str | None = None
        self._waiting: list[tuple[str, str | None, Json]] = []
        self._logged: dict[Key, str] = {}
        self._expected: dict[Key, str] = {}  # what this ledger reported, and when
        self._purged: set[str | None] = set()
        if storage is None:
            return
        from inbounds_desk.web.store import migrate_desk, verdict_acts  # slow, and only `verify` needs it

        with suppress(NoStore), ledger.open_ledger(storage, create=False) as db:
            migrate_desk(db)
            with db.reading() as tx:
                for act in chain(trail.packet_acts(tx), verdict_acts(tx)):
                    self._stored[act.event, act.grant_id, act.detail["version"]] = act.detail["digest"]
                self._names = {r["id"]: f"T-{r['number']}" for r in tx.all("select id, number from tasks")}
                self._origin = trail.origin(tx)
                self._waiting = [(act.event, act.grant_id, act.detail) for act in trail.waiting(tx)]

    def compared_with(self, rows: Iterable[Row | BadLine]) -> Iterator[Row | BadLine]:
        """Yield the log's rows, and note their digests on the way."""
        for row in rows:
            # A malformed row vouches for nothing.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                if not isinstance(row, BadLine) and row["event"].startswith("task."):
                    detail = json.loads(row["detail"])
                    is_ours = detail.get("ledger", "") == self._origin or row["grant_id"] in self._names
                    if is_ours:  # several runtimes may report to one server
                        self._take(row["event"], row["grant_id"], detail)
            yield row

    def changed(self, *, log_is_whole: bool) -> list[str]:
        """Describe what differs from the log. An export may predate a new task or a purge."""
        for report in self._waiting:
            self._take(*report)
        found = {}
        for key, stored in self._stored.items():
            if self._logged.get(key, stored) != stored:
                found[key] = "was changed after it was recorded"
            elif key not in self._logged and log_is_whole:
                found[key] = "was never recorded in this log"
        for key in self._expected.keys() - self._stored.keys():
            if key[1] in self._names or (log_is_whole and key[1] not in self._purged):
                found[key] = "was deleted, and no purge covers it"
        if found.keys() - self._stored.keys():  # or it was stored while the log was being read
            late = StoredDigests(self._storage)._stored.keys() - self._stored.keys()
            found = {key: what for key, what in found.items() if key not in late}
        return sorted(
            f"{self._names.get(task, f'The task {task}')}: its {event.removeprefix('task.')} {what}."
            for (event, task, _), what in found.items()
        )

    def _take(self, event: str, task: str | None, detail: Json) -> None:
        if event == "task.purge":
            self._purged.add(task)
        elif event == "task.restore":  # the backup holds nothing that came after it
            self._expected = {key: at for key, at in self._expected.items() if at < detail["taken_at"]}
        elif event in ("task.packet", "task.verdict"):
            key = event, task, detail["version"]
            self._expected[key] = detail.get("done_at", "")
            self._logged.setdefault(key, detail["digest"])  # so that a later row cannot replace it
