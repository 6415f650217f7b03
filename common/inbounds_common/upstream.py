"""Send requests to an outside system, log in to it, and report its faults.

The operator is told a fault's cause, and the caller only that something failed.
"""

import logging
import re
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote, urlsplit

import anyio
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from inbounds_common.contract.tools import Code, Failure
from inbounds_common.errors import Finding, InboundsError
from inbounds_common.settings import Section, is_loopback, reveal
from inbounds_common.text import decode, exact_json

log = logging.getLogger("inbounds.sources")

_HEADERS = {"User-Agent": "inbounds", "Accept": "application/json", "Accept-Encoding": "identity"}
UNSTATED_LIFETIME = 300  # seconds
_SENDER = "The token endpoint"
_FOR_CALLERS = {
    Code.TIMEOUT: "did not answer in time, so {} is unknown. Try again later.",
    Code.RATE_LIMITED: "is limiting requests, so {} is unknown. Try again later.",
    Code.UNAVAILABLE: "could not be read, so {} is unknown. The operator can run `inbounds doctor`.",
}


class SourceError(InboundsError):
    """An outside system failed. `cause` and `remedy` are for the log and `doctor`, and hold no secret."""

    def __init__(self, cause: str, remedy: str, code: Code = Code.UNAVAILABLE) -> None:
        super().__init__(f"{cause} {remedy}".rstrip())
        self.cause, self.remedy, self.code = cause, remedy, code

    def report(self, source: str, unknown: str) -> Failure:
        log.warning("%s: %s", source, self)
        return Failure(self.code, f"{source} {_FOR_CALLERS[self.code].format(unknown)}")

    def finding(self, subject: str) -> Finding:
        passing = self.code is Code.RATE_LIMITED
        return Finding(subject, "warning" if passing else "fault", self.cause, self.remedy)


def too_slow(seconds: float) -> SourceError:
    return SourceError(
        f"There was no answer within {seconds:g} s.",
        "Check that the source is reachable from the server, and not overloaded.",
        Code.TIMEOUT,
    )


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Set a deadline for a whole exchange. A socket's timeout restarts with every byte of a slow reply."""
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise too_slow(seconds)


def revealed(text: str) -> str:
    try:
        return reveal(text).strip()  # a secret read from a file often ends in a line break
    except InboundsError as error:
        raise SourceError(str(error), "Set it where the server runs.") from None


def check_url(url: str) -> str:
    """Raises ValueError unless this is a web address, as far as can be told without the environment."""
    try:
        parts = urlsplit(without_variables(url))
    except ValueError:  # its text quotes the URL
        raise ValueError("is not a valid URL") from None
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise ValueError("must start with https:// or http:// and a host")
    return url


def without_variables(url: str) -> str:
    return re.sub(r"\$\{\w+\}", lambda match: "x" if match.start() else "https://x", url)


Url = Annotated[str, AfterValidator(check_url)]


class OAuth(Section):
    token_url: Url
    """Where to ask for a token with the client credentials grant."""
    client_id: str
    """The client's id."""
    client_secret: str
    """The client's secret, written `${NAME}`."""
    scope: str | None = None
    """The scopes to ask for, separated by spaces."""
    audience: str | None = None
    """The API to ask for, if the provider needs one."""
    secret_in: Literal["header", "body", "json"] = "header"
    """How the provider takes the id and secret: by HTTP Basic, in the form, or with the whole request as JSON."""


class Login(Section):
    token_url: Url
    """Where to post the name and password as JSON for an `access_token`, as Airflow 3 does."""
    username: str
    """The name of a user who can only read."""
    password: str
    """That user's password, written `${NAME}`."""


if TYPE_CHECKING:
    import httpx2


@dataclass(frozen=True)
class Reply:
    sender: str  # what to call the other side in a fault
    status: int
    headers: Mapping[str, str]
    body: bytes | None  # None if it was too large

    @property
    def rate_limited(self) -> bool:
        # GitHub limits with 403 too, and at times says so only in the body.
        return self.status == 429 or (
            self.status == 403
            and (
                "retry-after" in self.headers
                or self.headers.get("x-ratelimit-remaining") == "0"
                or b"rate limit" in (self.body or b"")[:500].lower()
            )
        )

    def json(self) -> Any:
        """Parse the body of a successful reply, such as a 200 or a 201. Any other raises `SourceError`."""
        said = f"{self.sender} answered HTTP {self.status}"
        if self.rate_limited:
            raise SourceError(f"{said}, a rate limit.", "Wait, or raise the limit.", Code.RATE_LIMITED)
        if 300 <= self.status < 400:
            raise SourceError(f"{said}, a redirect, which is not followed.", "Configure the final URL.")
        if self.status >= 500:
            raise SourceError(f"{said}.", "Check that it is up.")
        if self.status == 401:
            raise SourceError(f"{said}.", "Check that the credential is right and has not expired.")
        if self.status >= 400:
            raise SourceError(f"{said}.", "Check its URL, and the credential if it needs one.")
        if self.body is None:
            raise SourceError(f"{said} with too large a reply.", "Check its URL.")
        try:
            return exact_json(decode(self.body, errors="replace"))
        except (ValueError, RecursionError):
            remedy = "Check that the URL is the API's, and that no login page stands in front of it."
            raise SourceError(f"{said}, but not with JSON.", remedy) from None


