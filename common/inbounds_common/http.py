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

import httpx2
import truststore

from inbounds_common.addresses import is_loopback
from inbounds_common.errors import InboundsError

MAX_REPLY = 64_000_000  # bytes, after any decompression
MAX_WAIT = 3600  # seconds that a Retry-After header can ask for
_THIS_MACHINE = ("all://*localhost", "all://127.0.0.0/8", "all://[::1]", "all://0.0.0.0")

logging.getLogger("httpx2").setLevel(logging.WARNING)  # at INFO it logs each URL, with any key in it


class ReplyTooLarge(httpx2.TransportError):
    pass


def new_client(
    url: str = "",
    *,
    seconds: float | None,
    max_bytes: int = MAX_REPLY,
    proxy_plain_http: bool = True,
    make: type[httpx2.AsyncClient] = httpx2.AsyncClient,
    **more: Any,
) -> httpx2.AsyncClient:
    """A client for the host of `url`, or for any host. `seconds` is the longest silence that it waits out.

    `make` is a library's own subclass of the client, and `more` goes to its constructor."""
    try:
        return make(**client_options(url, seconds, max_bytes, proxy_plain_http), **more)
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:  # its text may quote a password
        raise InboundsError(
            f"No HTTP client could be made ({type(error).__name__}). Check the address, SSL_CERT_FILE and the"
            " proxy variables, such as HTTPS_PROXY."
        ) from None


def client_options(
    url: str, seconds: float | None, max_bytes: int = MAX_REPLY, proxy_plain_http: bool = True
) -> dict[str, Any]:
    """The arguments of `new_client`'s client, for a library that constructs its own."""

    async def limit_size(response: httpx2.Response) -> None:
        read = response.aiter_bytes

        async def read_within_limit(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            size = 0
            async for chunk in read(chunk_size):
                if (size := size + len(chunk)) > max_bytes:
                    raise ReplyTooLarge(f"The reply is larger than {max_bytes:,} bytes.")
                yield chunk

        # Every way to read a body passes through this method, which sees it decompressed.
        response.aiter_bytes = read_within_limit  # type: ignore[method-assign, assignment]

    return {
        "verify": _system_certificates(),
        "timeout": httpx2.Timeout(seconds, connect=seconds and min(seconds, 5)),
        "cookies": CookieJar(
            DefaultCookiePolicy(allowed_domains=[])
        ),  # one customer's would go with the next
        "trust_env": not is_loopback(httpx2.URL(url).host),  # so that a broken proxy setting cannot stop it
        "mounts": dict.fromkeys(_THIS_MACHINE if proxy_plain_http else (*_THIS_MACHINE, "http://")),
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
