"""Send an HTTP request to an outside system, with no retry, redirect or cookie, and a size limit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio

from inbounds_common.addresses import is_loopback
from inbounds_common.contract.tools import Code
from inbounds_common.errors import InboundsError
from inbounds_common.text import decode, exact_json
from inbounds_common.upstream.faults import SourceError

if TYPE_CHECKING:
    import httpx

_HEADERS = {"User-Agent": "inbounds", "Accept": "application/json", "Accept-Encoding": "identity"}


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
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._clients: dict[bool, httpx.AsyncClient] = {}  # one for this machine, and one for the rest

    async def send(self, sender: str, method: str, url: str, headers: dict[str, str], **body: Any) -> Reply:
        """Send one request. It has no timeout of its own, so call it inside `within`."""
        import httpx  # late, so that a server starts without it

        from inbounds_common.http import ReplyTooLarge, new_client

        try:
            if (local := is_loopback(httpx.URL(url).host)) not in self._clients:
                self._clients[local] = new_client(url, seconds=None, max_bytes=self._max_bytes)
            client = self._clients[local]
            request = client.build_request(method, url, headers=_HEADERS, **body)
            request.headers.update(headers)
            if (request.url.port or 0) > 65535:  # the client lets this through to the socket
                raise httpx.InvalidURL("port")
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
        except httpx.ConnectError as error:
            remedy = "Check its URL and the network, and that this system trusts its certificate authority."
            raise SourceError(f"{sender} cannot be reached ({error}).", remedy) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:  # may quote a secret
            remedy = "Check its URL and headers, and that it is up."
            raise SourceError(f"{sender} could not be read ({type(error).__name__}).", remedy) from None

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()
