"""How much waits, for the metrics of a worker or the desk."""

from inbounds_common import metrics
from inbounds_common.database import Database, Transaction


async def measure(db: Database) -> None:
    metrics.set_backlog(*await db.read(_backlog))


def _backlog(tx: Transaction) -> tuple[int, float, int]:
    now = tx.now()
    [tasks] = tx.all(
        """select count(*) as depth, min(coalesce(not_before, created_at)) as since from tasks
        where status = 'queued'"""
    )
    [notes] = tx.all("select count(*) as lacking from outbox where state in ('waiting', 'failed')")
    return tasks["depth"], max(0, now - (tasks["since"] or now)), notes["lacking"]
