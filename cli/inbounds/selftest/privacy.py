"""Check private docs and skills: plant a secret, and show that its owner sees it and nobody else does."""

import secrets
from contextlib import suppress

from mcp import MCPError
from mcp.extensions.skills.client import SkillsClientExtension

from inbounds.selftest.deployment import Deployment, Failed, Host
from inbounds_common.contract.skills import Address
from inbounds_common.contract.tools import Audience, Code
from inbounds_server.search.index import SearchDocs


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
