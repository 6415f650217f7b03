import gzip
import re
import time
from email.utils import formatdate

import pytest

from inbounds_common.claude import reach_claude
from inbounds_common.errors import InboundsError
from inbounds_common.http import ReplyTooLarge, new_client, retry_after
from inbounds_common.upstream import Web
from tests.support.needs import ROOT
from tests.support.upstream import Response, Upstream

pytestmark = pytest.mark.anyio


@pytest.fixture
def proxy(monkeypatch):
    with Upstream(lambda request: Response(json={})) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield proxy


async def test_a_request_for_this_machine_skips_the_proxy_that_others_use(proxy):
    with Upstream(lambda request: Response(json={})) as local:
        web = Web(100)
        for url in (local.url, local.url.replace("127.0.0.1", "LocalHost"), "http://elsewhere.test/"):
            await web.send("It", "GET", url, {})
        await web.aclose()
    assert len(local.requests) == 2
    assert [request.target for request in proxy.requests] == ["http://elsewhere.test/"]


async def test_a_local_model_named_in_the_environment_skips_the_proxy(proxy, monkeypatch):
    with Upstream(lambda request: Response(json={"data": []})) as local:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", local.url)
        async with reach_claude().client as client:
            await client.models.list()
    assert (len(local.requests), proxy.requests) == (1, [])


async def test_a_broken_proxy_setting_is_named_and_spares_this_machine(proxy, monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://me:hunter2@127.0.0.1")
    await new_client(proxy.url, seconds=1).aclose()
    with pytest.raises(InboundsError, match="proxy variables") as raised:
        new_client("https://elsewhere.test", seconds=1)
    assert "hunter2" not in str(raised.value)


async def test_the_limit_on_a_reply_counts_it_decompressed():
    packed = Response(body=gzip.compress(b"0" * 5000), headers={"Content-Encoding": "gzip"})
    with Upstream(lambda request: packed) as host:
        async with new_client(seconds=5, max_bytes=5000) as client:
            assert len((await client.get(host.url)).content) == 5000
        async with new_client(seconds=5, max_bytes=4999) as client:
            with pytest.raises(ReplyTooLarge):
                await client.get(host.url)


async def test_no_cookie_is_sent_back():
    with Upstream(lambda request: Response(headers={"Set-Cookie": "tenant=acme"})) as host:
        async with new_client(seconds=5) as client:
            await client.get(host.url)
            await client.get(host.url)
    assert host.requests[1].headers["Cookie"] is None


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [("7", 7), (" 0.5 ", 0.5), ("0", 0), ("9" * 400, 3600), ("Mon, 01 Jan 2001 00:00:00 GMT", 0)]
    + [(nonsense, None) for nonsense in ("", "-1", "nan", "soon")],
)
def test_retry_after_is_read_as_seconds(asked, seconds):
    assert retry_after({"retry-after": asked}) == seconds


def test_retry_after_may_be_a_date():
    assert 500 < retry_after({"retry-after": formatdate(time.time() + 600, usegmt=True)}) <= 600


def test_nothing_else_makes_a_client_or_reads_retry_after():
    making = re.compile(
        r"httpx2?\.(Async)?Client\(|httpx2?\.(get|post|put|request|stream)\(|from httpx2? import|HttpxClient\("
        r"|^\s*(import|from) (requests|aiohttp|urllib3|urllib\.request|http\.client|truststore)\b"
        r"|(?i:get\(.retry-after)",
        re.MULTILINE,
    )
    sources = ROOT.glob("*/inbounds*/**/*.py")
    found = {f"{p.parent.name}/{p.name}" for p in sources if making.search(p.read_text("utf-8"))}
    assert found == {"inbounds_common/http.py", "inbounds/relay.py"}  # the relay is shipped alone
