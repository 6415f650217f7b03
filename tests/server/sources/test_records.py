import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inbounds_server.core.visibility import Scope, owns
from inbounds_server.sources.records import CUT, MAX_FIELD, MAX_RESULT, to_json

JOB = {"job_id": 7, "workspace_id": "acme", "status": "failed"}
TEXT = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | TEXT | st.binary() | st.decimals() | st.datetimes(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


def to_job(record):
    return to_json(record, list(JOB))


@given(VALUES)
def test_no_value_breaks_the_json_of_a_result(value):
    job = to_job(JOB | {"value": value})
    assert json.loads(json.dumps(job, allow_nan=False, ensure_ascii=False).encode()) == job


def test_huge_fields_are_cut_and_marked_rather_than_flooding_the_model():
    job = to_job(JOB | {"steps": [{"n": 1}] * 9000} | {f"log{n}": "x" * 100_000 for n in range(50)})
    assert job["log0"] == "x" * MAX_FIELD + CUT
    assert job["steps"].endswith(CUT)
    assert len(json.dumps(job)) < MAX_RESULT + 2000


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    ("workspace", "owner", "same"),
    [
        ("acme", "acme", True),
        ("42", 42, True),
        ("acme", "ACME", False),
        ("acme", "acme ", False),
        ("042", 42, False),
        ("None", None, False),
        ("True", True, False),
        ("['acme']", ["acme"], False),
    ],
)
def test_a_lookalike_owner_is_not_the_owner(workspace, owner, same):
    assert owns(Scope(workspace), owner) is same
