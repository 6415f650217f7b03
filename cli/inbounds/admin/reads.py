"""Who read what: the log's rows, beside the results that are still held, checked against their digests."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache

from inbounds.options import local_user
from inbounds_client.state.ledger import open_ledger
from inbounds_common.contract.tools import Json, ToolResult
from inbounds_common.database import Database, NoStore, Row
from inbounds_common.settings import Storage
from inbounds_common.text import one_line
from inbounds_server.audit.query import Filter, newest
from inbounds_server.core import grants
from inbounds_server.core.audit_log import Actor, digest, record

READS = """(event in ('call.settle', 'skill.read', 'audit.read', 'task.read') or substr(event, 1, 5) = 'desk.'
    or substr(event, 1, 8) in ('sandbox.', 'command.'))"""
_SHOWN = (
    "seq",
    "at",
    "who",
    "workspace",
    "ticket",
    "grant_id",
    "event",
    "tool",
    "arguments",
    "decision",
    "outcome",
    "detail",
    "result_digest",
)

_CHECKS = {
    "matches": "They got this, which matches its digest:",
    "differs": "WHAT IS HELD OF THE RESULT DOES NOT MATCH ITS DIGEST, so it is not shown.",
    "not held": "The result is not held here. It was purged, went to a host, or is in another machine's ledger.",
}
# From a grant's id to what the runtime holds of its results: each one's `observed_at` and `data`.
Ledger = Callable[[str], list[Json]]


def reads(db: Database, ledger: Ledger, matching: Filter, limit: int) -> list[Json]:
    """Where data was released, `check` is `matches`, `differs` or `not held`. Only a match has its `result`."""

    @lru_cache(maxsize=256)
    def held(grant_id: str) -> tuple[list[Json], list[Json]]:
        with db.reading() as tx:
            kept = tx.all("select call from kept_calls where grant_id = ?", grant_id)
        return [json.loads(row["call"])["result"] for row in kept], ledger(grant_id)

    def candidates(row: Row) -> Iterator[ToolResult]:
        """A result was observed at the very time of its row."""
        on_server, in_ledger = (
            [one for one in some if one["observed_at"] == row["at"]] for some in held(row["grant_id"])
        )
        yield from map(ToolResult.model_validate, on_server)
        for one in in_ledger:  # the ledger does not keep the rest of the answer
            for left in _attempts_left(db, row):
                yield ToolResult(ok=True, workspace=row["workspace"], attempts_left=left, **one)

    found = []
    for row in newest(db, matching, limit, READS):
        check = result = None
        if (row["event"], row["decision"], row["outcome"]) == ("call.settle", "released", "ok"):
            check = "not held"
            for candidate in candidates(row):
                check = "differs"
                if digest(candidate.to_wire()) == row["result_digest"]:
                    check, result = "matches", candidate.data
                    break
        found.append({name: row[name] for name in _SHOWN} | {"check": check, "result": result})
    return found


def _attempts_left(db: Database, settle: Row) -> Sequence[int]:
    """What the result said was left. A row from before this was recorded allows any of its grant's."""
    if (left := settle["detail"].get("attempts_left")) is not None:
        return [left]
    with db.reading() as tx:
        grant = grants.by_id(tx, settle["grant_id"])
    return range(grant.budget.attempts if grant else 0, -1, -1)


def who_read(db: Database, storage: Storage, matching: Filter, limit: int) -> list[Json]:
    with ExitStack() as stack:
        ledger = None
        with suppress(NoStore):
            ledger = stack.enter_context(open_ledger(storage, create=False))
        found = reads(db, lambda grant_id: _results(ledger, grant_id) if ledger else [], matching, limit)
    if shown := sum(read["result"] is not None for read in found):  # which makes this a read too
        with db.writing() as tx:
            actor = Actor(local_user(), "local")
            record(tx, "audit.read", actor, tx.now(), workspace=matching.data_of, detail={"results": shown})
    return found


def in_words(read: Json) -> str:
    about = read["arguments"] or (read["event"] != "call.settle" and read["detail"])
    is_an_error = read["decision"] == "released" and read["outcome"] not in (None, "ok")
    decision = "got no data, only" if is_an_error else read["decision"]
    what = [read["tool"] or read["event"], about and _json(about), decision, read["outcome"]]
    ticket = f", for ticket {read['ticket']}" if read["ticket"] else ""
    lines = [
        one_line(f"{read['at']} (row {read['seq']}) {read['who']}{ticket}: {' '.join(filter(None, what))}")
    ]
    if read["check"]:
        lines.append(_CHECKS[read["check"]])
    if read["result"] is not None:
        lines.append(_json(read["result"]))
    return "\n    ".join(lines)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)


def _results(ledger: Database, task_id: str) -> list[Json]:
    """A task's grant has the task's id."""
    with ledger.reading() as tx:
        events = [
            json.loads(row["event"]) for row in tx.all("select event from events where task_id = ?", task_id)
        ]
    settled = [event for event in events if event["kind"] == "settled" and event.get("data") is not None]
    return [{"observed_at": event.get("observed_at"), "data": event["data"]} for event in settled]
