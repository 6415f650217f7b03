"""The one way for a command to read customers' data: the read is recorded first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from inbounds.admin.operator import operate
from inbounds.config import Config
from inbounds.options import local_user
from inbounds_client.state import trail
from inbounds_client.state.ledger import open_ledger
from inbounds_client.state.task_row import TaskRow
from inbounds_common.contract.grants import Act
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError


@contextmanager
def reading_tasks(
    config: Config, command: str, about: Callable[[Transaction], list[TaskRow]] | str, *, create: bool = False
) -> Iterator[tuple[Database, list[TaskRow]]]:
    """Open the ledger to show the tasks that `about` selects, or all those of the workspace that it names."""
    event, tasks = f"command.{command}", []
    with open_ledger(config.storage, create=create) as ledger:
        if isinstance(about, str):
            acts = [Act(event=event, workspace=about, person=local_user())]
        else:
            with ledger.reading() as tx:
                tasks = about(tx)
            acts = trail.acts_about(event, tasks, local_user())
        with ledger.writing("trail") as tx:
            trail.note(tx, *acts)
        _deliver(config, ledger)
        yield ledger, tasks


def record_read(config: Config, command: str, workspace: str, arguments: object = None) -> None:
    """Record a read of a workspace's data that does not come from the ledger."""
    if config.server is None:
        act = Act(event=f"command.{command}", workspace=workspace, arguments=arguments, person=local_user())
        operate(config, lambda operator: operator.record(act), create=True)
    else:
        with reading_tasks(config, command, workspace):
            pass


def deliver_waiting(config: Config) -> None:
    with suppress(InboundsError), open_ledger(config.storage, create=False) as ledger:
        _deliver(config, ledger)


def _deliver(config: Config, ledger: Database) -> None:
    with suppress(InboundsError):  # it is safe in the ledger, and the next command, desk or worker sends it
        operate(config, partial(trail.deliver, ledger))
