from dataclasses import replace

import pytest

from inbounds_common.contract.budget import Budget, Standing
from inbounds_common.contract.grants import GrantRequest
from inbounds_common.contract.tools import Audience
from inbounds_server.core import grants, locks
from inbounds_server.core.grants import Grant
from tests.support.gate import ADMIN, START, TASK, bench

__all__ = ["bench"]  # a fixture


BUDGET = Budget(6, 0.1, used=1, deadline=START + 0.101, lapses_at=START + 3600)
GRANT = Grant("g1", "seat", "Ёж's", Audience.STAFF, BUDGET, "dana", START, "4711", "dana", "key-1", "digest")


def test_a_grant_comes_back_as_it_was_stored_and_saving_changes_no_other(bench):
    for grant in (GRANT, GRANT._replace(id="g2")):
        bench.change(grants.add, ADMIN, grant)
    spent = replace(BUDGET, used=2, deadline=START + 9, standing=Standing.DENIED)
    assert bench.change(grants.save, GRANT, spent) == bench.grant("g1") == GRANT._replace(budget=spent)
    assert (bench.grant("g2"), bench.grant("g3")) == (GRANT._replace(id="g2"), None)


@pytest.mark.guarantee("G2")
def test_the_latest_grant_is_by_order_of_opening_and_of_that_kind_and_holder(bench):
    changes = [{}, {"opened_at": START - 99}, {"kind": "workspace"}, {"holder": "kim"}]
    for number, change in enumerate(changes):
        bench.change(grants.add, ADMIN, GRANT._replace(id=f"g{number}", **change))
    assert bench.change(grants.latest, "seat", "dana").id == "g1"
    assert bench.change(grants.latest, "seat", "sam") is None


def test_closing_twice_is_recorded_once(bench):
    bench.change(grants.add, ADMIN, GRANT)
    for _ in range(2):
        closed = bench.change(grants.close, ADMIN, bench.grant("g1"), "done")
        assert closed.budget.standing is Standing.CLOSED
    assert bench.events("event", "reason") == [("grant.open", None), ("grant.close", "done")]


@pytest.mark.guarantee("G1")
def test_revoking_an_operator_closes_every_grant_that_they_got_a_token_or_code_for(bench):
    dana, kim = (bench.key("operator", "acme", name=name) for name in ("dana", "kim"))
    kims, kims_task = bench.ask(by=kim), bench.ask(by=kim, task_id=TASK)
    bench.ask(by=dana, task_id=TASK)
    danas = [bench.ask(by=dana), bench.ask(by=dana, seat="dana")]
    bench.revoke(dana)
    standings = [bench.grant(info.id).budget.standing for info in (kims, kims_task, *danas)]
    assert standings == ["open", "closed", "closed", "closed"]


def test_work_on_no_grant_takes_a_lock_of_its_own_and_never_the_default_one(bench):
    dana, kim = (bench.key("operator", "*", name=name) for name in ("dana", "kim"))
    by_hand = GrantRequest(workspace="acme", ticket="1")
    names = [locks.of_opening(operator, by_hand, None) for operator in (dana, kim)]
    names += [locks.of_caller(None), bench.change(locks.of_grant, "unknown")]
    assert len(set(names)) == 4 and all(name.startswith("/") for name in names)
