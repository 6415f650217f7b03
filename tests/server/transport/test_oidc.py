import asyncio
import json
import re
import time
from contextlib import contextmanager
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from inbounds_common.errors import InboundsError
from inbounds_server.settings import OidcSettings
from inbounds_server.transport import oidc
from tests.hosts.support import command, command_json, outcome, post_mcp, read_job, web
from tests.support.firm import make_firm
from tests.support.oidc import PUBLIC_URL, config, open_seat
from tests.support.upstream import Response, Upstream

OPERATING = "support grants"
KEYS = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new", "stranger")}


class Provider(Upstream):
    """Publishes keys and signs whatever it is asked to, which a real provider would not."""

    def __init__(self):
        super().__init__(self._publish)
        self.discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.publish("old")

    def publish(self, *names):
        as_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        self.keys = [{"kid": name, **as_jwk(KEYS[name].public_key(), as_dict=True)} for name in names]

    def _publish(self, request):
        pages = {"/.well-known/openid-configuration": self.discovery, "/keys": {"keys": self.keys}}
        return Response(json=pages[request.path])

    def token(self, kid="old", key=None, alg="ES256", **changes):
        claims = {"iss": self.url, "aud": f"{PUBLIC_URL}/mcp", "sub": "bot", "exp": time.time() + 600}
        claims |= {"scope": "openid support", "org": "acme", **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, None if alg == "none" else key or KEYS[kid], alg, {"kid": kid})

    def employee(self, workspaces, **changes):
        return self.token(**{"sub": "dana", "org": None, "workspaces": workspaces, **changes})


@contextmanager
def deployed(folder, more=""):
    with Provider() as provider:
        firm = make_firm(folder, extra=config(provider.url, more=more))
        with firm.serving() as server:
            yield provider, firm, server.url


@pytest.fixture
def deployment(tmp_path):
    with deployed(tmp_path, 'operator_scope = "grants"') as parts:
        yield parts


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("firm")) as parts:
        yield parts


@pytest.mark.guarantee("G1")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"exp": 1000}, "has expired"),
        ({"exp": 0}, "has expired"),
        ({"exp": None}, "lacks one of the claims"),
        ({"sub": None}, "lacks one of the claims"),
        ({"nbf": 2**33}, "not valid yet"),
        ({"aud": "https://other.example.com/mcp"}, "another audience"),
        ({"iss": "https://other.example.com"}, "another issuer"),
        ({"key": KEYS["stranger"]}, "wrong signature"),
        ({"kid": "stranger"}, "does not publish"),
        ({"alg": "none"}, "algorithm that is not allowed"),
        ({"alg": "HS256", "key": "k" * 32}, "algorithm that is not allowed"),
        ({"alg": "RS256", "key": rsa.generate_private_key(65537, 2048)}, "malformed"),
        ({"scope": "openid supportive"}, "lacks a required scope"),
        ({"org": None}, "names no workspace"),
        ({"org": None, "workspaces": []}, "names no workspace"),
        ({"org": ["acme", "globex"], "workspaces": ["*"]}, "not an id"),
        ({"org": "", "workspaces": ["*"]}, "not an id"),
        ({"org": "acme\nglobex"}, "not an id"),
        ({"org": None, "workspaces": {"acme": True}}, "not an id"),
    ],
)
def test_a_faulty_token_gets_no_data_and_the_audit_log_says_why(shared, fault, reason):
    provider, firm, url = shared
    assert post_mcp(url, provider.token()).status_code == 200
    token = provider.token(**fault)
    assert post_mcp(url, token).status_code == (403 if "scope" in fault else 401)
    (row,) = firm.rows("select * from audit order by seq desc limit 1")
    assert row["event"] == "login.fail"
    assert reason in row["reason"]
    assert token.split(".")[1] not in json.dumps(row)


@pytest.mark.parametrize("token", ["opaque", "a.b.c", "e30.e30.", "W10.W10.W10", "eyJhbGciOltdfQ.e30.e30"])
def test_text_that_is_no_jwt_is_refused_and_not_a_fault(shared, token):
    assert post_mcp(shared[2], token).status_code == 401


@pytest.mark.parametrize(
    ("claims", "workspace"),
    [
        ({"aud": [f"{PUBLIC_URL}/mcp", "userinfo"]}, "acme"),
        ({"scope": None, "scp": ["support"]}, "acme"),
        ({"scope": None, "scp": "support other"}, "acme"),
        ({"org": 4711}, "4711"),
    ],
)
def test_the_ways_in_which_providers_spell_claims_are_all_read(shared, claims, workspace):
    provider, _, url = shared
    assert read_job(url, provider.token(**claims))["workspace"] == workspace


