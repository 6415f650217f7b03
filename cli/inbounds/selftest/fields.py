"""The checks of what is inside a result: what looks sensitive, and what seems to be another workspace's."""

import json
import re
from collections.abc import Mapping, Sequence

from inbounds.selftest.deployment import Deployment, Doubted, Failed, Job
from inbounds_common.contract.tools import Json
from inbounds_common.masking import mask
from inbounds_server.sources.backends.exposure import SECRET, sensitive_fields
from inbounds_server.sources.jobs.tool import ASKED_FOR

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
