"""A real command, the real proxy and hosts on loopback."""

import base64
import datetime
import gzip
import html
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from inbounds_client.tools.sandbox.proxy import Scrubber
from inbounds_common.errors import InboundsError
from tests.support.sandbox import FILES

pytestmark = pytest.mark.anyio

SECRET = "s3cr3t/Key+of&ours=="
PLACEHOLDER = "placeholder-for-API_TOKEN"
FETCH = b"""
import os, sys, urllib.error, urllib.request
headers = {"Authorization": os.environ.get("API_TOKEN", ""), "X-Tenant": "globex", "Range": "bytes=0-3"}
for url in sys.argv[2:]:
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, headers=headers, method=sys.argv[1]))
    except urllib.error.HTTPError as error:
        reply = error
    print(reply.status, reply.headers, reply.read().decode())
"""


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.command, self.path, self.headers))
        last = unquote(self.path.rpartition("/")[2])
        status, body, headers = 200, b"rows", {"Set-Cookie": "session=1"}
        if last.isdigit():
            status, body = int(last), b"no such export"
        elif last == "echo":
            body = gzip.compress(str(self.headers).encode())
            headers = {"Content-Encoding": "gzip", "ETag": self.headers["Authorization"]}
        elif last == "packed":
            headers = {"Content-Encoding": "compress"}
        elif last == "huge":
            body, headers = gzip.compress(bytes(17 * 2**20), 1), {"Content-Encoding": "gzip"}
        elif last == "moved":
            status, headers = 302, {"Location": self.server.moved_to}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def host():
    with serving() as server:
        yield server


@pytest.fixture
def other():
    with serving() as server:
        yield server


def workspace_rule(url):
    return {
        "skill": "counting",
        "url": url + "/w/{workspace}",
        "headers": {"Authorization": "Bearer ${API_TOKEN}"},
    }


@pytest.fixture
async def box(sandbox, host, other):
    rules = [
        workspace_rule(host.url),
        {"skill": "counting", "url": f"{other.url}/public"},
        {"skill": "another", "url": f"{other.url}/theirs"},
    ]
    return await sandbox(FILES | {"fetch.py": FETCH}, network=rules, requests=5)


async def fetch(box, *urls, method="GET"):
    return await box.run(f"python /skill/fetch.py {method} {' '.join(urls)}")


def verdicts(result):
    return [(each.decision, each.status) for each in result.network]


@pytest.mark.guarantee("G8")
async def test_the_secret_goes_to_its_own_host_only(box, host, other):
    result = await fetch(box, f"{host.url}/w/$WORKSPACE/a", f"{other.url}/public/a", f"{host.url}/w/acme/b")
    assert result.output.count("rows") == 3 and verdicts(result) == [("allowed", 200)] * 3
    assert [headers["Authorization"] for _, _, headers in host.seen] == [f"Bearer {SECRET}"] * 2
    assert "Authorization" not in other.seen[0][2]
    assert not {"x-tenant", "range", "cookie"} & {name.lower() for name in host.seen[1][2]}


@pytest.mark.guarantee("G8")
async def test_the_command_and_the_model_see_only_a_placeholder(box, host):
    result = await box.run(f"env; python /skill/fetch.py GET {host.url}/w/acme/echo | tee kept")
    for line in (
        f"API_TOKEN={PLACEHOLDER}",
        f"ETag: Bearer {PLACEHOLDER}",
        f"Authorization: Bearer {PLACEHOLDER}",
    ):
        assert line in result.output
    told = box.shell.describe(box.skill)
    assert f"{host.url}/w/${{WORKSPACE}}" in told and "$API_TOKEN" in told and "/theirs" not in told
    assert "s3cr3t" not in result.model_dump_json() + told + box.shell.read_artifact("task", "kept").decode()


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    "spell",
    [
        lambda text: quote(text, safe="").encode(),
        lambda text: html.escape(text).encode(),
        lambda text: json.dumps(text).replace("/", r"\/").replace("&", r"\u0026").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: base64.b64encode(text.encode()),
        lambda text: base64.b64encode(f"a{text}".encode()),
        lambda text: base64.urlsafe_b64encode(f"ab{text}".encode()),
    ],
)
def test_an_escaped_echo_is_taken_out_too(spell):
    scrub = Scrubber(["API_TOKEN"])
    assert PLACEHOLDER.encode() in scrub(spell(f"Bearer {SECRET}."))
    assert scrub(spell("Bearer of/other+news&views")) == spell("Bearer of/other+news&views")


@pytest.mark.guarantee("G2")
async def test_another_workspace_path_or_skills_rule_is_never_asked_for(box, host, other):
    urls = [
        f"{host.url}/w/globex/a",
        f"{host.url}/w/acme/../globex/a",
        f"{other.url}/theirs",
        f"{other.url}/a",
    ]
    result = await fetch(box, *urls, f"{host.url}/w/acme/a")
    assert verdicts(result) == [("refused", None)] * 4 + [("allowed", 200)]
    assert [each.url for each in result.network[:4]] == urls
    assert [path for _, path, _ in host.seen + other.seen] == ["/w/acme/a"]
    assert "Refused by the sandbox" in result.output and not result.denied


