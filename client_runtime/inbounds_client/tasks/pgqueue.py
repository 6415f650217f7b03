"""The queue on PostgreSQL: PgQueuer's queries, run in the ledger's transactions.

Its own worker loop is not used. That one drops an entry whose handler fails, and ends with its connection.
"""

import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from pgqueuer import Job
from pgqueuer.queries import EntrypointExecutionParameter
from pgqueuer.types import QueueEntrypoint, QueueManagerId

from inbounds_client.tasks import leases
from inbounds_common.database import Transaction
from inbounds_common.database.pgqueuer import add_entries, ask, entrypoint

_LEASE = timedelta(seconds=leases.LEASE_SECONDS)
_SWEEP_SECONDS = 5
_MOST_SPENT = 20  # lines, and entries of each, that one sweep has removed
_FIRST_RELEASES_LINE = "inbounds_task"  # one for all workspaces, with entries that have no payload


class PgQueue:
    def __init__(self) -> None:
        self._worker = QueueManagerId(uuid.uuid4())
        self._jobs: dict[str, Job] = {}
        self._served: set[str] = set()  # the lines whose log has grown since the last sweep
        self._swept_at = -float("inf")

    def take(self, tx: Transaction, workspace: str, most: int) -> list[str]:
        return self._dequeue(tx, entrypoint(workspace), most)

    def take_lapsed(self, tx: Transaction, most: int) -> list[str]:
        spent = dict.fromkeys(self._sweep(tx)[:_MOST_SPENT], _MOST_SPENT)
        stale = Counter(job.entrypoint for job in ask(tx, lambda queries: queries.stale_jobs(_LEASE, most)))
        lines = [
            (line, count) for line, count in (*stale.items(), *spent.items()) if line != _FIRST_RELEASES_LINE
        ]
        return [task_id for line, count in lines for task_id in self._dequeue(tx, line, count)]

    def keep(self, tx: Transaction, task_ids: Sequence[str]) -> None:
        ids = [job.id for job in map(self._jobs.get, task_ids) if job]
        ask(tx, lambda queries: queries.update_heartbeat(ids))

    def postpone(self, tx: Transaction, task_id: str, seconds: float) -> None:
        if job := self._jobs.pop(task_id, None):
            ask(tx, lambda queries: queries.retry_job(job, timedelta(seconds=seconds), None))

    def remove(self, tx: Transaction, task_id: str) -> None:
        if job := self._jobs.pop(task_id, None):
            ask(tx, lambda queries: queries.log_jobs([(job, "successful", None)]))
        leases.forget(tx, task_id)

    def _dequeue(self, tx: Transaction, line: str, most: int) -> list[str]:
        lines = {QueueEntrypoint(line): EntrypointExecutionParameter(concurrency_limit=0)}
        jobs = ask(tx, lambda queries: queries.dequeue(most, lines, self._worker, None, _LEASE))
        taken = {(job.payload or b"").decode(): job for job in jobs}
        self._jobs |= taken
        self._served.update(job.entrypoint for job in jobs)
        return list(taken)

    def _sweep(self, tx: Transaction) -> list[str]:
        """Queues what `run` left unfinished, and keeps PgQueuer's log short. One worker at a time does it.

        Gives the lines that no turn would reach, since their tasks were purged or finished by `resume`.
        """
        if (now := tx.now()) - self._swept_at < _SWEEP_SECONDS:
            return []
        if not tx.all("select pg_try_advisory_xact_lock(hashtext('inbounds sweep')) as ours")[0]["ours"]:
            return []
        lines: set[str] = {line.entrypoint for line in ask(tx, lambda queries: queries.queue_size())}
        unfinished = "from tasks where status in ('queued', 'running')"
        if _FIRST_RELEASES_LINE in lines:
            ask(tx, lambda queries: queries.clear_queue(_FIRST_RELEASES_LINE))
            add_entries(tx, [task["id"] for task in tx.all(f"select id {unfinished} order by number")])
            self._served.add(_FIRST_RELEASES_LINE)
        abandoned = f"select id from tasks where status = 'running' and {leases.ABANDONED_AT} <= ?"
        add_entries(tx, [task["id"] for task in tx.all(abandoned, now)])
        if served := sorted(self._served):
            ask(tx, lambda queries: queries.clear_queue_log(served))
        self._served, self._swept_at = set(), now
        in_use = {entrypoint(row["workspace"]) for row in tx.all(f"select distinct workspace {unfinished}")}
        return sorted(lines - in_use)
