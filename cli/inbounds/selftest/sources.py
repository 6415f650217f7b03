"""The checks of what jobs and lookups return: nothing secret, and nothing of another workspace."""

import json
import re
from collections.abc import Mapping, Sequence

from mcp_types import Tool

from inbounds.selftest.deployment import Answer, Deployment, Doubted, Failed, Job, NotRun
from inbounds.selftest.gate import unused_id_like
from inbounds_common.contract.tools import Code, Json
from inbounds_common.masking import mask
from inbounds_server.sources.jobs import ASKED_FOR
from inbounds_server.sources.records import SECRET, sensitive_fields
from inbounds_server.sources.settings import TAKEN_NAMES

Records = Mapping[Job, Sequence[Json]]  # what each of the two workspaces got

_IDS = ("workspace_id", "job_id", ASKED_FOR)
_UNSCOPED = "Check that the query, and each subquery and join, is limited to the workspace."


async def harmless_fields(it: Deployment) -> str:
    _expect_harmless(await _jobs(it))
    return "No field of the two jobs looks like a secret or a mail address."


async def own_values(it: Deployment) -> str:
    _expect_apart(await _jobs(it))
    return "Neither job names the other's workspace or id, and they share no telling value."


def expect_sound(got: Records) -> None:
    """Both checks, so that a doubt from one does not hide a failure of the other."""
    try:
        _expect_apart(got)
    except Doubted:
        _expect_harmless(got)
        raise
    _expect_harmless(got)


def _expect_harmless(got: Records) -> None:
    records = [record for records in got.values() for record in records]
    found = sensitive_fields(records)
    for record in records:
        found |= {
            name: SECRET for name, value in record.items() if name not in _IDS and mask(_text(value))[1]
        }
    if found:
        said = " ".join(f"The field {name} looks like {kind}." for name, kind in found.items())
        verdict = Failed if SECRET in found.values() else Doubted
        raise verdict(f"{said} Every user of the workspace, and the model's provider, can see it.")


def _expect_apart(got: Records) -> None:
    for own, foreign in (list(got), list(got)[::-1]):
        for record in got[own]:
            for name, value in record.items():
                if name != "workspace_id" and _names(_text(value), foreign, own):
                    where = f"The field {name} of {own.workspace}'s result"
                    raise Failed(f"{where} names {foreign.workspace} or its job. {_UNSCOPED}")
    if all(got.values()):
        first, *rest = (record for records in got.values() for record in records)
        for name, value in first.items():
            if _is_telling(value) and all(record.get(name) == value for record in rest):
                raise Doubted(f"Both workspaces got the same value in {name}. That may be meant. {_UNSCOPED}")


async def _jobs(it: Deployment) -> Records:
    return {job: [await it.data_of(job)] for job in it.jobs}


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _names(text: str, foreign: Job, own: Job) -> bool:
    """A short id, such as 31, turns up by chance. So does `acme` in the data of `acme-eu`."""
    return any(
        re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.IGNORECASE)
        for name in (foreign.workspace, foreign.id)
        if len(name) >= (6 if name.isdecimal() else 3) and name not in f"{own.workspace} {own.id}"
    )


def _is_telling(value: object) -> bool:
    """States, kinds, codes and small counts are the same for many customers."""
    return bool(value) and not re.fullmatch(r"\d|[A-Za-z][\w-]{0,39}", _text(value))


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
