"""The only way out of a sandbox: a proxy in the runtime, on a socket that the sandbox handed over.

A command speaks plain HTTP to it, and it speaks the rule's own scheme to the host, so there is no TLS
to intercept. It serves one request at a time, so none is under way when a denial arrives.
"""

import base64
import re
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from html.entities import codepoint2name
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urljoin, urlsplit

import anyio
import anyio.to_thread
import h11
import httpx2
from anyio.abc import SocketListener, SocketStream

from inbounds_client.settings.sandbox import WORKSPACE, NetworkRule
from inbounds_common.contract.tools import Json, Record
from inbounds_common.errors import InboundsError
from inbounds_common.http import ReplyTooLarge, new_client
from inbounds_common.settings import reveal
from inbounds_common.text import normalize

LARGEST_REPLY = 16 * 2**20
MOST_REDIRECTS = 3
HOST_SECONDS = 30
# Not Range, which could fetch an echoed secret in pieces, nor any that could name a tenant or a method.
REQUEST_HEADERS = (b"accept", b"accept-language")
REPLY_HEADERS = (b"content-type", b"etag", b"last-modified", b"link", b"retry-after")
_DENIED = "access was denied, which does not tell whether the thing asked for exists"

Headers = Sequence[tuple[bytes, bytes]]


class Route(NamedTuple):
    rule: NetworkRule
    url: str  # rebuilt from the parts that were checked, so the host cannot read it another way


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class NetworkDecision(Record):
    method: str
    url: str
    decision: Literal["allowed", "refused", "denied", "failed"]
    """The proxy refuses, the host denies, and a request fails if no usable reply came."""
    status: int | None = None
    """The host's status, if it answered."""
    reason: str = ""


def find_route(url: str, rules: Sequence[NetworkRule], workspace: str) -> Route | str:
    """Return where to send a request, or why it is refused."""
    try:
        asked = urlsplit(url)
        address = (asked.hostname, asked.port)
        segments = [unquote(part, errors="strict") for part in asked.path.split("/")[1:]]
        parameters = parse_qsl(asked.query, keep_blank_values=True, errors="strict")
    except ValueError:
        return "the URL is malformed"
    named = segments[:-1] if segments[-1:] == [""] else segments
    if not all(map(_is_plain, named)):
        return "the path has an empty or dot segment, or an encoded separator"
    # Workspace rules first, so that no other rule can turn a denial into an ordinary reply.
    for rule in sorted(rules, key=lambda rule: (not rule.per_workspace, -len(rule.url))):
        allowed = urlsplit(rule.url)
        prefix = [unquote(part).replace(WORKSPACE, workspace) for part in allowed.path.split("/") if part]
        if address != (allowed.hostname, allowed.port) or segments[: len(prefix)] != prefix:
            continue
        if rule.limits_query and any(name not in rule.query for name, _ in parameters):
            return f"the query may hold only these parameters: {', '.join(rule.query) or 'none'}"
        path = "".join(f"/{quote(segment, safe=':@,=+')}" for segment in segments)
        query = f"?{urlencode(parameters, quote_via=quote)}" if parameters else ""
        return Route(rule, f"{allowed.scheme}://{allowed.netloc}{path}{query}")
    return "no rule allows this skill that URL"


def _is_plain(segment: str) -> bool:
    """Whether no server could take a path segment for `..` or `/`. Servers differ in that."""
    folded = normalize("NFKC", segment)
    return bool(folded.strip(". ")) and not re.search(r"[/\\%;?#\x00-\x1f\x7f]", folded)


