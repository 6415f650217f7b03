"""Each rule on who sees what, alone. The tools' and skills' own tests show that they are applied."""

from decimal import Decimal
from uuid import UUID

import pytest

from inbounds_common.contract.grants import NO_CUSTOMER, KeptCall
from inbounds_common.contract.skills import Address
from inbounds_common.contract.tools import Audience, ToolResult
from inbounds_server.core import grants, refusals
from inbounds_server.core.callers import GrantHolder, Seat
from inbounds_server.core.visibility import (
    SHARED,
    Offer,
    Scope,
    SkillView,
    may_search,
    offer_to,
    own_rows,
    owns,
    skill_view,
)
from tests.support.gate import TASK, bench

__all__ = ["bench"]  # a fixture
pytestmark = pytest.mark.guarantee("G2")


def test_an_owner_is_exactly_the_workspaces_id_in_a_type_that_ids_have():
    assert all(owns(Scope(str(owner)), owner) for owner in ("acme", 7, Decimal(7), UUID(TASK)))
    assert not any(owns(Scope(str(owner)), owner) for owner in (True, None, 7.0, ["acme"]))
    assert not owns(Scope("acme"), "Acme")


def test_one_foreign_or_unowned_row_fails_them_all():
    own = {"workspace_id": "acme"}
    assert own_rows(Scope("acme"), []) and own_rows(Scope("acme"), [own, own])
    assert not any(own_rows(Scope("acme"), [own, other]) for other in ({"workspace_id": "globex"}, {}))


@pytest.mark.parametrize("audience", Audience)
def test_pages_are_open_by_workspace_and_audience(audience):
    scope = Scope("acme", audience)
    assert [may_search(scope, owner, Audience.CUSTOMER) for owner in (None, "acme", "globex")] == [
        True,
        True,
        False,
    ]
    assert may_search(scope, None, Audience.STAFF) == (audience is Audience.STAFF)


def test_each_credential_is_offered_its_own_tools(bench):
    callers = [
        bench.key("seat", name="dana"),
        bench.open(drafts=True).holder,
        bench.key("workspace", NO_CUSTOMER),
        None,
    ]
    assert [bench.change(offer_to, caller) for caller in callers] == [
        Offer(needs_ticket_code=True, drafts=True),
        Offer(drafts=True, workspace="acme"),
        Offer(workspace=NO_CUSTOMER),
        Offer(),
    ]


def test_an_address_means_the_viewers_own_skill_or_a_shared_one():
    addresses = [Address("s"), Address("s", 1, private=True), Address("s", 1)]
    assert list(map(SkillView("acme").owners_of, addresses)) == [["acme", SHARED], ["acme"], [SHARED]]
    assert list(map(SkillView().owners_of, addresses)) == [[SHARED], [], [SHARED]]


def test_skills_follow_the_credential(bench):
    def seen(*arguments):
        view = bench.change(skill_view, *arguments)
        return view.refusal or (view.owner, view.staff)

    seat = bench.key("seat", name="dana")
    assert seen(None) == seen(bench.key("publisher", "*", name="ci")) == refusals.NO_IDENTITY.message
    assert seen(bench.key("workspace", "acme")) == seen(bench.open().holder) == ("acme", False)
    assert seen(bench.open(audience="staff").holder) == ("acme", True)
    assert seen(GrantHolder(name="lost", grant_id=TASK, workspace="acme")) == refusals.NO_MORE_SKILLS
    assert (seen(seat), seen(seat, "ANY")) == ((SHARED, True), refusals.WRONG_TICKET.message)
    code = bench.ask(seat="dana").ticket_code
    assert seen(seat, code) == ("acme", True)
    assert seen(Seat(name="dana", workspaces=("globex",)), code) == refusals.WRONG_TICKET.message


def test_a_draft_may_use_the_skills_that_its_own_grant_loaded(bench):
    grant, other = (bench.grant(bench.ask(drafts=True).id) for _ in range(2))
    for tool, data in (
        ("load_skill", {"text": "Be kind."}),
        ("load_skill", None),
        ("submit_draft", {"text": "No."}),
    ):
        result = ToolResult(ok=bool(data), workspace="acme", attempts_left=6, observed_at="", data=data)
        bench.change(
            grants.keep, grant, KeptCall(tool=tool, arguments={}, started_at="", result=result), bench.now
        )
    assert [bench.change(grants.grounds_of, one).skill_texts for one in (grant, other)] == [["Be kind."], []]
