import pytest

from inbounds_server.search.sync import check_sources
from tests.support.upstream import Response, Upstream
from tests.support.zendesk_help import CLIENT_ID, CLIENT_SECRET, HelpCenter, article


@pytest.fixture
def center(library, monkeypatch, waits):
    monkeypatch.setenv("ZENDESK_SECRET", CLIENT_SECRET)
    with HelpCenter([article(n, f"Article {n}", f"<p>word{n}</p>") for n in range(1, 251)]) as center:
        credential = {"client_id": CLIENT_ID, "client_secret": "${ZENDESK_SECRET}"}
        library.tables.append({"kind": "zendesk", "url": center.url, **credential})
        yield center


def test_no_article_is_lost_to_paging_rate_limits_or_an_expired_token(library, center, waits):
    center.requests_per_token = 1
    center.interruptions = {2: Response(429, {}, headers={"Retry-After": "7"}), 5: Response(503), 6: None}
    assert library.sync().pages == 250
    assert (waits, len(center.tokens)) == ([7, 1, 2], 3)
    assert set(center.scopes.values()) == {"hc:read"}
    assert library.found("word250")[0] == "250"


def test_an_article_is_split_and_linked_like_any_page(library, center):
    body = '<p>Intro</p><h2 id="h_01">Roles</h2><p>Ask an <a href="/a">owner</a>.</p>'
    center.articles = [article(9, "Exports", body, label_names=["csv"]), article(10, "Empty", None)]
    library.sync()
    [result] = library.search("owner")["results"]
    assert (result["source"], result["title"], result["text"]) == (
        "9",
        "Exports",
        "Ask an owner (https://help.example.com/a).",
    )
    assert result["url"] == "https://help.example.com/hc/en-us/articles/9#h_01"
    assert library.found("csv") == ["9"]


def test_drafts_and_restricted_articles_do_not_reach_customers(library, center):
    center.articles = [
        article(1, "Public", "export"),
        article(2, "Draft", "export", draft=True),
        article(3, "Agents", "export", user_segment_id=5),
        article(4, "Partners", "export", user_segment_ids=[5, 6]),
    ]
    library.sync()
    assert library.found("export") == ["1"]
    seen = [(r["source"], r["audience"]) for r in library.search("export", audience="staff")["results"]]
    assert seen == [("1", "customer"), ("3", "staff"), ("4", "staff")]

    center.articles[0]["user_segment_id"] = 5
    del center.articles[2]
    [report] = library.sync().sources
    assert (report.added, report.changed, report.removed) == (0, 1, 1)
    assert library.found("export") == []
    assert library.found("export", audience="staff") == ["1", "4"]


def test_a_public_help_center_needs_no_credential(library, center):
    library.tables = [{"kind": "zendesk", "url": center.url}]
    assert library.sync().pages == 250
    assert not any("Authorization" in request.headers for request in center.requests)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Response(500), "try again later"),
        (Response(429, headers={"Retry-After": "0"}), "try again later"),
        (Response(429, headers={"Retry-After": "86400"}), "try again later"),
        (Response(401), "client_secret"),
        (Response(404), "locale"),
        (Response(body="<html>Sign in</html>"), "not with JSON"),
        (Response(json={"error": "none"}), "did not answer as the Zendesk API"),
        (Response(json={"articles": [], "meta": {"has_more": True}}), "no new page"),
        (None, "could not be read"),
    ],
)
def test_a_failure_halfway_does_not_drop_the_articles_not_yet_read(library, center, waits, reply, cause):
    library.sync()
    center.interruptions = dict.fromkeys(range(center.lists_asked + 2, 100), reply)
    assert library.fails(cause)
    assert library.found("word250")[0] == "250"
    assert sum(waits) < 60


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize("how", ["next link", "redirect"])
def test_the_token_is_not_sent_to_another_origin(library, center, how):
    with Upstream() as elsewhere:
        if how == "redirect":
            center.interruptions = {2: Response(302, headers={"Location": elsewhere.url})}
        else:
            center.next_origin = elsewhere.url
        assert library.fails(r"another site|redirects are not followed")
    assert center.requests[-1].headers["Authorization"] == "Bearer token-0"
    assert elsewhere.requests == []


@pytest.mark.guarantee("G8")
def test_doctor_names_a_wrong_secret_without_showing_it(library, center, monkeypatch):
    assert [finding.level for finding in check_sources(library.sources)] == ["ok"]
    assert center.lists_asked == 1
    monkeypatch.setenv("ZENDESK_SECRET", "mistyped-secret")
    [finding] = check_sources(library.sources)
    assert (finding.level, "client_secret" in finding.detail) == ("fault", True)
    assert "mistyped-secret" not in repr(finding)
    monkeypatch.delenv("ZENDESK_SECRET")
    assert "ZENDESK_SECRET" in check_sources(library.sources)[0].detail
