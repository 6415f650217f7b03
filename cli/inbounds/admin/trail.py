"""Let a command read customers' data, after recording the read in the audit log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from inbounds.admin.operator import operate
from inbounds.config import Config
from inbounds.options import local_user
from inbounds_client.state import trail
from inbounds_client.state.ledger import open_ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError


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
