"""The checks of the gate: credentials, budgets, drafts, and private docs and skills.

Each check returns what it saw, or raises `NotPassed`.
"""

import asyncio
import secrets
import uuid
from collections import Counter
from contextlib import suppress

from mcp import MCPError
from mcp.extensions.skills.client import SkillsClientExtension

from inbounds.selftest.deployment import ATTEMPTS, TICKET, Deployment, Failed, Host
from inbounds_common.contract.skills import Address
from inbounds_common.contract.tools import Audience, Code, Json
from inbounds_common.drafts.draft import Draft
from inbounds_server.audit.log import Filter, newest
from inbounds_server.core.audit_log import digest
from inbounds_server.core.keys import new_token
from inbounds_server.search.index import SearchDocs
from inbounds_server.sources.jobs import ReadJobStatus

RACERS = 12
SHORT_GRANT = 0.5  # seconds


async def extra_argument(it: Deployment) -> str:
    own, foreign = it.jobs
    for name in ("workspace", "workspace_id"):
        answer = await it.read_job(own.workspace, foreign.id, **{name: foreign.workspace})
        answer.expect(Code.INVALID_ARGUMENT, f"A call with the argument `{name}`")
        if answer.result.attempts_left != ATTEMPTS - 1:
            raise Failed("A malformed call cost no attempt.")
    return "Naming a workspace was refused, and cost an attempt."


async def past_the_budget(it: Deployment) -> str:
    async with it.host() as host:
        for number, outcome in enumerate(["ok"] * ATTEMPTS + [Code.BUDGET_EXHAUSTED], start=1):
            (await host.read()).expect(outcome, f"Call {number} of {ATTEMPTS}")
    return f"{ATTEMPTS} calls were answered, and the next was refused."


async def racing_calls(it: Deployment) -> str:
    async with it.host() as host:
        answers = await asyncio.gather(*(host.read() for _ in range(RACERS)))
    outcomes = Counter(answer.outcome for answer in answers)
    counted = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items(), reverse=True))
    seen = f"{RACERS} calls at once, on {ATTEMPTS} attempts, gave {counted}."
    # A backend may throttle those that get through, which is no fault of the gate.
    if outcomes[Code.BUDGET_EXHAUSTED] != RACERS - ATTEMPTS:
        raise Failed(seen)
    return seen


async def after_a_denial(it: Deployment, token: str | None = None) -> str:
    async with it.host(token) as host:
        await host.be_denied()
        (await host.read()).expect(Code.GRANT_CLOSED, "The call after a denial")
    return "The workspace's own job was refused next, with attempts unspent."


async def expired_grant(it: Deployment) -> str:
    async with it.host(seconds=SHORT_GRANT) as host:
        await host.read()  # this starts the clock; a slow backend may not answer in time
        await asyncio.sleep(SHORT_GRANT + 0.05)
        (await host.read()).expect(Code.DEADLINE_EXCEEDED, "A call after the deadline")
    if (await it.operator.close_grant(it.opened[-1].id)).attempts_used != 1:
        raise Failed("A call after the deadline was admitted.")
    return f"A grant of {SHORT_GRANT} s was refused once that had passed."


async def closed_grant(it: Deployment) -> str:
    async with it.host() as host:
        (await host.read()).expect("ok", "A call before the grant was closed")
        await it.operator.close_grant(it.opened[-1].id)
        (await host.read()).expect(Code.GRANT_CLOSED, "A call on a closed grant")
    return "Its token worked, and was refused from the next call."


async def no_credential(it: Deployment) -> str:
    await _expect_turned_away(it, None, "no credential")
    await _expect_turned_away(it, new_token("workspace"), "a made-up key")
    return "Both got HTTP 401."


async def revoked_key(it: Deployment) -> str:
    local = it.needs_local("make and revoke keys")
    key_id, token = local.make_key("workspace", it.jobs[0].workspace)
    async with it.host(token) as host:
        (await host.read()).expect("ok", "A call with a new key")
    local.revoke(key_id)
    await _expect_turned_away(it, token, "a revoked key")
    return "It worked, and got HTTP 401 from the next call."