def test_a_missing_scope_is_named_so_that_the_host_can_ask_for_it(shared):
    provider, _, url = shared
    challenge = post_mcp(url, provider.token(scope="openid")).headers["WWW-Authenticate"]
    assert all(
        part in challenge for part in ('error="insufficient_scope"', 'scope="support"', "resource_metadata")
    )
    assert post_mcp(url, provider.token(scope="openid", key=KEYS["stranger"])).status_code == 401


@pytest.mark.parametrize(
    ("scopes", "held", "admitted"),
    [
        ({"scopes": ["api://1/support", "offline_access"]}, ["support"], True),
        ({"scopes": ["api://1/support", "offline_access"]}, ["offline_access"], False),
        ({"scopes": ["read/support"]}, ["support"], False),
        ({"scopes": ["api://1/.default"], "required_scopes": ["support"]}, ["support"], True),
        ({"scopes": ["api://1/.default"], "required_scopes": ["support"]}, ["other"], False),
    ],
)
def test_the_scopes_that_a_token_holds_need_not_be_those_asked_for(scopes, held, admitted):
    assert OidcSettings(issuer=PUBLIC_URL, workspace_claim="org", **scopes).admits(held) == admitted


@pytest.mark.guarantee("G7")
def test_hosts_are_not_told_to_ask_for_the_operators_scope_under_its_long_name():
    with pytest.raises(ValueError, match="operator_scope"):
        OidcSettings(
            issuer=PUBLIC_URL, workspace_claim="org", scopes=["api://1/grants"], operator_scope="grants"
        )


@pytest.mark.guarantee("G1")
def test_revoking_a_person_ends_the_logins_from_before(deployment):
    provider, firm, url = deployment
    firm.key("operator", "acme", name="dana")
    earlier = [provider.employee(["acme"], iat=iat) for iat in (time.time() - 60, None)]
    assert [post_mcp(url, token).status_code for token in earlier] == [200, 200]
    command(firm.folder, "key", "revoke", "--person", "dana")
    assert [post_mcp(url, token).status_code for token in earlier] == [401, 401]
    assert post_mcp(url, provider.employee(["acme"], iat=time.time() + 1)).status_code == 200


@pytest.mark.guarantee("G1")
@pytest.mark.parametrize("named", ["oidc:{}", "{}"])
def test_a_revoked_customer_stays_out_until_they_log_in_again(shared, named):
    provider, firm, url = shared
    subject, before, later = f"bot-{len(named)}", time.time() - 60, time.time() + 3
    old, refreshed = (
        provider.token(sub=subject, iat=before),
        provider.token(sub=subject, iat=later, auth_time=before),
    )
    assert [post_mcp(url, token).status_code for token in (old, refreshed)] == [200, 200]
    command(firm.folder, "key", "revoke", "--person", named.format(subject))
    assert [post_mcp(url, token).status_code for token in (old, refreshed)] == [401, 401]
    others = provider.token(sub="another", iat=before), provider.token(sub=subject, iat=time.time() + 1)
    assert [post_mcp(url, token).status_code for token in others] == [200, 200]


def test_a_host_is_told_where_to_log_in_and_keys_still_work(shared):
    provider, firm, url = shared
    challenge = post_mcp(url, None).headers["WWW-Authenticate"]
    path = re.search(f'resource_metadata="{PUBLIC_URL}(.*?)"', challenge)[1]
    metadata = web.get(url + path).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (f"{PUBLIC_URL}/mcp", [provider.url])
    assert read_job(url, firm.key("workspace", "acme")[1])["ok"]


@pytest.mark.guarantee("G7")
def test_a_customers_token_is_never_an_operator_or_staff(deployment):
    provider, _, url = deployment
    both = provider.token(sub="dana", workspaces=["*"], scope=OPERATING)
    assert open_seat(url, both).status_code == 403
    search = {"name": "search_docs", "arguments": {"query": "exports bluebird"}}
    assert "bluebird queue" not in post_mcp(url, both, "tools/call", search).text

    employee = provider.employee(["*"], scope=OPERATING)
    search["arguments"]["ticket_code"] = open_seat(url, employee).json()["ticket_code"]
    assert "bluebird queue" in post_mcp(url, employee, "tools/call", search).text


@pytest.mark.guarantee("G1")
def test_an_entitlement_that_a_newer_token_lacks_is_gone_at_once(deployment):
    provider, _, url = deployment
    token = provider.employee("acme", scope=OPERATING)
    assert open_seat(url, token, "globex").status_code == 403
    assert open_seat(url, token, seat="lee").status_code == 403
    code = open_seat(url, token).json()["ticket_code"]
    assert read_job(url, token, ticket_code=code)["ok"]
    refused = read_job(url, provider.employee(["globex"]), ticket_code=code)
    assert (outcome(refused), refused["workspace"]) == ("GRANT_CLOSED", None)
    assert not read_job(url, provider.employee(["acme"], sub="lee"), ticket_code=code)["ok"]


