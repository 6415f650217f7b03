from functools import partial

import pytest

from inbounds_common.contract.tools import Code, Failure, ToolResult, arguments_for, check_label
from inbounds_common.contract.tools import parse_call as parse_among
from inbounds_common.errors import InboundsError
from inbounds_server.search.index import SearchDocs
from inbounds_server.service import BUILT_IN

# As the server defines them, and as the runtime learns them from `tools/list`.
LEARNED = {name: arguments_for(name, t.description(), t.input_schema()) for name, t in BUILT_IN.items()}
parse_call = partial(parse_among, offered=BUILT_IN)
GOOD = {"search_docs": {"query": "export"}, "read_job_status": {"job_id": "J-1"}, "read_service_status": {}}


@pytest.mark.guarantee("G7", "G8")
def test_there_are_three_tools_and_no_other_can_be_called():
    assert BUILT_IN.keys() == GOOD.keys()
    refused = parse_call("open_grant", {})
    assert refused.code == Code.INVALID_ARGUMENT and "read_job_status" in refused.message


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize("tool", GOOD)
@pytest.mark.parametrize("extra", ["workspace", "workspace_id", "audience", "ticket_code"])
def test_no_argument_can_name_a_workspace(tool, extra):
    assert isinstance(parse_call(tool, GOOD[tool]), BUILT_IN[tool])
    refused = parse_call(tool, {**GOOD[tool], extra: "globex"})
    assert f"{extra}: unknown key" in refused.message and "globex" not in refused.message


@pytest.mark.parametrize(
    "tool, name, good, bad",
    [
        ("search_docs", "limit", [1, 10], [0, "five", 5.5, True]),
        ("search_docs", "query", ["я", "x" * 2000], ["", "x" * 2001, True, ["a"]]),
        ("read_job_status", "job_id", ["a/b c", "x" * 200], ["", "x" * 201, 4.2, "J-1\n", "J\0", "\ud800"]),
        (
            "read_service_status",
            "around",
            [None, "2026-03-12", "2026-03-12T09:40:00+03:00"],
            ["", "yesterday", 1773308400, "0001-01-01T00:00:00+23:00"],
        ),
    ],
)
def test_each_argument_is_checked_at_its_edges(tool, name, good, bad):
    for value in good:
        assert getattr(parse_call(tool, {**GOOD[tool], name: value}), name) == value
    for value in bad:
        refused = parse_call(tool, {**GOOD[tool], name: value})
        assert refused.code == Code.INVALID_ARGUMENT and name in refused.message


@pytest.mark.parametrize("arguments", [None, [], "J-1", {}])
def test_arguments_that_are_missing_or_no_object_are_refused(arguments):
    assert parse_call("read_job_status", arguments).code == Code.INVALID_ARGUMENT


@pytest.mark.parametrize("tool", BUILT_IN.values())
def test_a_schema_is_closed_and_its_description_states_the_cost_and_the_errors(tool):
    schema = tool.input_schema()
    assert schema["additionalProperties"] is False and not {"title", "description"} & schema.keys()
    assert all(field["description"] and "title" not in field for field in schema["properties"].values())
    assert "Costs one attempt" in tool.description() and "BUDGET_EXHAUSTED" in tool.description()


def test_a_search_gives_five_results_by_default():
    assert SearchDocs(query="export").limit == 5


def test_a_result_has_data_or_an_error_and_never_both():
    common = {"workspace": None, "attempts_left": None, "observed_at": "now"}
    both = {"data": {"a": None}, "error": Failure(Code.TIMEOUT, "Slow."), **common}
    assert ToolResult(ok=True, **both).to_wire() == {"ok": True, "data": {"a": None}, **common}
    error = {"code": "TIMEOUT", "message": "Slow."}
    assert ToolResult(ok=False, **both).to_wire() == {"ok": False, "error": error, **common}


def test_a_label_is_one_printable_line_and_is_kept_as_it_is():
    assert check_label(" Acme/Ёж ") == " Acme/Ёж "
    for label in ("", "a\nb", "acme\n", "\x1b[2J", "x" * 201):
        with pytest.raises(InboundsError, match="one line"):
            check_label(label)


@pytest.mark.parametrize("tool", BUILT_IN)
def test_a_tool_learned_from_its_schema_reads_the_same_and_is_as_closed(tool):
    learned, own = LEARNED[tool], BUILT_IN[tool]
    assert (learned.description(), learned.input_schema()) == (own.description(), own.input_schema())
    assert isinstance(parse_among(tool, GOOD[tool], LEARNED), learned)
    wrong = {**GOOD[tool], "workspace": "globex"}
    assert parse_among(tool, wrong, LEARNED) == parse_call(tool, wrong)


@pytest.mark.parametrize("offered", [BUILT_IN, LEARNED], ids=["server", "runtime"])
def test_arguments_that_lose_nothing_in_conversion_are_taken(offered):
    def taken(tool, **arguments):
        return parse_among(tool, arguments, offered).model_dump(by_alias=True)

    assert [taken("search_docs", query="a", limit=given)["limit"] for given in ("3", None, 50)] == [3, 5, 10]
    assert taken("read_job_status", job_id=42) == {"job_id": "42"}
