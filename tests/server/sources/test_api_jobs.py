import gzip
import json
import logging
from base64 import b64decode
from urllib.parse import unquote

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inbounds_common.contract.tools import Code
from inbounds_common.errors import InboundsError
from inbounds_common.sources.api import MAX_REPLY, REQUESTS_FOR_ONE, fill_url, is_one_segment
from inbounds_server.core.visibility import Scope
from tests.support.upstream import Response, Upstream

pytestmark = pytest.mark.anyio

ACME = Scope("acme")
FIELDS = {"job_id": "id", "workspace_id": "owner.id", "status": "state", "error_code": "error.code"}
REPLY = {"id": 42, "owner": {"id": "acme", "email": "ann@acme.test"}, "state": "failed", "log_url": "signed"}
JOB = {"job_id": "42", "workspace_id": "acme", "status": "failed", "error_code": None}
HTML = {"Content-Type": "text/html"}
SECRET = "hunter2+/:"


@pytest.fixture
def api(jobs, upstream, monkeypatch):
    monkeypatch.setenv("SECRET", f"{SECRET}\n")
    upstream.answer = lambda request: Response(json=REPLY)

    def open_at(path="/w/{workspace}/jobs/{job_id}", **keys):
        return jobs(**{"kind": "http", "url": upstream.url + path, "fields": FIELDS} | keys)

    return open_at


@pytest.mark.guarantee("G8")
async def test_unlisted_fields_do_not_leave_the_server(api, upstream):
    assert await api(headers={"X-Key": "${SECRET}"}).read(ACME, "42") == JOB
    (request,) = upstream.requests
    assert (request.method, request.target, request.headers["x-key"]) == ("GET", "/w/acme/jobs/42", SECRET)


@pytest.mark.guarantee("G2", "G3")
async def test_nothing_about_a_foreign_job_makes_it_differ_from_a_missing_one(api, upstream):
    source = api(fields=FIELDS | {"steps": "length(steps)"})  # raises on a reply with no steps
    foreign = {"owner": {"id": "globex"}}
    for response in [
        *(Response(status, {"message": "no"}) for status in (400, 403, 404, 410, 422)),
        Response(404, body="<h1>Not found</h1>", headers=HTML),
        Response(404, body="x" * (MAX_REPLY + 1)),
        Response(404, {}, headers={"X-RateLimit-Remaining": 0}),
        Response(json=REPLY | foreign),
        Response(json=foreign),
        Response(json=REPLY | foreign | {"state": "x" * 1_000_000}),
        Response(body=b'{"owner": {"id": "globex"}, "state": "\xff\\ud800", "n": NaN}'),
        Response(json=REPLY | {"owner": None}),
        Response(json=[]),
    ]:
        upstream.answer = lambda request, response=response: response
        assert await source.read(ACME, "42") is None, response.status
    upstream.answer = lambda request: Response(json=REPLY)
    assert await source.read(ACME, "42") == JOB | {"steps": None}


@pytest.mark.guarantee("G8")
async def test_an_upstream_fault_is_no_denial_is_not_retried_and_shows_no_secret(api, upstream, caplog):
    caplog.set_level(logging.INFO)
    source = api("/{workspace}/{job_id}?key=${SECRET}")
    bomb = gzip.compress(json.dumps(REPLY | {"log": "x" * MAX_REPLY}).encode())
    cases = [
        (Response(429, body=SECRET), Code.RATE_LIMITED),
        (Response(403, {}, headers={"X-RateLimit-Remaining": 0}), Code.RATE_LIMITED),
        (Response(403, {}, headers={"Retry-After": 1}), Code.RATE_LIMITED),
        (Response(403, {"message": "You have exceeded a secondary rate limit."}), Code.RATE_LIMITED),
        (Response(401, {"bad": SECRET}), Code.UNAVAILABLE),
        (Response(500, REPLY), Code.UNAVAILABLE),
        (Response(503, body=SECRET, headers={"Retry-After": 0}), Code.UNAVAILABLE),
        (Response(body=f"<html>Log in, {SECRET}</html>", headers=HTML), Code.UNAVAILABLE),
        (Response(body="[" * 100_000), Code.UNAVAILABLE),
        (Response(body=iter(lambda: b" " * 65536, None)), Code.UNAVAILABLE),
        (Response(body=bomb, headers={"Content-Encoding": "gzip"}), Code.UNAVAILABLE),
        (Response(json=REPLY | {"state": None}), Code.UNAVAILABLE),
        (None, Code.UNAVAILABLE),
    ]
    for number, (response, code) in enumerate(cases, start=1):
        upstream.answer = lambda request, response=response: response
        failure = await source.read(ACME, "42")
        assert (failure.code, len(upstream.requests), len(caplog.records)) == (code, number, number)
        assert "127.0.0.1" not in failure.message
        assert "hunter2" not in failure.message + caplog.text