@pytest.mark.guarantee("G7")
def test_only_a_token_with_the_operator_scope_opens_grants(deployment):
    provider, _, url = deployment
    hosts = provider.employee(["acme"])
    assert open_seat(url, hosts).status_code == 403
    code = open_seat(url, provider.employee(["acme"], scope=OPERATING)).json()["ticket_code"]
    assert read_job(url, hosts, ticket_code=code)["ok"]


@pytest.mark.guarantee("G7")
def test_by_default_no_token_opens_grants(shared):
    provider, firm, url = shared
    token = provider.employee(["acme"], scope=OPERATING)
    assert open_seat(url, token).status_code == 403
    code = open_seat(url, firm.key("operator", "acme", name="dana")[1]).json()["ticket_code"]
    assert read_job(url, token, ticket_code=code)["ok"]


def test_an_unverified_address_does_not_take_over_a_seat(tmp_path):
    with deployed(tmp_path, 'name_claim = "email"') as (provider, firm, url):
        firm.key("operator", "acme", name="d@example.com")
        terms = ("--workspace", "acme", "--ticket", "1", "--seat", "d@example.com")
        code = command_json(tmp_path, "grant", "open", *terms)["ticket_code"]
        assert read_job(url, provider.employee("acme", email="d@example.com"), ticket_code=code)["ok"]
        unverified = provider.employee("acme", email="d@example.com", email_verified=False)
        assert post_mcp(url, unverified).status_code == 401


def test_rotation_brings_in_the_new_key_and_ends_the_withdrawn_one(deployment, monkeypatch):
    provider, _, url = deployment
    monkeypatch.setattr(oidc, "FETCH_PAUSE_SECONDS", 0)
    assert post_mcp(url, provider.token("old")).status_code == 200
    provider.publish("old", "new")
    assert post_mcp(url, provider.token("new")).status_code == 200
    provider.publish("new")
    monkeypatch.setattr(oidc, "KEYS_FRESH_SECONDS", 0)
    assert post_mcp(url, provider.token("old")).status_code == 401
    assert post_mcp(url, provider.token("new")).status_code == 200


def test_unknown_key_ids_do_not_each_cost_the_provider_a_request(deployment, monkeypatch):
    provider, _, url = deployment
    monkeypatch.setattr(oidc, "FETCH_PAUSE_SECONDS", 600)
    for n in range(10):
        assert post_mcp(url, provider.token(f"made-up-{n}", KEYS["stranger"])).status_code == 401
    assert len(provider.requests) == 2


def test_an_outage_of_the_provider_is_ridden_out_and_then_fails_closed(deployment, monkeypatch):
    provider, _, url = deployment
    assert post_mcp(url, provider.token()).status_code == 200
    provider.answer = lambda request: Response(502, body="<html>")
    monkeypatch.setattr(oidc, "FETCH_PAUSE_SECONDS", 0)
    monkeypatch.setattr(oidc, "KEYS_FRESH_SECONDS", 0)
    assert post_mcp(url, provider.token()).status_code == 200
    monkeypatch.setattr(oidc, "KEYS_STALE_SECONDS", 0)
    assert post_mcp(url, provider.token()).status_code == 503  # a 401 would send everyone to log in again


@pytest.mark.anyio
async def test_after_a_quiet_night_parallel_requests_all_wait_for_fresh_keys(monkeypatch):
    with Provider() as provider:
        keys = oidc.ProviderKeys(provider.url)
        await keys.find("old")
        monkeypatch.setattr(oidc, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 50_000))
        assert await asyncio.gather(*(keys.find("old") for _ in range(3))) == provider.keys * 3
    assert len(provider.requests) == 4


def test_discovery_for_another_issuer_is_not_trusted(deployment, caplog):
    provider, _, url = deployment
    provider.discovery["issuer"] += "/"
    assert post_mcp(url, provider.token()).status_code == 503
    assert "[oidc] issuer must match" in caplog.text


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('issuer = "http://id.example.com"\nworkspace_claim = "org"', "use https"),
        ('issuer = "https://id.example.com"', "set workspace_claim"),
        (
            'issuer = "https://id.example.com"\nworkspace_claim = "o"\nscopes = ["a"]\noperator_scope = "a"',
            "which every host asks for",
        ),
        ('issuer = "https://id.example.com"\nworkspace_claim = "o"\nalgorithms = ["HS256"]', "algorithms"),
        ('issuer = "https://id.example.com"\nworkspace_claim = "org"', r"needs \[http\] public_url"),
    ],
)
def test_an_unsafe_or_partial_section_does_not_start(tmp_path, section, message):
    with (
        pytest.raises(InboundsError, match=message),
        make_firm(tmp_path, extra=f"[oidc]\n{section}").serving(),
    ):
        pass
