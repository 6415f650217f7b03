import pytest

from inbounds_server.audit.log import Filter, newest
from tests.server.audit.logs import two_tickets


def test_each_filter_narrows_and_they_combine(world):
    two_tickets(world)
    world.workspace_host("initech")
    world.sql("update audit set at = '2020-01-01T00:00:00.000Z' where seq <= 2")

    def matching(limit=100, **wanted):
        return [row["seq"] for row in newest(world.db, Filter(**wanted), limit)]

    assert matching(limit=3) == [9, 10, 11]
    assert matching(who="bob") == matching(workspace="globex") == [6, 7, 8, 9, 10]
    assert matching(who="ada") == [1, 2, 3, 4, 5, 11]
    assert matching(who="local:ada") == [11]
    assert matching(ticket="acme ticket Ж") == matching(grant=world.rows()[0]["grant_id"]) == [1, 2, 3, 4, 5]
    assert matching(outcome="permission_denied") == [5, 10]
    assert matching(outcome="ADMITTED", workspace="acme") == [2, 4]
    assert matching(until="2020-01-01T00:00:00.001Z") == [1, 2]
    assert matching(since="2020-01-01T00:00:00.001Z", workspace="acme") == [3, 4, 5]
    assert matching(ticket="' or 1=1 --") == matching(ticket="%") == matching(workspace="") == []


@pytest.mark.parametrize("outcome", ["PERMISSION_DENIED", "released"])
def test_an_outcome_is_shown_with_what_was_asked_for(clocked, outcome):
    two_tickets(clocked)
    assert newest(clocked.db, Filter(outcome=outcome), 1)[0]["arguments"] == {"job_id": "X-globex"}
