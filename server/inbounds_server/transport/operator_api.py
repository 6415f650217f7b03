"""The operator API: JSON over HTTP at /operator, outside MCP, for operators alone."""

from typing import Annotated, TypeVar

from anyio.to_thread import run_sync
from cachetools import LRUCache
from pydantic import BaseModel, Field, RootModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from inbounds_common.contract.grants import (
    EVERY_WORKSPACE,
    MAX_ACTS,
    MAX_SEAT_WORK,
    Act,
    GrantRequest,
    OperatorInfo,
    PurgeRequest,
)
from inbounds_common.database import Transaction
from inbounds_common.errors import explain
from inbounds_server.core import keys, locks
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.callers import Operator
from inbounds_server.core.operator import OperatorActions, Refusal
from inbounds_server.core.throttle import Throttle
from inbounds_server.purge import purge_server
from inbounds_server.service import Service

Message = TypeVar("Message", bound=BaseModel)
_Acts = RootModel[Annotated[list[Act], Field(max_length=MAX_ACTS)] | Act]


def operator_routes(service: Service) -> list[Route]:
    refusals = Throttle(service.settings.grants.refusals_per_minute)

    # A desk asks for the same work again and again, and each state of it is audited once.
    audited = LRUCache[tuple[str, str, float], bool](10 * MAX_SEAT_WORK)

    def operating(request: Request) -> OperatorActions:
        if not isinstance(request.state.caller, Operator):
            raise HTTPException(
                403, "Only an operator may use the operator API, and this credential is not one."
            )
        return OperatorActions(request.state.caller, "http", service.settings)

    async def me(request: Request) -> JSONResponse:
        operator = operating(request).operator
        seat = request.query_params.get("seat", operator.name).replace("\0", "")
        has_seat = bool(service.settings.oidc and service.settings.oidc.entitlements_claim) or bool(
            await service.db.read(lambda tx: keys.live(tx, "seat", seat))
        )
        return _answer(OperatorInfo(name=operator.name, workspaces=operator.workspaces, has_seat=has_seat))

    async def leaver(request: Request) -> JSONResponse:
        operating(request)
        name = request.query_params.get("name", "").replace("\0", "")
        return JSONResponse({"left_at": await service.db.read(lambda tx: keys.left_at(tx, name))})

    async def record(operator: OperatorActions, *acts: Act) -> None:
        if refusal := await service.db.write(
            lambda tx: operator.record(tx, *acts), locks.of_caller(operator.operator)
        ):
            raise HTTPException(refusal.status, refusal.message)

    async def record_act(request: Request) -> JSONResponse:
        operator, acts = operating(request), (await body_of(request, _Acts)).root
        await record(operator, *(acts if isinstance(acts, list) else [acts]))
        return JSONResponse({"recorded": True})

    async def seat_work(request: Request) -> JSONResponse:
        operator = operating(request)
        try:
            after = float(request.query_params.get("after", 0))
        except ValueError:
            raise HTTPException(422, "after: seconds since the epoch are needed") from None
        work = await service.db.read(lambda tx: operator.seat_work(tx, after))
        for one in work:
            if (reading := (operator.operator.name, one.grant.id, one.updated_at)) not in audited:
                await record(
                    operator,
                    Act(event="desk.seat_work", workspace=one.grant.workspace, grant_id=one.grant.id),
                )
                audited[reading] = True
        return JSONResponse([one.model_dump(mode="json") for one in work])

    async def open_grant(request: Request) -> JSONResponse:
        operator, wanted = operating(request), await body_of(request, GrantRequest)
        task_id = str(request.path_params["id"]) if request.path_params else None

        def open_in(tx: Transaction) -> BaseModel | Refusal:
            answer = operator.open(tx, wanted, task_id)
            if isinstance(answer, Refusal) and refusals.excess(operator.operator.name, tx.now()):
                raise HTTPException(answer.status, answer.message)  # the same answer, its row rolled back
            return answer

        return _answer(
            await service.db.write_briefly(open_in, locks.of_opening(operator.operator, wanted, task_id))
        )

    async def close_grant(request: Request) -> JSONResponse:
        operator, grant_id = operating(request), str(request.path_params["id"])
        lock = await service.db.read_briefly(lambda tx: locks.of_grant(tx, grant_id))
        return _answer(await service.db.write_briefly(lambda tx: operator.close(tx, grant_id), lock))

    async def list_grants(request: Request) -> JSONResponse:
        operator = operating(request)
        grants = await service.db.read(operator.newest)
        return JSONResponse([grant.model_dump(mode="json") for grant in grants])

    async def purge(request: Request) -> JSONResponse:
        operator = operating(request).operator
        if not operator.covers(EVERY_WORKSPACE):  # or each employee could erase what they had asked for
            raise HTTPException(403, "Only an operator of every workspace ('*') may purge.")
        wanted, actor = await body_of(request, PurgeRequest), Actor(operator.name, "http")
        return _answer(await run_sync(purge_server, service.settings, actor, wanted))

    return [
        Route("/me", me),
        Route("/purges", purge, methods=["POST"]),
        Route("/leavers", leaver),
        Route("/acts", record_act, methods=["POST"]),
        Route("/seat-work", seat_work),
        Route("/grants", list_grants),
        Route("/grants", open_grant, methods=["POST"]),
        Route("/grants/{id:uuid}", open_grant, methods=["PUT"]),
        Route("/grants/{id:uuid}", close_grant, methods=["DELETE"]),
    ]


async def body_of(request: Request, message: type[Message]) -> Message:
    try:
        return message.model_validate_json(await request.body())
    except ValidationError as error:
        raise HTTPException(422, explain(error)) from None


def _answer(answer: BaseModel | Refusal) -> JSONResponse:
    if isinstance(answer, Refusal):
        raise HTTPException(answer.status, answer.message)
    return JSONResponse(answer.model_dump(mode="json"))