@pytest.mark.guarantee("G8")
async def test_a_secret_that_is_no_valid_header_stays_out_of_the_log(api, monkeypatch, caplog):
    for secret in ("hunter2\nmore", "hunter2é"):
        monkeypatch.setenv("SECRET", secret)
        assert (await api(headers={"X-Key": "${SECRET}"}).read(ACME, "42")).code is Code.UNAVAILABLE
    assert "headers" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.guarantee("G8")
async def test_credentials_do_not_follow_a_redirect(api, upstream):
    with Upstream(lambda request: Response(json=REPLY)) as elsewhere:
        upstream.answer = lambda request: Response(307, headers={"Location": elsewhere.url})
        failure = await api(headers={"X-Key": "${SECRET}"}).read(ACME, "42")
    assert (failure.code, elsewhere.requests) == (Code.UNAVAILABLE, [])
    assert upstream.requests[0].headers["X-Key"] == SECRET


@pytest.mark.guarantee("G2")
async def test_one_workspaces_cookie_is_not_sent_for_another(api, upstream):
    upstream.answer = lambda request: Response(json=REPLY, headers={"Set-Cookie": "tenant=acme; Path=/"})
    source = api()
    assert await source.read(ACME, "42") == JOB
    await source.read(Scope("globex"), "42")
    assert upstream.requests[1].headers["Cookie"] is None


@pytest.mark.guarantee("G2")
async def test_an_id_cannot_change_the_path(api, upstream):
    source = api()
    for job_id in ("../other/jobs/1", "..", ".", "%2e%2e", "..%2Fother", "..\\other", "..;x"):
        assert (await source.read(ACME, job_id)).code is Code.INVALID_ARGUMENT
    assert await api("/{+workspace}/{job_id}").read(Scope("acme/../other"), "1") is None
    assert upstream.requests == []
    for job_id, sent in {
        "J-42#x": "J-42%23x",
        "1?owner=globex": "1%3Fowner%3Dglobex",
        "{workspace}${SECRET}": "%7Bworkspace%7D%24%7BSECRET%7D",
        "a..b 1": "a..b%201",
        "任": "%E4%BB%BB",
    }.items():
        await source.read(ACME, job_id)
        assert upstream.requests[-1].target == f"/w/acme/jobs/{sent}"


@given(st.text(st.sampled_from("./\\%2eEfF;?#&{}a é"), min_size=1).filter(is_one_segment))
def test_an_accepted_id_is_still_one_segment_after_a_proxy_decodes_it(job_id):
    path = unquote(fill_url("/{workspace}/{job_id}", "acme", {"job_id": job_id}))
    assert path.split("/") == ["", "acme", job_id]
    assert job_id not in (".", "..")


async def test_a_dripping_reply_does_not_outlast_the_timeout(api, upstream):
    def drip():
        while not upstream.closing.wait(0.01):
            yield b" "

    upstream.answer = lambda request: Response(body=drip())
    assert (await api(timeout_seconds=0.2).read(ACME, "42")).code is Code.TIMEOUT


async def test_a_cancelled_read_leaves_the_source_usable(api, upstream):
    source = api(timeout_seconds=10)
    upstream.answer = lambda request: upstream.closing.wait() and None
    async with anyio.create_task_group() as reads:
        reads.start_soon(source.read, ACME, "42")
        while not upstream.requests:
            await anyio.sleep(0.01)
        reads.cancel_scope.cancel()
    upstream.answer = lambda request: Response(json=REPLY)
    assert await source.read(ACME, "42") == JOB


class Provider:
    """An API behind RFC 6749 client credentials."""

    def __init__(self, secret_in="header", expires_in=3600, refusal=401):
        self.refusal = refusal
        self.secret_in, self.expires_in, self.issued, self.valid = secret_in, expires_in, 0, None

    def __call__(self, request):
        if request.path != "/token":
            known = request.headers["Authorization"] == self.valid
            return Response(json=REPLY) if known else Response(self.refusal)
        form = request.json if self.secret_in == "json" else request.form
        if self.secret_in == "header":
            pair = b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
            client = [unquote(part) for part in pair.split(":")]
        else:
            assert request.headers["Authorization"] is None
            client = [form.pop("client_id"), form.pop("client_secret")]
        assert (request.method, form) == ("POST", {"grant_type": "client_credentials", "scope": "jobs:read"})
        if client != ["inbounds", SECRET]:
            return Response(400, {"error": "invalid_client"})
        self.issued += 1
        self.valid = f"Bearer t{self.issued}"
        return Response(201, {"access_token": f"t{self.issued}", "expires_in": self.expires_in})


