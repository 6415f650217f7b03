import asyncio
import io
import json
import ssl
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from mcp import Client, StdioServerParameters

from inbounds.relay import Relay
from tests.hosts.support import command, firm_with_backend, grant_token
from tests.support.cli import COMMAND
from tests.support.firm import make_firm
from tests.support.upstream import Response, Upstream


def request(number, method="tools/list", **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()


def read(number, job_id="J-1"):
    return request(number, "tools/call", name="read_job_status", arguments={"job_id": job_id})


def relayed(url, token, *lines):
    output = io.BytesIO()
    Relay(url, token).run(lines, output)
    return {reply["id"]: reply for reply in map(json.loads, output.getvalue().splitlines())}


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_tools_prompts_and_skills_all_cross_a_bridge_that_has_no_config(tmp_path, mode):
    firm = make_firm(tmp_path / "firm")
    (empty := tmp_path / "laptop").mkdir()
    with firm.serving() as server:
        arguments, env = [*COMMAND[1:], "bridge", server.url], {"INBOUNDS_TOKEN": grant_token(firm)}
        bridge = StdioServerParameters(command=COMMAND[0], args=arguments, env=env, cwd=empty)
        async with Client(bridge, mode=mode) as client:
            assert (client.protocol_version >= "2026") == (mode == "auto")
            unknown = await client.session.call_tool("读取 ", {})
            assert unknown.structured_content["error"]["code"] == "INVALID_ARGUMENT"
            prompt = await client.get_prompt("investigate", {"ticket": "Экспорт не работает"})
            assert "Экспорт" in prompt.messages[-1].content.text
            skill = (await client.list_resources()).resources[0]
            assert skill.name in (await client.read_resource(skill.uri)).contents[0].text
    assert list(empty.iterdir()) == []


def self_signed(path):
    """Writes a certificate for localhost with its key, and returns a server's context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.anyio
async def test_a_key_goes_through_a_tls_proxy_only_if_its_certificate_is_trusted(tmp_path, monkeypatch):
    firm, context = make_firm(tmp_path), self_signed(tmp_path / "proxy.pem")
    monkeypatch.setenv("no_proxy", "*")

    async def copy(source, sink):
        with suppress(OSError), closing(sink):
            while data := await source.read(65536):
                sink.write(data)

    async def end_tls(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))
        passed.set()

    with firm.serving() as server:
        async with await asyncio.start_server(end_tls, "127.0.0.1", ssl=context) as proxy:
            url, passed = f"https://localhost:{proxy.sockets[0].getsockname()[1]}", asyncio.Event()
            refused = await asyncio.to_thread(relayed, url, token := grant_token(firm), read(1))
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "proxy.pem"))
            trusted = await asyncio.to_thread(relayed, url, token, read(1))
            assert trusted[1]["result"]["structuredContent"]["attempts_left"] == 5
            await passed.wait()
    assert "CERTIFICATE_VERIFY_FAILED" in refused[1]["error"]["message"]


def test_a_slow_call_does_not_hold_up_the_next(tmp_path):
    together = threading.Barrier(3, timeout=9)
    with firm_with_backend(tmp_path, before_answering=together.wait) as (firm, _), firm.serving() as server:
        replies = relayed(f"{server.url}/mcp/", grant_token(firm), *(read(n, f"J-{n}") for n in range(3)))
    jobs = {n: reply["result"]["structuredContent"]["data"]["job_id"] for n, reply in replies.items()}
    assert jobs == {0: "J-0", 1: "J-1", 2: "J-2"}


def test_bad_lines_and_a_bad_key_get_a_reason_and_no_hang(tmp_path):
    firm = make_firm(tmp_path)
    notification = b'{"jsonrpc": "2.0", "method": "notifications/initialized"}'
    with firm.serving() as server:
        replies = relayed(
            server.url, grant_token(firm), b"\n", b"\xff{", b"[]", notification, read("a") + b"\r\n"
        )
        refused = relayed(server.url, "inb_seat_wrong", read(1))
    assert list(replies) == ["a"]
    assert replies["a"]["result"]["structuredContent"]["ok"]
    assert "unknown, expired or revoked" in refused[1]["error"]["message"]
    assert "inb_seat_wrong" not in json.dumps(refused)


@pytest.mark.guarantee("G4")
@pytest.mark.parametrize(
    "answer", [None, Response(502, body="<html>"), Response(307, headers={"Location": "/b"})]
)
def test_a_call_is_never_sent_twice(answer):
    with Upstream(lambda request: answer) as server:
        replies = relayed(server.url, "key", read(1))
    assert len(server.requests) == 1
    assert server.url in replies[1]["error"]["message"]


@pytest.mark.parametrize(
    ("url", "token", "message"),
    [
        ("http://inbounds.example.com", "key", "in the clear"),
        ("http://127.0.0.1.example.com", "key", "in the clear"),
        ("inbounds.example.com", "key", "plain URL"),
        ("https://example.com:port", "key", "plain URL"),
        ("https://inbounds.example.com", "", "INBOUNDS_TOKEN"),
        ("https://inbounds.example.com", "inb_operator_x", "no host may hold"),
    ],
)
def test_a_bridge_that_would_put_a_key_at_risk_does_not_start(tmp_path, url, token, message):
    assert message in command(tmp_path, "bridge", url, env={"INBOUNDS_TOKEN": token}, check=False).stderr
