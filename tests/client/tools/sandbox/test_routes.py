import pytest
from pydantic import ValidationError

from inbounds_client.settings.sandbox import NetworkRule, SandboxSettings
from inbounds_client.tools.sandbox.proxy import find_route

HOST = "http://api.example.com"
SECRET = {"Authorization": "Bearer ${TOKEN}"}
RULES = [
    NetworkRule(skill="s", url="https://api.example.com/w/{workspace}/", headers=SECRET, query=["page"]),
    NetworkRule(skill="s", url="https://api.example.com/formats"),
]


@pytest.mark.parametrize(
    "path", ["/w/acme", "/w/acme/", "/w/acme/a%20b.csv?page=2", "/w/acme/run:1+2", "/formats/csv?any=1"]
)
def test_an_allowed_url_is_sent_as_asked_but_with_tls(path):
    assert find_route(HOST + path, RULES, "acme").url == f"https://api.example.com{path}"


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    "url",
    [
        *(
            f"{HOST}/w/{rest}"
            for rest in ("globex/a", "acme2", "ACME", "{workspace}", "", "acme?workspace=globex")
        ),
        *(f"{HOST}/w/acme/{up}globex" for up in ("../", "%2e%2e/", "..%2f", "%252e%252e/", "..;/", "..%5c")),
        *(f"{HOST}/w/acme/{up}globex" for up in ("/", "..%20/", "%EF%BC%8E%EF%BC%8E/", "%c0%ae/", "%00")),
        f"{HOST}/formats/../w/globex",
        f"{HOST}/formats2",
        f"{HOST}:8080/formats",
        f"{HOST}:x/formats",
        f"{HOST}.example.org/formats",
        f"{HOST}@example.org/formats",
        "/formats",
    ],
)
def test_no_spelling_leaves_the_rule(url):
    assert isinstance(find_route(url, RULES, "acme"), str)


def test_a_workspace_id_stays_one_path_segment():
    assert find_route(f"{HOST}/w/M%C3%BC%20AG/a", RULES, "Mü AG").url.endswith("/w/M%C3%BC%20AG/a")
    for workspace, spelled in (("..", ".."), ("a/b", "a/b"), ("a/b", "a%2Fb")):
        assert isinstance(find_route(f"{HOST}/w/{spelled}/x", RULES, workspace), str)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"url": "https://a.example/", "headers": SECRET}, "no_customer_data"),
        ({"url": "http://a.example/{workspace}", "headers": SECRET}, "https://"),
        ({"url": "https://a.example/{workspace}", "headers": {"X-Api-Key": "abc"}}, "NAME"),
        ({"url": "https://a.example/{workspace}", "headers": {"X-Tenant": "{workspace}"}}, "not in a header"),
        ({"url": "https://a.example/#{workspace}", "headers": SECRET}, "host and a path"),
        ({"url": "https://a.example/?key=${TOKEN}"}, "host and a path"),
        ({"url": "https://me:pw@a.example/"}, "host and a path"),
        ({"url": "https://{workspace}.example/"}, "goes in the path"),
        ({"url": "a.example/docs"}, "must start with"),
    ],
)
def test_a_rule_that_would_open_the_boundary_is_refused(rule, message):
    with pytest.raises(ValidationError, match=message):
        NetworkRule(skill="s", **rule)


@pytest.mark.parametrize(
    "url",
    [
        *(
            f"https://api.example.com{path}"
            for path in ("", "//w", "/W/", "/%77", "/w/globex", "/w/globex/a")
        ),
        "https://API.example.com:443/w",
    ],
)
def test_a_wide_rule_cannot_cover_a_workspace_rule(url):
    wide = {"url": url, "headers": SECRET, "no_customer_data": True}
    assert len(SandboxSettings(network=[*RULES, {"skill": "another", **wide}]).network) == 3
    with pytest.raises(ValidationError, match="for every workspace"):
        SandboxSettings(network=[*RULES, {"skill": "s", **wide}])


def test_a_query_that_is_listed_binds_a_rule_without_a_workspace():
    rules = [NetworkRule(skill="s", url=f"{HOST}/formats", query=["page"])]
    assert find_route(f"{HOST}/formats?page=2", rules, "acme").url.endswith("?page=2")
    assert isinstance(find_route(f"{HOST}/formats?workspace=globex", rules, "acme"), str)