class Proxy:
    def __init__(
        self,
        rules: Sequence[NetworkRule],
        workspace: str,
        most_requests: int,
        record_secret: Callable[[str, Json], Awaitable[None]],
        record_denial: Callable[[], Awaitable[None]],
    ) -> None:
        self._rules, self._workspace, self._most_requests = rules, workspace, most_requests
        self._record_secret, self._record_denial = record_secret, record_denial
        self._scrub = Scrubber(name for rule in rules for name in rule.secret_names)
        self.decisions: list[NetworkDecision] = []

    @property
    def denied(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].decision == "denied"

    async def serve(self, listening: socket.socket, stop: Callable[[str], None]) -> None:
        """Serve until cancelled. Call `stop`, with the reason, when the command must not go on."""

        async def halt(reason: str) -> None:
            stop(reason)
            await anyio.sleep_forever()  # hanging up would wake the command before it has died

        # A proxy from the environment may only tunnel TLS: in plain HTTP it could read the secrets.
        client = new_client(seconds=HOST_SECONDS, max_bytes=LARGEST_REPLY, proxy_plain_http=False)
        async with client, await SocketListener.from_socket(listening) as listener:
            while True:
                async with await listener.accept() as stream:
                    connection = h11.Connection(h11.SERVER)
                    if (request := await _receive(connection, stream)) is None:
                        continue
                    if len(self.decisions) >= self._most_requests:
                        await halt(f"it made more than {self._most_requests} requests")
                    reply = await self._answer(client, request)
                    if self.denied:
                        with anyio.CancelScope(shield=True):
                            await self._record_denial()
                        await halt(_DENIED)
                    await _send(connection, stream, reply, with_body=request.method != b"HEAD")

    async def _answer(self, client: httpx2.AsyncClient, request: h11.Request) -> Reply:
        method, url = request.method.decode(), request.target.decode(errors="replace")
        if method == "CONNECT":
            return self._refuse(method, url, "write the URL with http://; the proxy adds TLS")
        if method not in ("GET", "HEAD"):
            return self._refuse(method, url, "only GET and HEAD are allowed")
        if isinstance(route := find_route(url, self._rules, self._workspace), str):
            return self._refuse(method, url, route)
        headers = [(name, value) for name, value in request.headers if name in REQUEST_HEADERS]
        for _ in range(1 + MOST_REDIRECTS):
            if isinstance(outcome := await self._fetch(client, method, route, headers), Reply):
                return outcome
            if isinstance(onward := find_route(outcome, [route.rule], self._workspace), str):
                # Where to is left out, since such a URL is often signed.
                return self._refuse(method, route.url, "it redirects outside its rule")
            route = onward
        return self._refuse(method, route.url, "it redirects too often")

    async def _fetch(
        self, client: httpx2.AsyncClient, method: str, route: Route, asked: Headers
    ) -> Reply | str:
        """Return a reply for the command, or the URL that the host redirects to."""
        # On record before it is sent, in case the command ends first.
        self._record(method, route.url, decision="failed", reason="the command ended before the reply")
        if secrets := route.rule.secret_names:
            try:
                detail = {"method": method, "rule": route.rule.url, "secrets": secrets}
                await self._record_secret(self.decisions[-1].url, detail)
            except InboundsError:
                return self._fail("it was not sent, since the audit log could not record it")
        try:
            headers = httpx2.Headers([*asked, (b"user-agent", b"inbounds")])
            headers.update({name: reveal(value).strip() for name, value in route.rule.headers.items()})
            # Built apart from the client, which would add headers of its own.
            request = httpx2.Request(method, route.url, headers=headers)
            with anyio.fail_after(HOST_SECONDS):
                async with aclosing(await client.send(request, stream=True)) as response:
                    return await self._read(route, response)
        except ReplyTooLarge:
            return self._fail(f"the reply is larger than {LARGEST_REPLY // 2**20} MB")
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError) as error:
            # Only its kind: its text can quote a header.
            return self._fail(f"the host did not answer ({type(error).__name__})")

    async def _read(self, route: Route, response: httpx2.Response) -> Reply | str:
        self._amend(status=response.status_code)
        if route.rule.per_workspace and response.status_code in (403, 404):
            self._amend(decision="denied", reason="the host denied a workspace rule")
            return Reply(403, [], b"")
        if response.has_redirect_location:
            self._amend(decision="allowed", reason="a redirect")
            return urljoin(route.url, response.headers["location"])
        if response.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip", "deflate"):
            return self._fail("the reply has an encoding in which secrets cannot be found")
        body = await response.aread()
        self._amend(decision="allowed", reason="")
        headers = [(n, self._scrub(v)) for n, v in response.headers.raw if n.lower() in REPLY_HEADERS]
        return Reply(response.status_code, headers, await anyio.to_thread.run_sync(self._scrub, body))

    def _refuse(self, method: str, url: str, reason: str) -> Reply:
        self._record(method, url, decision="refused", reason=reason)
        return Reply(403, [], f"Refused by the sandbox: {reason}.\n".encode())

    def _fail(self, reason: str) -> Reply:
        self._amend(decision="failed", reason=reason)
        return Reply(502, [], f"Failed: {reason}.\n".encode())

    def _record(self, method: str, url: str, **verdict: str) -> None:
        request = {"method": method[:20], "url": self._scrub(url.encode()).decode()[:500]}
        self.decisions.append(NetworkDecision.model_validate(request | verdict))

    def _amend(self, **verdict: object) -> None:
        self.decisions[-1] = self.decisions[-1].model_copy(update=verdict)


