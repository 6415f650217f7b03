"""What holds for every request and every response, whatever the page."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inbounds_common.addresses import is_loopback

LARGEST_UPLOAD = 25_000_000
LARGEST_BODY = 2_000_000
_FOR_MONITORS = ("/health", "/metrics")  # which call an inner address, and get no ticket

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, the desk's own forms would have no Origin
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guards:
    def __init__(self, app: ASGIApp, public_url: str | None) -> None:
        self._app = app
        self._public_url = public_url
        self._public_host = public_url and urlsplit(public_url).netloc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit, received = LARGEST_UPLOAD if scope["path"] == "/new" else LARGEST_BODY, 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(
                    413, f"That is over {limit // 10**6} MB. `inbounds run` reads larger files."
                )
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if scope["path"] in _FOR_MONITORS:
            return None
        if host != self._public_host and not is_loopback(host):  # a page elsewhere can point its name here
            return PlainTextResponse("The desk does not answer to this name. Set [desk] url to it.", 421)
        own_origins = (None, self._public_url, f"http://{host}" if is_loopback(host) else None)
        if scope["method"] not in ("GET", "HEAD") and headers.get("origin") not in own_origins:
            return PlainTextResponse("The desk takes forms only from its own pages.", 403)
        return None