class Web:
    """Sends requests with no retry, redirect or cookie, and limits the size of a reply."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._clients: dict[bool, httpx2.AsyncClient] = {}  # one for this machine, and one for the rest

    async def send(self, sender: str, method: str, url: str, headers: dict[str, str], **body: Any) -> Reply:
        """Send one request. It has no timeout of its own, so call it inside `within`."""
        import httpx2  # late, so that a server starts without it

        from inbounds_common.http import ReplyTooLarge, new_client

        try:
            if (local := is_loopback(httpx2.URL(url).host)) not in self._clients:
                self._clients[local] = new_client(url, seconds=None, max_bytes=self._max_bytes)
            client = self._clients[local]
            request = client.build_request(method, url, headers=_HEADERS, **body)
            request.headers.update(headers)
            if (request.url.port or 0) > 65535:  # the client lets this through to the socket
                raise httpx2.InvalidURL("port")
            response, content = await client.send(request, stream=True), None
            try:
                with suppress(ReplyTooLarge):
                    content = await response.aread()
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
            return Reply(sender, response.status_code, response.headers, content)
        except InboundsError as error:
            raise SourceError(str(error), "") from None
        except httpx2.ConnectError as error:
            remedy = "Check its URL and the network, and that this system trusts its certificate authority."
            raise SourceError(f"{sender} cannot be reached ({error}).", remedy) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:  # may quote a secret
            remedy = "Check its URL and headers, and that it is up."
            raise SourceError(f"{sender} could not be read ({type(error).__name__}).", remedy) from None

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()


class _Issued(BaseModel, defer_build=True):
    access_token: str = Field(pattern=r"^[!-~]+$", repr=False)
    expires_in: float | None = None


class Tokens:
    """Sends requests with our own bearer token, which is renewed before it expires and when it is refused."""

    def __init__(self, settings: OAuth | Login, web: Web) -> None:
        self._settings = settings
        self._web = web
        self._token = ""
        self._renew_at = 0.0
        self._renewing = anyio.Lock(fast_acquire=True)

    async def send(self, sender: str, method: str, url: str, headers: dict[str, str], **body: Any) -> Reply:
        """Send a request with the token. If a saved token is refused, log in and ask again, once. Airflow
        answers a stale token with 403, so only a fresh token's 403 says anything of the request."""

        async def ask(token: str) -> Reply:
            return await self._web.send(
                sender, method, url, headers | {"Authorization": f"Bearer {token}"}, **body
            )

        kept = self._token
        reply = await ask(token := await self._current())
        if token == kept and reply.status in (401, 403) and not reply.rate_limited:
            return await ask(await self._current(refused=token))
        return reply

    async def _current(self, refused: str | None = None) -> str:
        async with self._renewing:
            now = time.time()  # the wall clock, since the monotonic one stops while a laptop sleeps
            if now >= self._renew_at or refused == self._token:
                try:
                    issued = _Issued.model_validate((await self._ask()).json())
                except ValidationError:
                    raise SourceError(f"{_SENDER} gave no access_token.", "Check token_url.") from None
                self._token = issued.access_token
                self._renew_at = now + 0.8 * (issued.expires_in or UNSTATED_LIFETIME)
            return self._token

    async def _ask(self) -> Reply:
        settings, url = self._settings, revealed(self._settings.token_url)
        if isinstance(settings, Login):
            login = {"username": revealed(settings.username), "password": revealed(settings.password)}
            return await self._web.send(_SENDER, "POST", url, {}, json=login)
        client = {
            "client_id": revealed(settings.client_id),
            "client_secret": revealed(settings.client_secret),
        }
        wanted = {"grant_type": "client_credentials", "scope": settings.scope, "audience": settings.audience}
        form = {name: revealed(value) for name, value in wanted.items() if value}
        if settings.secret_in == "body":
            return await self._web.send(_SENDER, "POST", url, {}, data=form | client)
        if settings.secret_in == "json":  # as Zendesk asks
            return await self._web.send(_SENDER, "POST", url, {}, json=form | client)
        pair = ":".join(quote(part, "") for part in client.values())  # RFC 6749, section 2.3.1
        basic = {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
        return await self._web.send(_SENDER, "POST", url, basic, data=form)
