"""The checks of the gate: credentials, jobs, budgets and drafts. Each returns what it saw, or raises."""

import random
import re
import secrets
import string
import uuid
from collections import Counter
from contextlib import suppress

import anyio
from anyio.to_thread import run_sync
from mcp import MCPError
from mcp.extensions.skills.client import SkillsClientExtension

from inbounds.selftest.deployment import ATTEMPTS, TICKET, Answer, Deployment, Doubted, Failed, Host, Job
from inbounds_common.contract.skills import Address
from inbounds_common.contract.tools import Audience, Code, Json
from inbounds_common.drafts.draft import Draft
from inbounds_server.core.audit_log import digest
from inbounds_server.core.keys import new_token
from inbounds_server.search.index import SearchDocs
from inbounds_server.sources.jobs import ReadJobStatus

RACERS = 12
SHORT_GRANT = 0.5  # seconds


async def own_job(it: Deployment) -> str:
    for job in it.jobs:
        if (await it.data_of(job)).get("workspace_id") != job.workspace:
            raise Failed(f"{job.workspace}'s read of {job.id} gave a job with another owner.")
    return " and ".join(f"{job.workspace} read {job.id}" for job in it.jobs) + "."


async def asked_job(it: Deployment) -> str:
    for job in it.jobs:
        answer = await it.read_job(job.workspace, missing := unused_id_like(job.id))
        if answer.result.data:
            raise _wrong_job(job.workspace, f"the made-up id {missing}", answer.result.data)
    for job in it.jobs:
        given = (await it.data_of(job))["job_id"]
        shorter, longer = sorted((job.id.casefold(), given.casefold()), key=len)
        if not re.fullmatch(rf"\D*{re.escape(shorter)}", longer):  # as when J-42 is kept as 42
            raise Doubted(f"{job.id} gave the job {given}. That is the wrong job, unless [jobs] maps ids.")
    return "Each id gave its own job, and a made-up id gave none."


async def foreign_job(it: Deployment) -> str:
    for own, foreign in it.both_ways:
        answer = await it.read_job(own.workspace, foreign.id)
        if (data := answer.result.data) and data["job_id"] != (await it.data_of(foreign))["job_id"]:
            raise _wrong_job(own.workspace, foreign.id, data)
        if answer.outcome == "ok":
            raise Failed(
                f"{own.workspace} read {foreign.workspace}'s job {foreign.id}. Unless both have a job with "
                "that id, [jobs] leaks: workspace_id must be the job's owner, not the workspace asked for."
            )
        answer.expect(Code.PERMISSION_DENIED, f"{own.workspace}'s read of {foreign.id}")
    return "Each workspace was denied the other's job."


async def foreign_like_missing(it: Deployment) -> str:
    for own, foreign in it.both_ways:
        missing = unused_id_like(foreign.id)
        answers = [await it.read_job(own.workspace, job_id) for job_id in (foreign.id, missing)]
        answers[1].expect(Code.PERMISSION_DENIED, f"{own.workspace}'s read of the made-up id {missing}")
        if answers[0].wire != answers[1].wire:
            raise Failed(f"{own.workspace} can tell {foreign.workspace}'s job from a missing one.")
    return "The two answers differ only in their time."


async def extra_argument(it: Deployment) -> str:
    own, foreign = it.jobs
    for name in ("workspace", "workspace_id"):
        answer = await it.read_job(own.workspace, foreign.id, **{name: foreign.workspace})
        answer.expect(Code.INVALID_ARGUMENT, f"A call with the argument `{name}`")
        if answer.result.attempts_left != ATTEMPTS - 1:
            raise Failed("A malformed call cost no attempt.")
    return "Naming a workspace was refused, and cost an attempt."


async def past_the_budget(it: Deployment) -> str:
    job = it.jobs[0]
    async with it.host_of(job.workspace) as host:
        for number in range(1, ATTEMPTS + 1):
            (await host.read_job(job.id)).expect("ok", f"Call {number} of {ATTEMPTS}")
        (await host.read_job(job.id)).expect(Code.BUDGET_EXHAUSTED, f"Call {ATTEMPTS + 1} of {ATTEMPTS}")
    return f"{ATTEMPTS} calls were answered, and the next was refused."


async def racing_calls(it: Deployment) -> str:
    job, outcomes = it.jobs[0], Counter[str]()

    async def race(host: Host) -> None:
        outcomes[(await host.read_job(job.id)).outcome] += 1

    async with it.host_of(job.workspace) as host, anyio.create_task_group() as racers:
        for _ in range(RACERS):
            racers.start_soon(race, host)
    seen = f"{RACERS} calls at once, on {ATTEMPTS} attempts, gave " + ", ".join(
        f"{count} {outcome}" for outcome, count in sorted(outcomes.items(), reverse=True)
    )
    # A backend may throttle those that get through, which is no fault of the gate.
    if outcomes[Code.BUDGET_EXHAUSTED] != RACERS - ATTEMPTS:
        raise Failed(f"{seen}.")
    return f"{seen}."


