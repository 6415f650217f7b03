"""Show who read what, by matching the audit log's rows with the results that are still stored."""

import json
from contextlib import ExitStack, suppress
from functools import lru_cache, partial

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
_NOT_SHOWN = ("transport", "reason", "hash", "purged")
_CHECKS = {
    "matches": "They got this, which matches its digest:",
    "differs": "WHAT IS HELD OF THE RESULT DOES NOT MATCH ITS DIGEST, so it is not shown.",
    "not held": "The result is not held here. It was purged, went to a host, or is in another machine's ledger.",
}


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
