"""The one place that makes an HTTP client, so that every outbound request follows the same rules.

A client trusts the system's certificates, keeps no cookies, limits the size of a reply, and never sends a
request for this machine through a proxy.
"""

import logging
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import httpx2
import truststore

from inbounds_common.errors import InboundsError
from inbounds_common.settings import is_loopback

MAX_REPLY = 64_000_000  # bytes, after any decompression
MAX_WAIT = 3600  # seconds that a Retry-After header can ask for
_THIS_MACHINE = [f"all://{host}" for host in ("*localhost", "127.0.0.1", "127.0.0.0/8", "[::1]", "0.0.0.0")]

logging.getLogger("httpx2").setLevel(logging.WARNING)  # at INFO it logs each URL, with any key in it


class ReplyTooLarge(httpx2.TransportError):
    pass


def new_client(
    url: str = "",
    *,
    seconds: float | None,
    max_bytes: int = MAX_REPLY,
    proxy_plain_http: bool = True,
    kind: type[httpx2.AsyncClient] = httpx2.AsyncClient,
    **more: Any,
) -> httpx2.AsyncClient:
    """Make a client for the host of `url`, or for any host. It waits out `seconds` of silence at most."""
    options = client_options(url, seconds, max_bytes, proxy_plain_http) | more
    try:
        return kind(**options)
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        raise InboundsError(  # without the error's text, which may quote the proxy's password
            f"No HTTP client could be made ({type(error).__name__}). Check SSL_CERT_FILE and the proxy"
            " variables, such as HTTPS_PROXY."
        ) from None


def client_options(
    url: str, seconds: float | None, max_bytes: int = MAX_REPLY, proxy_plain_http: bool = True
) -> dict[str, Any]:
    """Return our rules as arguments for a client. Authlib builds its own client from them."""

    async def limit_size(response: Any) -> None:
        read = response.aiter_bytes

        async def read_within_limit(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            size = 0
            async for chunk in read(chunk_size):
                if (size := size + len(chunk)) > max_bytes:
                    raise ReplyTooLarge(f"The reply is larger than {max_bytes:,} bytes.")
                yield chunk

        response.aiter_bytes = read_within_limit  # every read of a body passes through it, decompressed

    return {
        "verify": _system_certificates(),
        "timeout": (seconds and min(seconds, 5), seconds, seconds, seconds),  # the first is for connecting
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # or customers would share them
        "trust_env": not is_loopback(urlsplit(url).hostname),  # so that a broken proxy setting cannot stop it
        "mounts": dict.fromkeys(_THIS_MACHINE if proxy_plain_http else [*_THIS_MACHINE, "http://"]),
        "event_hooks": {"response": [limit_size]},
    }


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply asks us to wait, whether it gives a number or a date."""
    asked = headers.get("retry-after", "").strip()
    with suppress(ValueError, OverflowError):
        is_number = asked.replace(".", "", 1).isdecimal()
        seconds = float(asked) if is_number else parsedate_to_datetime(asked).timestamp() - time.time()
        return min(max(seconds, 0), MAX_WAIT)
    return None


@cache
def _system_certificates() -> ssl.SSLContext:
    """The system's store, which holds a company's own authority. On Linux, `SSL_CERT_FILE` replaces it."""
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
