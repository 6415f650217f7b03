"""The checks of what jobs and lookups return: nothing secret, and nothing of another workspace."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from mcp_types import Tool

from inbounds.selftest.deployment import Answer, Deployment, Doubted, Failed, Job, NotRun
from inbounds.selftest.gate import unused_id_like
from inbounds_common.contract.tools import Code, Json
from inbounds_server.sources.jobs import ASKED_FOR
from inbounds_server.sources.records import as_text, sensitive_fields
from inbounds_server.sources.settings import TAKEN_NAMES

Records = Mapping[Job, Sequence[Json]]  # what each of the two workspaces got

_MADE_UP: Json = {"string": "1", "integer": 1, "number": 1, "boolean": True}
_UNSCOPED = "Check that the query, and each subquery and join, is limited to the workspace."
# States, codes, small counts, times and our own masks are the same for many customers.
_COMMON = re.compile(r"\d|[A-Za-z][\w-]{0,39}|\d{4}-\d\d-\d\d[T\d :.+Z-]*|\[masked [\w ]+\]|")
_PERSONAL = re.compile(r"\w@\w|[0-9a-f]{8}-[0-9a-f]{4}-")  # a mail address or a UUID


async def harmless_fields(it: Deployment) -> str:
    _expect_harmless(await _jobs(it))
    return "No field of the two jobs looks like a secret or a mail address."


async def own_values(it: Deployment) -> str:
    _expect_apart(await _jobs(it), it.shared)
    return "Neither job names the other's workspace or id, and they share no distinctive value."


async def listed(it: Deployment) -> list[Tool]:
    async with it.host_of(it.jobs[0].workspace) as host:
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
    _expect_apart(rows, it.shared)
    _expect_harmless(rows)
    if not all(rows.values()):
        detail = "Only one workspace got rows, so their values were not compared."
        if required:
            raise NotRun(f"{detail} Give --argument once for each workspace.")
        return f"Each row was its workspace's own. {detail}"
    return "Each workspace got only rows of its own, and none of the other's values."


def _rows_in(answer: Answer, own: Job) -> list[Json]:
    if answer.outcome == Code.UNAVAILABLE:
        raise Failed(f"For {own.workspace} it failed, or had a foreign row. The server's log says which.")
    answer.expect("ok", f"{own.workspace}'s call")
    rows: list[Json] = (answer.result.data or {})["rows"]
    if any(row.get("workspace_id") != own.workspace for row in rows):
        raise Failed(f"It gave {own.workspace} a row with another owner.")
    return rows


async def _jobs(it: Deployment) -> Records:
    return {job: [await it.data_of(job)] for job in it.jobs}


def _expect_harmless(got: Records) -> None:
    if found := sensitive_fields(record for records in got.values() for record in records):
        said = " ".join(f"The field {name} looks like {kind}." for name, kind in found.items())
        raise Doubted(f"{said} Secrets are masked, but the customer and the model's provider see the rest.")


def _expect_apart(got: Records, meant_to_be_shared: Sequence[str]) -> None:
    for own, foreign in (list(got), list(got)[::-1]):
        their_ids = _values(got[foreign], "job_id") - _values(got[own], "job_id")
        names = {foreign.workspace, foreign.id, *their_ids}
        for name in _fields(got[own]):
            if any(_mentions(text, names, own) for text in _values(got[own], name)):
                where = f"The field {name} of {own.workspace}'s result"
                raise Failed(f"{where} names {foreign.workspace} or its job. {_UNSCOPED}")
    first, second = got.values()
    shared = {name: both for name in _fields(first) if (both := _values(first, name) & _values(second, name))}
    joined = {*_fields_that_duplicate_rows(first, shared), *_fields_that_duplicate_rows(second, shared)}
    doubts = []
    for name in sorted(shared.keys() - meant_to_be_shared):
        distinctive = [text for text in shared[name] if not _COMMON.fullmatch(text)]
        said = (
            f"Both workspaces got the same value in {name}. {_UNSCOPED} If it is meant, pass --shared {name}."
        )
        gives_both_everything = _values(first, name) == _values(second, name)
        if (name in joined and (distinctive or gives_both_everything)) or any(
            map(_PERSONAL.search, distinctive)
        ):
            raise Failed(said)
        if distinctive or name in joined:
            doubts.append(said)
    if doubts:
        raise Doubted(doubts[0])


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
