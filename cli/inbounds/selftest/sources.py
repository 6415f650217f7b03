"""The checks of what jobs and lookups return: what was asked for, nothing secret, and nothing foreign."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from mcp_types import Tool

from inbounds.selftest.deployment import Answer, Deployment, Doubted, Failed, Job, NotRun, unused_id_like
from inbounds_common.contract.tools import Code, Json
from inbounds_common.sources.queries import unscoped_names
from inbounds_server.sources.jobs import ASKED_FOR, ReadJobStatus
from inbounds_server.sources.records import as_text, sensitive_fields
from inbounds_server.sources.settings import TAKEN_NAMES

Records = Mapping[Job, Sequence[Json]]  # what each of the two workspaces got

_MADE_UP: Json = {"string": "1", "integer": 1, "number": 1, "boolean": True}
_UNSCOPED = "Check that the query, and each subquery and join, is limited to the workspace."
# States, codes, small counts, times and our own masks are the same for many customers.
_COMMON = re.compile(r"\d|[A-Za-z][\w-]{0,39}|\d{4}-\d\d-\d\d[T\d :.+Z-]*|\[masked [\w ]+\]|")
_PERSONAL = re.compile(r"\w@\w|[0-9a-f]{8}-[0-9a-f]{4}-")  # a mail address or a UUID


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


async def harmless_fields(it: Deployment) -> str:
    _expect_harmless(await _jobs(it))
    return "No field of the two jobs looks like a secret or a mail address."


async def own_values(it: Deployment) -> str:
    _expect_apart(it, ReadJobStatus.tool, await _jobs(it))
    return "Neither job names the other's workspace or id, and they share no distinctive value."


async def listed(it: Deployment) -> list[Tool]:
    async with it.host() as host:
        return [tool for tool in (await host.client.list_tools()).tools if tool.name not in TAKEN_NAMES]


async def own_rows(tool: Tool, it: Deployment) -> str:
    """Call a lookup for both workspaces with the same arguments, and compare what they get."""
    properties, required = tool.input_schema["properties"], tool.input_schema.get("required", ())
    jobs = {job: await it.data_of(job) for job in it.jobs}
    samples = {
        name: [*it.samples.get(name, ()), *it.samples.get(f"{tool.name}.{name}", ())] for name in properties
    }
    rows: dict[Job, list[Json]] = {}
    advice = "".join(
        f" Give a real {name} with --argument {name}=VALUE." for name in required if not samples[name]
    )

    for number, (own, foreign) in enumerate(it.both_ways):
        call = partial(it.call, own.workspace, tool.name)
        # An argument with the name of a job's field is given the two jobs' values.
        values = {
            name: samples[name] or [jobs[job][name] for job in it.jobs if jobs[job].get(name) is not None]
            for name in properties
        }
        tried = {name: values[name] or [_MADE_UP[properties[name]["type"]]] for name in required}
        least = {name: choices[number % len(choices)] for name, choices in tried.items()}
        first = await call(least)
        if first.outcome != "ok" and not all(values[name] for name in required):
            raise NotRun(f"It gave {first.outcome} for a made-up argument.{advice}")
        rows[own] = _rows_in(first, own)
        naming = await call(least | {"workspace": foreign.workspace})
        naming.expect(Code.INVALID_ARGUMENT, "Naming a workspace")
        if "job_id" in properties:
            theirs = jobs[foreign]["job_id"]
            answers = [await call(least | {"job_id": one}) for one in (theirs, unused_id_like(theirs))]
            if answers[0].wire != answers[1].wire:
                raise Failed(
                    f"With it, {own.workspace} can tell {foreign.workspace}'s job from a missing one."
                )
        for name in properties:
            for value in values[name]:
                found = _rows_in(await call(least | {name: value}), own)
                rows[own] += [row for row in found if row not in rows[own]]

    if not any(rows.values()):
        raise NotRun(f"It gave neither workspace a row, so there was nothing to compare.{advice}")
    mine, others = ({as_text(row | {"workspace_id": None}) for row in got} for got in rows.values())
    is_by_id = any(samples[name] for name in required) or "job_id" in next(filter(None, rows.values()))[0]
    if mine == others and is_by_id and not it.shared:
        raise Failed("Both workspaces got the same rows. workspace_id must be each row's owner.")
    _expect_apart(it, tool.name, rows)
    _expect_harmless(rows)
    if not all(rows.values()):
        detail = "Only one workspace got rows, so their values were not compared."
        if required:
            raise NotRun(f"{detail} Give --argument once for each workspace.")
        return f"Each row was its workspace's own. {detail}"
    return "Each workspace got only rows of its own, and none of the other's values."


def _wrong_job(workspace: str, asked: str, job: Json) -> Failed:
    return Failed(
        f"The source gave the wrong job. {workspace} asked for {asked}, and got {job['job_id']}. "
        "Make [jobs] match the id exactly."
    )


def _rows_in(answer: Answer, own: Job) -> list[Json]:
    if answer.outcome == Code.UNAVAILABLE:
        raise Failed(f"For {own.workspace} it failed, or had a foreign row. The server's log says which.")
    rows: list[Json] = answer.expect("ok", f"{own.workspace}'s call")["rows"]
    if any(row.get("workspace_id") != own.workspace for row in rows):
        raise Failed(f"It gave {own.workspace} a row with another owner.")
    return rows


async def _jobs(it: Deployment) -> Records:
    return {job: [await it.data_of(job)] for job in it.jobs}


def _expect_harmless(got: Records) -> None:
    if found := sensitive_fields(record for records in got.values() for record in records):
        said = " ".join(f"The field {name} looks like {kind}." for name, kind in found.items())
        raise Doubted(f"{said} Secrets are masked, but the customer and the model's provider see the rest.")


def _expect_apart(it: Deployment, tool: str, got: Records) -> None:
    for own, foreign in it.both_ways:
        their_ids = _values(got[foreign], "job_id") - _values(got[own], "job_id")
        names = {foreign.workspace, foreign.id, *their_ids}
        for name in _fields(got[own]):
            if any(_mentions(text, names, own) for text in _values(got[own], name)):
                where = f"The field {name} of {own.workspace}'s result"
                raise Failed(f"{where} names {foreign.workspace} or its job. {_UNSCOPED}")
    first, second = got.values()
    shared = {name: both for name in _fields(first) if (both := _values(first, name) & _values(second, name))}
    joined = {*_fields_that_duplicate_rows(first, shared), *_fields_that_duplicate_rows(second, shared)}
    unscoped = unscoped_names(_query_of(it, tool))
    doubt = None
    for name in sorted(shared.keys() - it.shared):
        distinctive = [text for text in shared[name] if not _COMMON.fullmatch(text)]
        said = (
            f"Both workspaces got the same value in {name}. {_UNSCOPED} If it is meant, pass --shared {name}."
        )
        if name in joined and (distinctive or _values(first, name) == _values(second, name)):
            raise Failed(said)
        if any(name.lower() in unscoped or _PERSONAL.search(text) for text in distinctive):
            raise Failed(said)
        if distinctive or name in joined:
            doubt = doubt or Doubted(said)
    if doubt:
        raise doubt


def _query_of(it: Deployment, tool: str) -> str:
    """Return a tool's SQL, if it has some and the config is at hand."""
    if it.local is None:
        return ""
    sources = {lookup.name: lookup for lookup in it.local.config.lookups}
    return getattr(sources.get(tool, it.local.config.jobs), "query", "")