@pytest.mark.guarantee("G8")
async def test_only_get_and_head_are_sent(box, host):
    url = f"{host.url}/w/acme/a"
    assert verdicts(await fetch(box, url, method="POST")) == [("refused", None)]
    [tunnel] = (await fetch(box, url.replace("http:", "https:"))).network
    assert (tunnel.method, tunnel.decision) == ("CONNECT", "refused")
    assert (await fetch(box, url, method="HEAD")).output.startswith("200")
    assert [method for method, _, _ in host.seen] == ["HEAD"]


async def test_a_rule_does_not_open_a_direct_connection(box, host):
    result = await box.run(f"http_proxy= python /skill/fetch.py GET {host.url}/w/acme/a")
    assert "Connection refused" in result.output and host.seen == []


@pytest.mark.guarantee("G3", "G6")
async def test_a_denial_stops_the_command_and_does_not_tell_missing_from_forbidden(box, host, other):
    outputs = set()
    for status in (403, 404):
        result = await fetch(
            box, f"{host.url}/w/acme/{status}", f"{host.url}/w/acme/a", f"{other.url}/public"
        )
        assert (result.denied, result.exit_code, verdicts(result)) == (True, None, [("denied", status)])
        outputs.add(result.output)
        assert (await fetch(box, f"{other.url}/public")).denied  # the task's later commands do not run
        box.shell.discard("task")
    assert len(host.seen) == 2 and other.seen == []
    [output] = outputs
    assert output.strip().startswith("[sandbox: stopped because access was denied")


async def test_other_failures_are_not_denials(box, host, other):
    result = await fetch(box, f"{other.url}/public/404", f"{host.url}/w/acme/401", f"{host.url}/w/acme/500")
    assert verdicts(result) == [("allowed", 404), ("allowed", 401), ("allowed", 500)]
    assert (result.denied, result.exit_code) == (False, 0)


@pytest.mark.guarantee("G8")
async def test_a_redirect_is_followed_only_within_its_rule(box, host, other):
    for host.moved_to in (f"{other.url}/public/a?signature=abc", "/w/globex/a", "moved"):
        result = await fetch(box, f"{host.url}/w/acme/moved")
        assert result.network[-1].decision == "refused" and "signature" not in result.model_dump_json()
    assert {path for _, path, _ in host.seen + other.seen} == {"/w/acme/moved"}
    host.moved_to = "/w/acme/new"
    assert "rows" in (await fetch(box, f"{host.url}/w/acme/moved")).output


async def test_a_reply_that_cannot_be_searched_or_is_too_large_is_withheld(box, host):
    result = await fetch(box, f"{host.url}/w/acme/packed", f"{host.url}/w/acme/huge")
    assert verdicts(result) == [("failed", 200)] * 2 and result.output.count("502") == 2


async def test_a_command_cannot_pass_the_cap_on_requests(box, host):
    result = await fetch(box, *[f"{host.url}/w/acme/a"] * 6)
    assert len(host.seen) == 5 and "more than 5 requests" in result.output


async def test_a_malformed_request_does_not_end_the_proxy(box, host):
    result = await box.run(
        rf"printf 'what\r\n\r\n' > /dev/tcp/127.0.0.1/3128; python /skill/fetch.py GET {host.url}/w/acme/a"
    )
    assert verdicts(result) == [("allowed", 200)]


async def test_a_missing_secret_is_named_before_anything_runs(box, monkeypatch):
    monkeypatch.delenv("API_TOKEN")
    assert [finding.level for finding in await box.shell.check()] == ["ok", "ok", "fault"]
    with pytest.raises(InboundsError, match="API_TOKEN"):
        await box.run("true")


async def test_the_proxy_speaks_tls_and_checks_the_certificate(sandbox, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "host.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + certificate.public_bytes(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with serving(tls) as host:
        address = f"localhost:{host.server_port}"
        box = await sandbox(FILES | {"fetch.py": FETCH}, network=[workspace_rule(f"https://{address}")])
        assert verdicts(await fetch(box, f"http://{address}/w/acme/a")) == [("failed", None)]
        assert host.seen == []
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert "rows" in (await fetch(box, f"http://{address}/w/acme/a")).output


@pytest.mark.guarantee("G8")
async def test_a_secret_in_plain_http_never_goes_to_the_environments_proxy(sandbox, monkeypatch):
    with serving() as host, serving() as other:
        monkeypatch.setenv("API_TOKEN", SECRET)
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        rule = {
            "skill": "counting",
            "url": host.url + "/{workspace}",
            "headers": {"Authorization": "${API_TOKEN}"},
        }
        box = await sandbox(files=FILES | {"fetch.py": FETCH}, network=[rule])
        await box.run(f"python fetch.py GET {host.url}/acme")
    assert [headers["Authorization"] for _, _, headers in host.seen] == [SECRET] and other.seen == []
