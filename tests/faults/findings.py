"""What a fault run left in the two stores and at the backend, and what of it breaks a promise."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from inbounds_server.audit.log import all_rows
from inbounds_server.audit.verify import verify

_CLOCK_SLACK = 0.05  # events are timed by a worker's estimate of the database's clock


@dataclass
class Records:
    tasks: list
    packets: list
    events: list
    audit: list
    backend_calls: list


def collect(fleet):
    with fleet.ledger.reading() as tx:
        tasks, packets = tx.all("select * from tasks"), tx.all("select * from packets")
        events = tx.all("select task_id, at, event from events order by task_id, seq")
    events = [{**row, "kind": json.loads(row["event"])["kind"]} for row in events]
    return Records(tasks, packets, events, list(all_rows(fleet.store)), list(fleet.backend_calls))


def broken_promises(records, *, enqueued, budget):
    """How often each was broken."""
    admitted, called = defaultdict(list), defaultdict(list)
    for row in _admissions(records):
        if row["tool"] == "read_job_status":
            admitted[row["workspace"]].append(_seconds(row["at"]))
    for workspace, at in records.backend_calls:
        called[workspace].append(at)
    packets = Counter(row["task_id"] for row in records.packets)
    endings, attempts = (_count_events(records, kind) for kind in ("finished", "attempted"))
    admissions = Counter(row["grant_id"] for row in _admissions(records))
    retries = sum(task["retries"] > 0 for task in records.tasks)
    in_one_packet = sum(packets[task["id"]] == endings[task["id"]] == 1 for task in records.tasks)
    return {
        "tasks not in exactly one packet": enqueued + retries - in_one_packet,
        "tasks over budget": sum(count > budget for count in attempts.values()),
        "grants over budget": sum(count > budget for count in admissions.values()),
        "calls that their task's ledger lacks": (admissions - attempts).total(),
        "backend calls with no audit row before them": sum(
            nth >= len(admitted[workspace]) or admitted[workspace][nth] > at + 0.001
            for workspace, times in called.items()
            for nth, at in enumerate(sorted(times))
        ),
        "problems in the audit chain": len(verify(records.audit).problems),
    }


def takeovers(records, injuries):
    """The seconds that each takeover took, by injury. Under None are those that no injury explains.

    They count from the injury or the task's last sign of life, whichever is later. Only the latest injury
    can be the cause, since none is done until every task of the one before has finished.
    """
    found = defaultdict(list)
    last_sign = {task["id"]: task["started_at"] for task in records.tasks}
    for event in records.events:
        if event["kind"] == "resumed":
            since = last_sign[event["task_id"]]
            cause = next((injury for injury in reversed(injuries) if injury.at <= event["at"]), None)
            if cause and since - _CLOCK_SLACK > cause.felt_until:
                cause = None
            found[cause].append(event["at"] - max(since, cause.recoverable_at if cause else 0))
        last_sign[event["task_id"]] = event["at"]
    return found


def longest_stall(records, injury):
    """The longest gap in the audit log that begins within 5 s of an injury. No call gets through in a gap."""
    start = injury.recoverable_at
    times = [start, *(at for row in records.audit if (at := _seconds(row["at"])) > start)]
    return max((later - at for at, later in pairwise(times) if at < start + 5), default=float("inf"))


def endings(records):
    """Counts of (the kind of task, how it ended)."""
    return Counter(
        (task["workspace"].split("-")[0], task["reason"] or task["result"]) for task in records.tasks
    )


def _admissions(records):
    return [row for row in records.audit if row["event"] == "call.admit" and row["decision"] == "admitted"]


def _count_events(records, kind):
    return Counter(event["task_id"] for event in records.events if event["kind"] == kind)


def _seconds(iso):
    return datetime.fromisoformat(iso).timestamp()