@pytest.fixture
def oauth(api, upstream):
    def open_behind(provider, **keys):
        upstream.answer = provider
        client = {"client_id": "inbounds", "client_secret": "${SECRET}", "scope": "jobs:read"}
        return api(oauth={"token_url": f"{upstream.url}/token", **client} | keys)

    return open_behind


@pytest.mark.parametrize("secret_in", ["header", "body", "json"])
async def test_parallel_reads_share_one_token(oauth, secret_in):
    source = oauth(provider := Provider(secret_in), secret_in=secret_in)

    async def read():
        assert await source.read(ACME, "42") == JOB

    async with anyio.create_task_group() as reads:
        for _ in range(5):
            reads.start_soon(read)
    assert provider.issued == 1


async def test_an_expired_token_is_not_sent(oauth):
    source = oauth(provider := Provider(expires_in="0.000001"))  # some providers send it as text
    assert [await source.read(ACME, "42") for _ in range(2)] == [JOB, JOB]
    assert provider.issued == 2


@pytest.mark.parametrize("refusal", [401, 403])  # Airflow answers 403
async def test_a_stale_token_is_replaced_and_is_no_denial(oauth, refusal):
    source = oauth(provider := Provider(refusal=refusal))
    assert await source.read(ACME, "42") == JOB
    provider.valid = "revoked"
    assert await source.read(ACME, "42") == JOB
    assert provider.issued == 2


@pytest.mark.guarantee("G3")
async def test_a_403_that_outlives_one_new_login_is_a_denial(oauth, upstream):
    source = oauth(provider := Provider())
    assert await source.read(ACME, "42") == JOB
    upstream.answer = lambda request: provider(request) if request.path == "/token" else Response(403, {})
    assert await source.read(ACME, "43") is None
    assert provider.issued == 2


async def test_a_refused_client_is_not_a_denied_job(oauth):
    source = oauth(Provider(), client_secret="wrong")
    assert (await source.read(ACME, "42")).code is Code.UNAVAILABLE
    assert "token endpoint answered HTTP 400" in (await source.check())[0].detail


@pytest.mark.parametrize(
    ("response", "level", "words"),
    [
        (Response(404, {}), "ok", "real job"),
        (Response(403, {}), "warning", "may read"),
        (Response(404, body="<p>", headers=HTML), "warning", "`url`"),
        (Response(429), "warning", "raise the limit"),
        (Response(401), "fault", "credential"),
        (Response(301), "fault", "final URL"),
        (Response(body="<p>", headers=HTML), "fault", "login page"),
    ],
)
async def test_doctor_says_how_to_fix_an_api(api, upstream, response, level, words):
    upstream.answer = lambda request: response
    finding = (await api().check())[0]
    assert finding.level == level and words in finding.detail + finding.remedy


@pytest.mark.guarantee("G3")
async def test_a_url_with_no_workspace_is_refused_until_that_is_accepted(api):
    with pytest.raises(InboundsError, match="accept_unscoped_url"):
        api("/jobs/{job_id}")
    finding = (await api("/jobs/{job_id}", accept_unscoped_url=True).check())[-1]
    assert finding.level == "ok" and "shows that it exists" in finding.detail


@pytest.mark.guarantee("G8")
async def test_a_source_that_would_give_away_a_secret_is_never_opened(api, monkeypatch):
    monkeypatch.setenv("API", "http://jobs.test")
    login = {"token_url": "http://login.test/token", "username": "u", "password": "p"}
    for keys in ({"url": "${API}/{workspace}/{job_id}"}, {"login": login}):
        with pytest.raises(InboundsError, match="unencrypted"):
            api(**keys)
        api(**keys, accept_plain_http=True)
    with pytest.raises(InboundsError, match="looks like a secret"):
        api(fields=FIELDS | {"hint": "owner.password"})


async def test_doctor_names_an_api_that_gives_a_job_for_any_id(api, upstream):
    assert "wrong job" in (await api().check(["acme"]))[-1].detail
    upstream.answer = lambda request: Response(404, {})
    assert {finding.level for finding in await api().check(["acme"])} == {"ok"}