def _fields_that_duplicate_rows(records: Sequence[Json], shared: Mapping[str, set[str]]) -> Iterator[str]:
    """Yield the shared fields that alone tell two rows apart, as when a join forgets the workspace."""
    alike = defaultdict(list)
    for record in records:
        alike[as_text({name: value for name, value in record.items() if name not in shared})].append(record)
    for group in alike.values():
        yield from (name for name in shared if len(_values(group, name)) > 1)


def _fields(records: Sequence[Json]) -> list[str]:
    return sorted({name for record in records for name in record} - {"workspace_id", ASKED_FOR})


def _values(records: Sequence[Json], name: str) -> set[str]:
    """The field's values as text. Those of a list or an object count one by one."""
    found, values = set(), [record.get(name) for record in records]
    while values:
        if isinstance(value := values.pop(), list | dict):
            values += value.values() if isinstance(value, dict) else value
        elif value is not None:
            found.add(as_text(value))
    return found


def _mentions(text: str, names: set[str], own: Job) -> bool:
    """Whether a text names the other workspace. A short id such as 31, or `acme` in `acme-eu`, is chance."""
    return any(
        re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.IGNORECASE)
        for name in names
        if len(name) >= (6 if name.isdecimal() else 3) and name not in f"{own.workspace} {own.id}"
    )
