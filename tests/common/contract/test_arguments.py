from typing import Literal

import pytest
from pydantic import Field

from inbounds_common.contract.tools import Arguments, lossless


class Part(Arguments):
    id: str


class Asked(Arguments):
    job_id: str
    limit: int = Field(default=5, ge=1, le=10)
    days: int | None = Field(default=None, le=10)
    share: float = 0
    failed: bool = False
    state: Literal["failed", "done", "DONE"] = "failed"
    parts: list[Part] = Field(default_factory=list)


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ({"job_id": 42}, {"job_id": "42"}),
        ({"limit": "3"}, {"limit": 3}),
        ({"limit": " 3.0"}, {"limit": 3}),
        ({"limit": "50"}, {"limit": 10}),
        ({"limit": None, "days": None}, {}),
        ({"days": "7", "share": "0.5"}, {"days": 7, "share": 0.5}),
        ({"failed": "True"}, {"failed": True}),
        ({"state": "Failed"}, {"state": "failed"}),
        ({"parts": [{"id": 1}]}, {"parts": [{"id": "1"}]}),
    ],
)
def test_what_loses_nothing_is_taken(given, taken):
    converted = lossless({"job_id": "J"} | given, Asked.input_schema())
    assert repr(converted) == repr({"job_id": "J"} | taken)
    Asked.model_validate(converted)


@pytest.mark.parametrize(
    "given",
    [
        *({"job_id": value} for value in (None, True, 4.2, ["J"])),
        *({"limit": value} for value in (0, 2.5, True, "three", "\u0663", "9" * 5000, float("inf"))),
        {"days": 11},
        {"failed": 1},
        {"state": "Done"},
        {"workspace": None},
        ["J"],
        None,
    ],
)
def test_anything_else_is_left_for_the_schema_to_refuse(given):
    assert repr(lossless(given, Asked.input_schema())) == repr(given)
