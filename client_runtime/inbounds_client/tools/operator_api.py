"""The client of the operator API."""

from copy import copy
from typing import Any, Self
from urllib.parse import quote

import httpx2
from pydantic import TypeAdapter

from inbounds_common.contract.grants import (
    MAX_ACTS,
    Act,
    GrantInfo,
    GrantRequest,
    OperatorInfo,
    Purged,
    PurgeRequest,
    SeatWork,
)
from inbounds_common.errors import InboundsError
from inbounds_common.http import new_client
from inbounds_common.settings import is_loopback

_JSON = TypeAdapter[Any](Any)


class ServerLost(InboundsError):
    """The server could not be reached, or failed."""


class OperatorRefused(InboundsError):
    """The server answered no: a bad key, a workspace that is not this operator's, or limits past its maxima."""


def _headers(key: str) -> dict[str, str]:
    if not (key.isascii() and key.isprintable() and key.strip()):
        raise OperatorRefused("That is not an operator key. `inbounds key create --operator` makes one.")
    return {"Authorization": f"Bearer {key.strip()}"}


class OperatorApi:
    def __init__(self, url: str, key: str) -> None:
        address = httpx2.URL(url)
        if address.scheme != "https" and not is_loopback(address.host):
            raise InboundsError(f"{url} would carry keys in the clear. Use https, or a loopback address.")
        self.url = url
        self._headers = _headers(key)
        self._http = new_client(url, seconds=10, base_url=f"{url}/operator")

    def with_key(self, key: str) -> Self:
        """Return a client for another operator that shares this one's connections, and needs no closing."""
        other = copy(self)
        other._headers = _headers(key)
        return other

    async def me(self, seat: str | None = None) -> OperatorInfo:
        """Return this operator's rights. With `seat`, `has_seat` is about that person's seat."""
        return OperatorInfo(**await self._ask("GET", "/me", params={"seat": seat} if seat else None))

    async def open_grant(self, request: GrantRequest, task_id: str | None = None) -> GrantInfo:
        """Open a grant. With `task_id`, its clock starts now, and reopening gives it a fresh token."""
        method, path = ("PUT", f"/grants/{task_id}") if task_id else ("POST", "/grants")
        return GrantInfo(**await self._ask(method, path, request))

    async def close_grant(self, grant_id: str) -> GrantInfo:
        return GrantInfo(**await self._ask("DELETE", f"/grants/{quote(grant_id, safe='')}"))

    async def list_grants(self) -> list[GrantInfo]:
        return [GrantInfo(**grant) for grant in await self._ask("GET", "/grants")]

    async def record(self, *acts: Act) -> None:
        """Write acts to the audit log. Call this before showing or doing what they describe."""
        for first in range(0, len(acts), MAX_ACTS):
            await self._ask("POST", "/acts", acts[first : first + MAX_ACTS])

    async def seat_work(self, after: float) -> list[SeatWork]:
        """Return a page of grants by `updated_at`. Commits can be late, so overlap the next request."""
        return [SeatWork(**work) for work in await self._ask("GET", f"/seat-work?after={after:f}")]

    async def left_at(self, person: str) -> float | None:
        """Return when `key revoke --person` last named a person. Their logins from before then have ended."""
        left: float | None = (await self._ask("GET", "/leavers", params={"name": person}))["left_at"]
        return left

    async def purge(self, request: PurgeRequest) -> Purged:
        """Purge the server. This waits for up to an hour, since the server rewrites its stores."""
        return Purged(**await self._ask("POST", "/purges", request.model_dump(), timeout=3600))

    async def _ask(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        body = _JSON.dump_python(body, mode="json", exclude_defaults=True)
        try:
            response = await self._http.request(method, path, json=body, headers=self._headers, **options)
        except httpx2.HTTPError as error:
            raise ServerLost(f"Cannot reach the server at {self.url} ({type(error).__name__}).") from None
        if "json" in response.headers.get("content-type", ""):
            if response.is_success:
                return response.json()
            if response.is_client_error and response.status_code != 429:
                raise OperatorRefused(str(response.json().get("error")))
        raise ServerLost(f"The server at {self.url} answered HTTP {response.status_code}.")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._http.aclose()