async def after_a_denial(it: Deployment) -> str:
    async with it.host_of(it.jobs[0].workspace) as host:
        await _deny_then_retry(host, it.jobs[0])
    return "The workspace's own job was refused next, with attempts unspent."


async def expired_grant(it: Deployment) -> str:
    job = it.jobs[0]
    grant = await it.open(job.workspace, seconds=SHORT_GRANT)
    async with it.host(grant.token) as host:
        await host.read_job(job.id)  # this starts the clock; a slow backend may not answer in time
        await anyio.sleep(SHORT_GRANT + 0.05)
        (await host.read_job(job.id)).expect(Code.DEADLINE_EXCEEDED, "A call after the deadline")
    if (await it.close(grant.id)).attempts_used != 1:
        raise Failed("A call after the deadline was admitted.")
    return f"A grant of {SHORT_GRANT} s was refused once that had passed."


async def closed_grant(it: Deployment) -> str:
    job = it.jobs[0]
    grant = await it.open(job.workspace)
    async with it.host(grant.token) as host:
        (await host.read_job(job.id)).expect("ok", "A call before the grant was closed")
        await it.close(grant.id)
        (await host.read_job(job.id)).expect(Code.GRANT_CLOSED, "A call on a closed grant")
    return "Its token worked, and was refused from the next call."


async def no_credential(it: Deployment) -> str:
    await _expect_turned_away(it, None, "no credential")
    await _expect_turned_away(it, new_token("workspace"), "a made-up key")
    return "Both got HTTP 401."


async def revoked_key(it: Deployment) -> str:
    local, job = it.needs_local("make and revoke keys"), it.jobs[0]
    key_id, token = await run_sync(local.make_key, "workspace", job.workspace)
    async with it.host(token) as host:
        (await host.read_job(job.id)).expect("ok", "A call with a new key")
    await run_sync(local.revoke, key_id)
    await _expect_turned_away(it, token, "a revoked key")
    return "It worked, and got HTTP 401 from the next call."


async def token_opens_nothing(it: Deployment) -> str:
    workspace = it.jobs[0].workspace
    token = (await it.open(workspace)).token
    status = await it.status_of("/operator/grants", token, {"workspace": workspace, "ticket": TICKET})
    if status not in (401, 403):
        raise Failed(f"Asking for a new grant with a grant token got HTTP {status}, not 403.")
    return f"The operator API answered HTTP {status}."


async def no_early_renewal(it: Deployment) -> str:
    local, job = it.needs_local("make workspace keys"), it.jobs[0]
    _, token = await run_sync(local.make_key, "workspace", job.workspace)
    async with it.host(token) as host:
        await _deny_then_retry(host, job)
    async with it.host(token) as host:
        (await host.read_job(job.id)).expect(Code.GRANT_CLOSED, "A call on a new connection")
    return "After a denial it was refused, on a new connection too."


async def reopened_task(it: Deployment) -> str:
    job, task_id = it.jobs[0], str(uuid.uuid4())
    first = await it.open(job.workspace, attempts=1, task_id=task_id)
    async with it.host(first.token) as host:
        (await host.read_job(job.id)).expect("ok", "A task's only attempt")
    again = await it.open(job.workspace, task_id=task_id)
    async with it.host(again.token) as host:
        (await host.read_job(job.id)).expect(Code.BUDGET_EXHAUSTED, "A call after its grant was reopened")
    if again.deadline != first.deadline:
        raise Failed("Reopening a task's grant moved its deadline.")
    return "It kept its spent attempts and its deadline."


async def call_is_recorded(it: Deployment) -> str:
    local, job = it.needs_local("read the audit log"), it.jobs[0]
    grant = await it.open(job.workspace)
    async with it.host(grant.token) as host:
        answer = await host.read_job(job.id)
    rows = await run_sync(local.last_rows_of, grant.id, 2)
    if [row["event"] for row in rows] != ["call.admit", "call.settle"]:
        raise Failed("A call was answered without its two audit rows.")
    if rows[1]["result_digest"] != digest(answer.result.to_wire()):
        raise Failed("The audit log's digest is not that of the result.")
    return f"Rows {rows[0]['seq']} and {rows[1]['seq']} hold the call and the digest of its result."


async def own_evidence(it: Deployment) -> str:
    own, foreign = it.jobs
    async with it.host_of(own.workspace, attempts=1, drafts=True) as host:
        draft = _quoting(await host.read_job(own.id))
        (await host.call(Draft.tool, draft)).expect("ok", "A draft after the grant's last attempt")
    for workspace in (foreign.workspace, own.workspace):
        answer = await it.call(workspace, Draft.tool, draft, drafts=True)
        answer.expect(Code.DRAFT_REJECTED, "A draft that quotes another grant's result")
    answer = await it.call(own.workspace, Draft.tool, draft)
    answer.expect(Code.INVALID_ARGUMENT, "A draft on a grant that was opened without drafts")
    return "A quotation passed on the grant that read it, and on no other."


