"""The check of one lookup, made from nothing but its entry in `tools/list`."""

from mcp_types import Tool

from inbounds.selftest.checks import unused_id_like
from inbounds.selftest.deployment import Answer, Deployment, Failed, Job, NotRun
from inbounds.selftest.fields import expect_sound
from inbounds_common.contract.tools import Code, Json
from inbounds_server.sources.lookups.settings import TAKEN_NAMES

_MADE_UP = {"string": "1", "integer": 1, "number": 1, "boolean": True}


async def listed(it: Deployment) -> list[Tool]:
    async with it.host_of(it.jobs[0].workspace) as host:
        return [tool for tool in (await host.client.list_tools()).tools if tool.name not in TAKEN_NAMES]


async def own_rows(tool: Tool, it: Deployment) -> str:
    """An argument with the name of a job's field is given each job's value. Any other is made up."""
    properties, required = tool.input_schema["properties"], tool.input_schema.get("required", ())
    jobs = {job: await it.data_of(job) for job in it.jobs}
    rows: dict[Job, list[Json]] = {}

    async def call(job: Job, arguments: Json) -> Answer:
        async with it.host_of(job.workspace) as host:
            return await host.call(tool.name, **arguments)

    for own, foreign in it.both_ways:
        known = {name: jobs[own][name] for name in properties if jobs[own].get(name) is not None}
        least = {name: known.get(name, _MADE_UP[properties[name]["type"]]) for name in required}
        first = await call(own, least)
        if guessed := first.outcome != "ok" and [name for name in required if name not in known]:
            raise NotRun(f"It gave {first.outcome} for a made-up {guessed[0]}. Try it by hand.")
        rows[own] = _rows_in(first, own)
        (await call(own, least | {"workspace": foreign.workspace})).expect(
            Code.INVALID_ARGUMENT, "Naming a workspace"
        )
        for name in sorted(known.keys() - {"job_id"}):
            for job in it.jobs:
                if (value := jobs[job].get(name)) is not None:
                    rows[own] += _rows_in(await call(own, least | {name: value}), own)
        if "job_id" in known:
            theirs = jobs[foreign]["job_id"]
            answers = [await call(own, least | {"job_id": one}) for one in (theirs, unused_id_like(theirs))]
            if answers[0].wire != answers[1].wire:
                raise Failed(
                    f"With it, {own.workspace} can tell {foreign.workspace}'s job from a missing one."
                )

    if not any(rows.values()):
        raise NotRun("It gave neither workspace a row, so there was nothing to check.")
    mine, others = ([row | {"workspace_id": None} for row in got] for got in rows.values())
    if mine == others and "job_id" in mine[0]:
        raise Failed("Both workspaces got the same jobs. workspace_id must be each row's owner.")
    expect_sound(rows)
    return "Each workspace got only rows of its own."


def _rows_in(answer: Answer, own: Job) -> list[Json]:
    if answer.outcome == Code.UNAVAILABLE:
        raise Failed(f"For {own.workspace} it failed, or had a foreign row. The server's log says which.")
    answer.expect("ok", f"{own.workspace}'s call")
    rows: list[Json] = (answer.result.data or {})["rows"]
    if any(row.get("workspace_id") != own.workspace for row in rows):
        raise Failed(f"It gave {own.workspace} a row with another owner.")
    return rows
