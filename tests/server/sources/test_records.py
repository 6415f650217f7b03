import json
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inbounds_common.masking import mask_json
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
    assert job["log0"] == CUT.join(["x" * ((MAX_FIELD - len(CUT)) // 2)] * 2)
    assert CUT in job["steps"]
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


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize("frames", [1, 150, 50_000])
def test_a_traceback_keeps_both_ends_and_loses_its_secrets(frames):
    first, last = "Traceback for sftp://ann:{}@files.test\n", "AuthError: password={} was refused"
    middle = '  File "export.py", line 1, in run(password="Zq81xLw0")\n' * frames
    error = first.format("Zq81xLw0") + middle + last.format("Zq81xLw0")
    job = to_job(JOB | {"error": error, "steps": [{"error": error}] * 3, "api_key": "Zq81xLw0"})
    assert job["error"].startswith(first.format("[masked password or key]"))
    assert job["error"].endswith(last.format("[masked password or key]"))
    assert "Zq81" not in json.dumps(job) and "xLw0" not in json.dumps(job)


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (2**53 - 1, 2**53 - 1),
        (-(2**53), "-9007199254740992"),
        ([6205500000000000004], ["6205500000000000004"]),  # as text, it would pass for a card number
        (Decimal("0E-6"), "0.000000"),
        (Decimal("1E+3"), "1000"),
        (float("-inf"), "-Infinity"),
        (timedelta(seconds=-90), "-0:01:30"),
    ],
)
def test_a_value_means_the_same_in_the_result(value, sent):
    assert to_job(JOB | {"value": value})["value"] == sent


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    "fields",
    [
        {"name": "SMTP_PASSWORD", "value": "739154"},
        {"env": [{"ParameterKey": "DbPassword", "ParameterValue": "739154"}]},
        {"api_key": {"value": "739154"}},
        {"secrets": {"warehouse": {"prod": "739154"}}},
        {"cardPin": 739154},
    ],
)
def test_a_secret_is_masked_wherever_its_name_stands(fields):
    harmless = {"limit": {"name": "ROWS", "value": "5000"}, "input_token": 1200, "spin": 3000}
    for result in (to_job(JOB | fields | harmless), mask_json(fields | harmless)):
        assert "739154" not in json.dumps(result) and harmless.items() <= result.items()