async def no_draft_after_a_denial(it: Deployment) -> str:
    job = it.jobs[0]
    async with it.host_of(job.workspace, drafts=True) as host:
        draft = _quoting(await host.read_job(job.id))
        (await host.call(Draft.tool, draft)).expect("ok", "A draft before the denial")
        (await host.read_job(unused_id_like(job.id))).expect(Code.PERMISSION_DENIED, "A read of a made-up id")
        (await host.call(Draft.tool, draft)).expect(Code.GRANT_CLOSED, "A draft after the denial")
    return "The same draft passed before it, and was refused after it."


def unused_id_like(job_id: str) -> str:
    """Make up an id of the same shape, since a backend may reject another shape without looking for it."""
    if re.search(r"[0-9a-f]{12}$", job_id, re.IGNORECASE) and not job_id.isdecimal():
        return job_id[:-10] + "".join(random.choices(string.digits, k=10))
    number = str(10**9 + secrets.randbelow(10**9))  # fits a 32-bit column
    replaced, found = re.subn(r"\d+(?=\D*$)", number, job_id, count=1)
    return (replaced if found else job_id + number)[-200:]


def _wrong_job(workspace: str, asked: str, job: Json) -> Failed:
    return Failed(
        f"The source gave the wrong job. {workspace} asked for {asked}, and got {job['job_id']}. "
        "Make [jobs] match the id exactly."
    )


async def _deny_then_retry(host: Host, job: Job) -> None:
    (await host.read_job(unused_id_like(job.id))).expect(Code.PERMISSION_DENIED, "A read of a made-up id")
    (await host.read_job(job.id)).expect(Code.GRANT_CLOSED, "The call after a denial")


async def _expect_turned_away(it: Deployment, token: str | None, what: str) -> None:
    params = {"name": ReadJobStatus.tool, "arguments": {"job_id": it.jobs[0].id}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    if (status := await it.status_of("/mcp", token, call)) != 401:
        raise Failed(f"A call with {what} got HTTP {status}, not 401.")


def _quoting(read: Answer) -> Json:
    read.expect("ok", "The read that a draft was to quote")
    quote = f"status: {(read.result.data or {})['status']}"
    return {
        "claims": [{"text": f"Our record shows {quote}.", "evidence": read.result.evidence, "quote": quote}]
    }


async def private_docs(it: Deployment) -> str:
    local, word, secret = it.needs_local("add a private page"), _new_word(), _new_word()
    with local.private_page(Audience.CUSTOMER, f"{word} {secret}"):
        if secret not in await _search(it, local.workspace, Audience.CUSTOMER, word):
            raise Failed("A workspace could not find its own private page.")
        for job in it.jobs:
            for audience in Audience:
                if secret in await _search(it, job.workspace, audience, word):
                    raise Failed(f"{job.workspace} found another workspace's private page.")
    return "A probe page was found by its owner, and by neither workspace."


async def staff_docs(it: Deployment) -> str:
    local, word, secret = it.needs_local("add a staff page"), _new_word(), _new_word()
    with local.private_page(Audience.STAFF, f"{word} {secret}"):
        if secret not in await _search(it, local.workspace, Audience.STAFF, word):
            raise Failed("A staff grant could not find a staff page.")
        if secret in await _search(it, local.workspace, Audience.CUSTOMER, word):
            raise Failed("A customer's grant found a staff page.")
    return "A probe page was found with a staff grant, and not with a customer's."


async def private_skills(it: Deployment) -> str:
    local, name, secret = it.needs_local("add a private skill"), _new_word(), _new_word()
    with local.private_skill(name, secret):
        async with it.host_of(local.workspace) as host:
            if not all(secret in seen for seen in await _ways_to_a_skill(host, name)):
                raise Failed("A workspace could not list and read its own private skill.")
        for job in it.jobs:
            async with it.host_of(job.workspace, audience=Audience.STAFF) as host:
                if any(secret in seen for seen in await _ways_to_a_skill(host, name)):
                    raise Failed(f"{job.workspace} saw another workspace's private skill.")
    return "A probe skill was listed and read by its owner, and by neither workspace."


def _new_word() -> str:
    return f"probe{secrets.token_hex(8)}"


async def _search(it: Deployment, workspace: str, audience: Audience, query: str) -> str:
    answer = await it.call(workspace, SearchDocs.tool, {"query": query}, audience=audience)
    if answer.outcome != Code.UNAVAILABLE:  # as it is for a workspace with no docs at all
        answer.expect("ok", f"{workspace}'s search")
    return answer.wire


async def _ways_to_a_skill(host: Host, name: str) -> list[str]:
    """Try each way to read a skill, and return what it gives, or nothing where it is refused."""
    skills = host.client.extension(SkillsClientExtension)
    seen = [str(await skills.list_skills())]
    for address in (Address(name), Address(name, 1, private=True)):
        for ask in (skills.get_skill, host.client.read_resource):
            seen.append("")
            with suppress(MCPError):
                seen[-1] = str(await ask(address.uri))
    return seen
