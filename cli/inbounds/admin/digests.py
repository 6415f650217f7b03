"""Check the runtime's stored packets and verdicts against their digests in the audit log."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from inbounds_client.state import ledger, trail
from inbounds_common.contract.tools import Json
from inbounds_common.database import NoStore, Row
from inbounds_common.settings import Storage
from inbounds_desk.web.store import migrate_desk, verdict_acts
from inbounds_server.audit.export import BadLine

Key = tuple[str, str | None, object]  # the event, the task's id and the version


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
        for key, digest in self._stored.items():
            if self._logged.get(key, digest) != digest:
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