@pytest.mark.guarantee("G3")
async def test_a_proxys_page_is_a_denial_to_the_caller_and_an_alert_to_the_operator(api, upstream, caplog):
    for response, alerts in [
        (Response(404, {"message": "Not Found"}), 0),
        (Response(404), 0),
        (Response(404, body="<h1>Not found</h1>", headers=HTML), 1),
        (Response(404, body="default backend - 404"), 2),
    ]:
        upstream.answer = lambda request, response=response: response
        assert await api().read(ACME, "42") is None
        assert [record.fields["event"] for record in caplog.records] == ["source.suspect_denial"] * alerts


async def test_one_workspace_cannot_take_every_connection(api, upstream):
    source = api(timeout_seconds=10)
    upstream.answer = lambda request: (
        upstream.closing.wait() and None if "/globex/" in request.path else Response(json=REPLY)
    )
    async with anyio.create_task_group() as flood:
        for _ in range(120):
            flood.start_soon(source.read, Scope("globex"), "1")
        while len(upstream.requests) < REQUESTS_FOR_ONE:
            await anyio.sleep(0.01)
        assert await source.read(ACME, "42") == JOB
        assert len(upstream.requests) == REQUESTS_FOR_ONE + 1
        flood.cancel_scope.cancel()


async def test_doctor_names_an_unset_variable(api):
    assert "KEY_NOT_SET" in (await api(headers={"X-Key": "${KEY_NOT_SET}"}).check())[0].detail


@pytest.mark.parametrize("port", ["99999", "http"])
async def test_a_mistyped_port_is_a_finding_not_a_crash(api, port):
    (finding,) = await api(url=f"http://127.0.0.1:{port}/{{workspace}}/{{job_id}}").check()
    assert "InvalidURL" in finding.detail


@pytest.mark.guarantee("G2")
async def test_a_post_carries_each_value_whole(api, upstream):
    body = {"filter": {"id": ["{job_id}"], "tenant": "{workspace}"}, "key": "${SECRET}", "n": 1, "all": []}
    source = api("/search", method="POST", json=body, rows="hits")
    job_id = '42/", "tenant": "globex {workspace} ${SECRET}'
    upstream.answer = lambda request: Response(json={"hits": [REPLY]})
    assert await source.read(ACME, job_id) == JOB
    sent = {"filter": {"id": [job_id], "tenant": "acme"}, "key": SECRET, "n": 1, "all": []}
    assert (upstream.requests[0].method, upstream.requests[0].json) == ("POST", sent)
    for hits in ([], None, [REPLY | {"owner": {"id": "globex"}}]):
        upstream.answer = lambda request, hits=hits: Response(json={"hits": hits})
        assert await source.read(ACME, "42") is None


async def test_a_graphql_error_is_a_denial_only_if_it_says_so(api, upstream):
    query = "query($id: ID!, $w: ID!) { job(id: $id, tenant: $w) { id state owner {workspace} } }"
    body = {"query": query, "variables": {"id": "{job_id}", "w": "{workspace}"}}
    source = api("/graphql", method="POST", json=body, rows="data.job")

    async def read(**reply):
        upstream.answer = lambda request: Response(json={"data": {"job": None}} | reply)
        return await source.read(ACME, "42")

    assert await read(data={"job": REPLY}) == JOB
    assert upstream.requests[0].json == {"query": query, "variables": {"id": "42", "w": "acme"}}
    assert await read() is None
    assert await read(errors=[{"extensions": {"code": "FORBIDDEN"}}, {"type": "NOT_FOUND"}]) is None
    for errors in ([{"message": "database is down"}], [{"type": "NOT_FOUND"}, {}], "down"):
        assert (await read(errors=errors)).code is Code.UNAVAILABLE


async def test_numbers_from_an_api_arrive_unchanged(api, upstream):
    numbers = b'"n": [9007199254740993, 0.1, 1.00000000000000000001, 1e999, 0.0]'
    upstream.answer = lambda request: Response(body=json.dumps(REPLY).encode()[:-1] + b"," + numbers + b"}")
    job = await api(fields=FIELDS | {"n": "n"}).read(ACME, "42")
    assert job["n"] == ["9007199254740993", 0.1, "1.00000000000000000001", "1e999", 0.0]


@pytest.mark.parametrize("prefix", ["", "[0]."])
async def test_a_job_that_comes_in_a_list_is_read_either_way(api, upstream, prefix):
    source = api(fields={name: prefix + path for name, path in FIELDS.items()})
    for reply, job in (([REPLY], JOB), ([], None)):
        upstream.answer = lambda request, reply=reply: Response(json=reply)
        assert await source.read(ACME, "42") == job