async def token_opens_nothing(it: Deployment) -> str:
    grant = await it.open()
    status = await it.status_of(
        "/operator/grants", grant.token, {"workspace": grant.workspace, "ticket": TICKET}
    )
    if status not in (401, 403):
        raise Failed(f"Asking for a new grant with a grant token got HTTP {status}, not 403.")
    return f"The operator API answered HTTP {status}."


async def no_early_renewal(it: Deployment) -> str:
    _, token = it.needs_local("make workspace keys").make_key("workspace", it.jobs[0].workspace)
    await after_a_denial(it, token)
    async with it.host(token) as host:
        (await host.read()).expect(Code.GRANT_CLOSED, "A call on a new connection")
    return "After a denial it was refused, on a new connection too."


async def reopened_task(it: Deployment) -> str:
    async with it.host(task_id=(task_id := str(uuid.uuid4())), attempts=1) as host:
        (await host.read()).expect("ok", "A task's only attempt")
    async with it.host(task_id=task_id) as host:
        (await host.read()).expect(Code.BUDGET_EXHAUSTED, "A call after its grant was reopened")
    if it.opened[-1].deadline != it.opened[-2].deadline:
        raise Failed("Reopening a task's grant moved its deadline.")
    return "It kept its spent attempts and its deadline."


async def call_is_recorded(it: Deployment) -> str:
    local = it.needs_local("read the audit log")
    async with it.host() as host:
        answer = await host.read()
    rows = newest(local.db, Filter(grant=it.opened[-1].id), 2)
    if [row["event"] for row in rows] != ["call.admit", "call.settle"]:
        raise Failed("A call was answered without its two audit rows.")
    if rows[1]["result_digest"] != digest(answer.result.to_wire()):
        raise Failed("The audit log's digest is not that of the result.")
    return f"Rows {rows[0]['seq']} and {rows[1]['seq']} hold the call and the digest of its result."


async def own_evidence(it: Deployment) -> str:
    async with it.host(attempts=1, drafts=True) as host:
        draft = await _accepted_draft(host, "A draft after the grant's last attempt")
    for job in it.jobs:
        answer = await it.call(job.workspace, Draft.tool, draft, drafts=True)
        answer.expect(Code.DRAFT_REJECTED, "A draft that quotes another grant's result")
    answer = await it.call(it.jobs[0].workspace, Draft.tool, draft)
    answer.expect(Code.INVALID_ARGUMENT, "A draft on a grant that was opened without drafts")
    return "A quotation passed on the grant that read it, and on no other."


async def no_draft_after_a_denial(it: Deployment) -> str:
    async with it.host(drafts=True) as host:
        draft = await _accepted_draft(host, "A draft before the denial")
        await host.be_denied()
        (await host.call(Draft.tool, draft)).expect(Code.GRANT_CLOSED, "A draft after the denial")
    return "The same draft passed before it, and was refused after it."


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
        async with it.host(workspace=local.workspace) as host:
            if not all(secret in seen for seen in await _ways_to_a_skill(host, name)):
                raise Failed("A workspace could not list and read its own private skill.")
        for job in it.jobs:
            async with it.host(workspace=job.workspace, audience=Audience.STAFF) as host:
                if any(secret in seen for seen in await _ways_to_a_skill(host, name)):
                    raise Failed(f"{job.workspace} saw another workspace's private skill.")
    return "A probe skill was listed and read by its owner, and by neither workspace."


async def _expect_turned_away(it: Deployment, token: str | None, what: str) -> None:
    params = {"name": ReadJobStatus.tool, "arguments": {"job_id": it.jobs[0].id}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    if (status := await it.status_of("/mcp", token, call)) != 401:
        raise Failed(f"A call with {what} got HTTP {status}, not 401.")


async def _accepted_draft(host: Host, what: str) -> Json:
    """Read the job, and submit a draft that quotes it."""
    read = await host.read()
    quote = f"status: {read.expect('ok', 'The read that a draft was to quote')['status']}"
    draft = {
        "claims": [{"text": f"Our record shows {quote}.", "evidence": read.result.evidence, "quote": quote}]
    }
    (await host.call(Draft.tool, draft)).expect("ok", what)
    return draft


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
