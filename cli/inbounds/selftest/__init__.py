"""Test from outside, over real HTTP and with the operator's own config, that customers are kept apart."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from inbounds.config import Config
from inbounds.connection import reach_server
from inbounds.options import local_user
from inbounds.output.terminal import message_for, tell
from inbounds.selftest import gate, sources
from inbounds.selftest.deployment import Deployment, Job, Local, NotPassed, NotRun
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.errors import InboundsError, first_cause
from inbounds_server.core.store import open_store
from inbounds_server.transport.serve import local_server

SECONDS_FOR_A_CHECK = 120


@dataclass(frozen=True)
class Check:
    guarantee: str
    claim: str
    run: Callable[[Deployment], Awaitable[str]]
    needs_jobs: bool = True  # a refusal proves nothing unless the allowed read works
    id: str | None = None  # by default, the name of `run`


@dataclass(frozen=True)
class Result:
    guarantee: str
    id: str
    check: str
    status: str  # pass, warning, fail or not run
    detail: str


CONTROL = Check("G2", "A workspace reads its own job", sources.own_job)
CHECKS = [
    Check("G1", "A missing or unknown credential is refused", gate.no_credential, needs_jobs=False),
    Check("G1", "A revoked key is refused", gate.revoked_key),
    Check("G1", "A closed grant is refused", gate.closed_grant),
    Check("G2", "A foreign job is refused", sources.foreign_job),
    Check("G2", "A job holds no value of another workspace", sources.own_values),
    Check("G2", "A draft rests on its own grant's evidence", gate.own_evidence),
    Check("G2", "An extra argument is refused", gate.extra_argument, needs_jobs=False),
    Check("G2", "Private docs stay private", gate.private_docs, needs_jobs=False),
    Check("G2", "Staff docs reach only staff", gate.staff_docs, needs_jobs=False),
    Check("G2", "Private skills stay private", gate.private_skills, needs_jobs=False),
    Check("G3", "A read gives the job that was asked for", sources.asked_job),
    Check("G3", "A foreign job and a missing job look alike", sources.foreign_like_missing),
    Check("G4", "The call past the budget is refused", gate.past_the_budget),
    Check("G4", "Racing calls share one budget", gate.racing_calls),
    Check("G5", "A call is in the audit log", gate.call_is_recorded),
    Check("G6", "The call after a denial is refused", gate.after_a_denial),
    Check("G6", "A draft after a denial is refused", gate.no_draft_after_a_denial),
    Check("G6", "An expired grant is refused", gate.expired_grant),
    Check("G7", "A grant token opens no grant", gate.token_opens_nothing, needs_jobs=False),
    Check("G7", "A workspace key is not renewed early", gate.no_early_renewal),
    Check("G8", "No field looks like a secret or a mail address", sources.harmless_fields),
    Check("G10", "A reopened task keeps its budget", gate.reopened_task),
]


async def run_checks(
    config: Config, jobs: tuple[Job, Job], samples: Mapping[str, Sequence[str]], shared: Sequence[str]
) -> list[Result]:
    """Run the control first, then the other checks by guarantee, and then each lookup's."""
    async with _reach(config, jobs) as (operator, local):
        tell(f"Testing {'this config on loopback' if local else operator.url}")
        it = Deployment(operator, jobs, local, samples, shared)
        try:
            results = [control := await _run(CONTROL, it, jobs_work=True)]
            for check in [*CHECKS, *await _checks_of_lookups(it)]:
                results.append(await _run(check, it, jobs_work=control.status == "pass"))
            return results
        finally:
            with anyio.CancelScope(shield=True):
                await _close_grants(it)


@asynccontextmanager
async def _reach(config: Config, jobs: Sequence[Job]) -> AsyncIterator[tuple[OperatorApi, Local | None]]:
    """Reach the server in `[server]`, or serve the config with its probes for this run."""
    workspaces = [job.workspace for job in jobs]
    if config.server:
        async with reach_server(config) as operator:
            me = await operator.me()
            if outside := [workspace for workspace in workspaces if not me.covers(workspace)]:
                raise InboundsError(f"The operator {me.name} has no access to {' or '.join(outside)}.")
            yield operator, None
        return
    with open_store(config.storage) as db, ExitStack() as at_exit:
        local = Local(config, db, local_user(), at_exit)
        _, key = local.make_key("operator", local.workspace, *workspaces)
        with local_server(local.config, local_user()) as server:
            async with OperatorApi(server.url, key) as operator:
                yield operator, local


async def _checks_of_lookups(it: Deployment) -> list[Check]:
    try:
        with anyio.fail_after(SECONDS_FOR_A_CHECK):
            tools = await sources.listed(it)
    except Exception as error:
        return [Check("G2", "The lookups are listed", partial(_raise, error), needs_jobs=False, id="lookups")]
    arguments = [(tool.name, name) for tool in tools for name in tool.input_schema["properties"]]
    taken = {spelling for tool, name in arguments for spelling in (name, f"{tool}.{name}")}
    if unknown := sorted(it.samples.keys() - taken):
        raise InboundsError(f"No lookup has an argument called {unknown[0]}. Check --argument.")
    return [
        Check(
            "G2", f"{one.name} gives only own rows", partial(sources.own_rows, one), id=f"lookup:{one.name}"
        )
        for one in tools
    ]


async def _raise(error: Exception, it: Deployment) -> str:
    raise error


async def _run(check: Check, it: Deployment, *, jobs_work: bool) -> Result:
    try:
        if check.needs_jobs and not jobs_work:
            raise NotRun("It needs each workspace to read its own job.")
        with anyio.fail_after(SECONDS_FOR_A_CHECK):
            status, detail = "pass", await check.run(it)
    except Exception as error:  # a server that answers nonsense fails this check, and the rest still run
        cause = first_cause(error)
        if isinstance(cause, NotPassed):
            status, detail = cause.status, str(cause)
        else:
            status, detail = "fail", f"It could not finish: {message_for(cause) or type(cause).__name__}"
    return Result(check.guarantee, check.id or check.run.__name__, check.claim, status, detail)


async def _close_grants(it: Deployment) -> None:
    try:
        for grant in it.opened:
            await it.operator.close_grant(grant.id)
    except InboundsError as error:
        tell(f"{error} The grants that are still open are left to expire; their tokens were never stored.")
