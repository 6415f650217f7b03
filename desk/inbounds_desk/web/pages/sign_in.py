"""The pages for signing in and out."""

import logging
from collections.abc import Awaitable, Callable

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.errors import InboundsError, StoreError
from inbounds_desk.web.context import Desk, Visit, go_to, own_page, signed_in, text_of
from inbounds_desk.web.logins import browser_of
from inbounds_desk.web.rendering import render

log = logging.getLogger(__name__)

MOST_FAILURES = 10  # in a minute, from one address
COOKIE_SECONDS = 30 * 86400  # it outlives its login, so that the desk can say that the login has ended
PENDING_SECONDS = 15 * 60
_ENDED = "Your login has ended. Sign in to go on where you were. This tab keeps what you typed."


async def sign_in_page(request: Request) -> Response:
    """Show the form. Only sending it uses up a link, since chat programs open links to preview them."""
    query = request.query_params
    return _form(
        request, 200, query.get("next", ""), _ENDED if query.get("said") else None, query.get("link", "")
    )


async def sign_in(request: Request) -> Response:
    desk: Desk = request.app.state.desk
    async with request.form(max_files=0, max_fields=5) as form:
        link, key, wanted = (text_of(form, name) for name in ("link", "key", "next"))

    async def credential() -> str:
        return desk.logins.with_link(link) if link else await desk.logins.with_key(key)

    response = await _attempt(request, credential, wanted)
    if (
        link
        and response.status_code == 401
        and await desk.logins.find(request.cookies.get(desk.cookie_name, ""))
    ):
        return go_to("/")  # they opened their link a second time
    return response


async def to_provider(request: Request) -> Response:
    desk: Desk = request.app.state.desk
    wanted = own_page(request.query_params.get("next", ""))
    if desk.provider is None:
        raise HTTPException(404, "This desk has no provider to sign in with. Set [desk.oidc].")
    try:
        address, state, proof = await desk.provider.begin()
    except InboundsError as error:
        return _form(request, 502, wanted, str(error))
    response = go_to(address)
    # Only the browser that began can finish. Each of its tabs has a cookie of its own.
    _set_cookie(response, desk, f"-{state}", f"{proof}|{wanted}", PENDING_SECONDS)
    return response


async def from_provider(request: Request) -> Response:
    desk: Desk = request.app.state.desk
    provider, query = desk.provider, request.query_params
    suffix = f"-{query.get('state', '')}"
    proof, _, wanted = request.cookies.get(desk.cookie_name + suffix, "").partition("|")
    if not (provider and proof):
        return _form(request, 401, "", "That sign-in is too old, or was begun in another browser. Try again.")

    async def credential() -> str:
        if "code" not in query:
            raise InboundsError(f"The firm's provider refused the sign-in ({query.get('error', '')[:50]}).")
        return await desk.logins.with_provider(await provider.finish(proof, query["code"]))

    response = await _attempt(request, credential, wanted)
    _set_cookie(response, desk, suffix, "", 0)
    return response


@signed_in
async def sign_out(visit: Visit) -> Response:
    desk, response = visit.desk, go_to("/sign-in")
    cookie = visit.request.cookies[desk.cookie_name]
    await desk.logins.end(cookie)
    _set_cookie(response, desk, "", f"{browser_of(cookie)}." if "." in cookie else "", COOKIE_SECONDS)
    return response


async def _attempt(request: Request, credential: Callable[[], Awaitable[str]], wanted: str) -> Response:
    desk: Desk = request.app.state.desk
    address = _address(request, desk)
    failures = desk.failed_sign_ins.setdefault(address, set())
    if len(failures) >= MOST_FAILURES:
        response = _form(request, 429, wanted, "Too many sign-ins have failed from here. Wait a minute.")
        response.headers["Retry-After"] = "60"
        return response
    # It counts while under way, so that many at once get no further than one after another.
    failures.add(attempt := object())
    try:
        proof = await credential()
    except (ServerLost, StoreError):
        failures.remove(attempt)
        raise
    except InboundsError as error:
        log.warning("A sign-in failed: event=desk.login.fail address=%r", address)
        return _form(request, 401, wanted, str(error))
    failures.remove(attempt)
    response = go_to(own_page(wanted))
    cookie = await desk.logins.begin(proof, request.cookies.get(desk.cookie_name, ""))
    if login := await desk.logins.find(cookie):
        await Visit(desk, request, login, FormData()).record("sign_in", *login.person.workspaces)
    _set_cookie(response, desk, "", cookie, COOKIE_SECONDS)
    return response


def _address(request: Request, desk: Desk) -> str:
    """Return the caller's address. Behind a proxy, that is the last forwarded one, which the proxy wrote."""
    forwarded = ",".join(request.headers.getlist("x-forwarded-for")) if desk.is_https else ""
    return forwarded.rpartition(",")[2].strip()[:50] or (request.client.host if request.client else "")


def _set_cookie(response: Response, desk: Desk, suffix: str, value: str, seconds: int) -> None:
    # Lax, so that a link to a task works from the help desk. No GET changes a task.
    name = desk.cookie_name + suffix
    response.set_cookie(name, value, seconds, secure=desk.is_https, httponly=True, samesite="lax")


def _form(request: Request, status: int, wanted: str, problem: str | None, link: str = "") -> Response:
    desk: Desk = request.app.state.desk
    return render(
        "sign_in.html",
        status,
        link=link,
        next=own_page(wanted),
        problem=problem,
        has_provider=desk.provider is not None,
        is_demo=desk.is_demo,
    )
