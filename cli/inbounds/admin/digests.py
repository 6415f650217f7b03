"""Checking the runtime's stored packets and verdicts against their digests in the audit log."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from inbounds_client.state import ledger, trail
from inbounds_common.contract.grants import Act
from inbounds_common.database import NoStore, Row, Transaction
from inbounds_common.settings import Storage
from inbounds_desk.web.store import migrate_desk, verdict_acts
from inbounds_server.audit.export import BadLine

Key = tuple[str, str | None, object]  # the event, the task's id and the version


class StoredDigests:
    """Make it before reading the log, so that each digest has either reached the log or still waits."""

    def __init__(self, storage: Storage | None) -> None:
        self._stored: dict[Key, str] = {}
        self._waiting: dict[Key, str] = {}
        self._logged: dict[Key, str] = {}
        self._names: dict[str | None, str] = {}
        if storage is None:
            return
        with suppress(NoStore), ledger.open_ledger(storage, create=False) as db:
            migrate_desk(db)
            with db.reading() as tx:
                self._read(tx)

    def _read(self, tx: Transaction) -> None:
        self._stored = _by_key(chain(trail.packet_acts(tx), verdict_acts(tx)))
        self._waiting = _by_key(trail.waiting(tx))
        self._names = {row["id"]: f"T-{row['number']}" for row in tx.all("select id, number from tasks")}

    def compared_with(self, rows: Iterable[Row | BadLine]) -> Iterator[Row | BadLine]:
        """Pass the log's rows on. The first digest of each thing counts, so a later row cannot replace it."""
        for row in rows:
            if not isinstance(row, BadLine) and row["event"] in ("task.packet", "task.verdict"):
                with suppress(ValueError, LookupError, TypeError):  # a malformed row vouches for nothing
                    detail = json.loads(row["detail"])
                    if (key := (row["event"], row["grant_id"], detail["version"])) in self._stored:
                        self._logged.setdefault(key, detail["digest"])
            yield row

    def changed(self, *, log_is_whole: bool) -> list[str]:
        """An export may be older than the ledger, so there a missing digest shows nothing."""
        known, found = self._waiting | self._logged, []
        for key, digest in self._stored.items():
            what = f"{self._names[key[1]]}: its {key[0].removeprefix('task.')}"
            if known.get(key, digest) != digest:
                found.append(f"{what} was changed after it was recorded.")
            elif key not in known and log_is_whole:
                found.append(f"{what} was never recorded in this log.")
        return found


def _by_key(acts: Iterable[Act]) -> dict[Key, str]:
    digests: dict[Key, str] = {}
    for act in acts:
        if "digest" in act.detail:
            digests.setdefault((act.event, act.grant_id, act.detail.get("version")), act.detail["digest"])
    return digests
