"""Let a command work on grants, over the operator API or else on the store, and on keys."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from anyio.from_thread import start_blocking_portal

from inbounds.config import Config
from inbounds.options import local_user
from inbounds.output.terminal import tell
from inbounds_common.contract.grants import EVERY_WORKSPACE, Act, GrantInfo, GrantRequest, OperatorInfo
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Database, Transaction
from inbounds_common.errors import InboundsError
from inbounds_common.settings import secret
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.callers import Operator
from inbounds_server.core.operator import OperatorActions, Refusal
from inbounds_server.core.store import open_store

if TYPE_CHECKING:
    from inbounds_client.tools.operator_api import OperatorApi

T = TypeVar("T")


def operate(
    config: Config,
    action: Callable[["OperatorApi | LocalOperator"], Awaitable[T]],
    *,
    seat: str | None = None,
    create: bool = False,
) -> T:
    if config.server is not None:
        return ask_server(config, action)
    with open_store(config.storage, create=create) as db, start_blocking_portal() as portal:
        return portal.call(action, LocalOperator(db, config, seat))


def ask_server(config: Config, action: Callable[["OperatorApi"], Awaitable[T]]) -> T:
    from inbounds.connection import reach_server  # its HTTP client is slow to import

    async def ask() -> T:
        async with reach_server(config) as api:
            return await action(api)

    with start_blocking_portal() as portal:  # the caller may have an event loop of its own
        return portal.call(ask)


class LocalOperator:
    """Does what the operator API does, directly on the store, which is quicker than starting a server."""

    def __init__(self, db: Database, config: Config, seat: str | None) -> None:
        self._db, self._config, self._seat = db, config, seat

    async def me(self) -> OperatorInfo:
        with self._db.reading() as tx:
            operator = self._operator(tx)
        return OperatorInfo(name=operator.name, workspaces=operator.workspaces)

    async def record(self, *acts: Act) -> None:
        self._act(lambda actions, tx: actions.record(tx, *acts))

    async def open_grant(self, request: GrantRequest) -> GrantInfo:
        return self._act(lambda actions, tx: actions.open(tx, request))

    async def close_grant(self, grant_id: str) -> GrantInfo:
        return self._act(lambda actions, tx: actions.close(tx, grant_id))

    async def list_grants(self) -> list[GrantInfo]:
        return self._act(OperatorActions.newest)

    def _act(self, action: Callable[[OperatorActions, Transaction], T | Refusal]) -> T:
        with self._db.writing() as tx:
            answer = action(OperatorActions(self._operator(tx), "local", self._config), tx)
        if isinstance(answer, Refusal):  # raised after the commit, so that its audit row stays
            raise InboundsError(answer.message)
        return answer

    def _operator(self, tx: Transaction) -> Operator:
        if key := secret("INBOUNDS_OPERATOR_KEY"):
            if isinstance(operator := keys.identify(tx, key), Operator):
                return operator
            raise InboundsError("INBOUNDS_OPERATOR_KEY is unknown, revoked, or not an operator's key.")
        if (seat := self._seat) is None:
            return Operator(name=local_user(), workspaces=(EVERY_WORKSPACE,))
        if workspaces := keys.workspaces_of(tx, seat):
            return Operator(name=seat, workspaces=workspaces)
        raise InboundsError(
            f"The seat {seat} has no operator. `inbounds connect HOST --seat {seat}` makes both, "
            f"or run `inbounds key create --operator {seat} --workspaces A,B`."
        )


@contextmanager
def changing_keys(config: Config, *, create: bool = False) -> Iterator[tuple[Transaction, Actor]]:
    config.require_local("key")
    with open_store(config.storage, create=create) as db, db.writing() as tx:
        yield tx, Actor(local_user(), "local")


def workspaces_in(*lists: str) -> tuple[str, ...]:
    """Read workspaces that are written as A,B."""
    return tuple(check_label(name.strip()) for name in ",".join(lists).split(",") if name.strip())


@contextmanager
def key_for_host(
    config: Config, seat: str | None, workspace: str | None, workspaces: str | None
) -> Iterator[tuple[str, str]]:
    """Make a seat's or a workspace's key and yield its id and token. It is dropped if the block fails."""
    if config.server is not None:
        advice = "Put yours in INBOUNDS_TOKEN, and leave out --seat and --workspace."
        raise InboundsError(f"Keys are made where the server's data is. {advice}")
    if not (wanted := workspaces_in(workspaces or "")) and workspaces is not None:
        raise InboundsError("--workspaces names no workspace. Write A,B, or '*' for all.")
    with changing_keys(config, create=True) as (tx, actor):
        if seat is None:
            yield keys.create(tx, actor, "workspace", workspaces=(check_label(workspace or ""),))
            return
        held = keys.workspaces_of(tx, check_label(seat))
        if held and wanted and set(held) != set(wanted):
            raise InboundsError(
                f"The operator {seat} exists, with the workspaces {','.join(held)}. Leave out --workspaces, "
                "or change them with `inbounds key`."
            )
        if not held:  # its token is dropped: here, `grant open --seat` needs none, and no host may hold one
            keys.create(tx, actor, "operator", name=seat, workspaces=wanted or (EVERY_WORKSPACE,))
        yield keys.create(tx, actor, "seat", name=seat)
    if not held:
        tell(f"Made the operator {seat}, for {', '.join(wanted) or 'every workspace'}.")