async def _receive(connection: h11.Connection, stream: SocketStream) -> h11.Request | None:
    with anyio.move_on_after(10), suppress(h11.ProtocolError, anyio.EndOfStream, anyio.BrokenResourceError):
        while (event := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(await stream.receive())
        if isinstance(event, h11.Request):
            return event
    return None


async def _send(connection: h11.Connection, stream: SocketStream, reply: Reply, *, with_body: bool) -> None:
    length = [(b"content-length", b"%d" % len(reply.body))] if with_body else []
    headers = [*reply.headers, *length, (b"connection", b"close")]
    with suppress(h11.ProtocolError, anyio.BrokenResourceError):
        head = connection.send(h11.Response(status_code=reply.status, headers=headers))
        await stream.send(head + (reply.body if with_body else b""))


def placeholder(name: str) -> str:
    """What stands in for a secret inside the sandbox."""
    return f"placeholder-for-{name}"


class Scrubber:
    """Replaces each echo of a secret with its placeholder."""

    def __init__(self, names: Iterable[str]) -> None:
        secrets = {reveal(f"${{{name}}}").strip(): name for name in names}
        # The longest first, in case one holds another.
        self._patterns = [
            (re.compile(spelling.encode()), placeholder(secrets[secret]).encode())
            for secret in sorted(secrets, key=len, reverse=True)
            for spelling in _spellings(secret)
        ]

    def __call__(self, content: bytes) -> bytes:
        for pattern, replacement in self._patterns:
            content = pattern.sub(replacement, content)
        return content


def _spellings(secret: str) -> Iterator[str]:
    yield "".join(map(_letter, secret))
    for offset in range(3):
        # Base64 has three spellings, by where it starts. The letters at each end depend on its neighbours.
        padded = bytes(offset) + secret.encode()
        core = base64.b64encode(padded).decode()[(0, 2, 3)[offset] : len(padded) * 4 // 3]
        if len(core) >= 8:
            yield core.translate({ord("+"): "(?:[+-]|%2[Bb])", ord("/"): r"(?:\\?/|_|%2[Ff])"})


def _letter(letter: str) -> str:
    """Return a pattern for a letter as itself, in UTF-16, or as URLs, JSON and HTML escape it."""
    code = ord(letter)
    escapes = [f"%(?:25)?{code:02x}", rf"\\u{code:04x}", f"&#0*{code};", f"&#x0*{code:x};"]
    if not letter.isalnum():
        escapes += [rf"\\+{re.escape(letter)}", f"&{codepoint2name.get(code, 'apos')};", r"\+"]
    return rf"(?:(?i:{'|'.join(escapes)})|{re.escape(letter)}\x00?)"
