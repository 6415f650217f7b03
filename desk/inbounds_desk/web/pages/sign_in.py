"""The pages for signing in and out."""

import logging
from collections.abc import Awaitable, Callable

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from inbounds_common.errors import InboundsError
from inbounds_desk.web.context import OUTAGES, Desk, Visit, go_to, own_page, text_of
from inbounds_desk.web.logins import browser_of
from inbounds_desk.web.rendering import render

log = logging.getLogger(__name__)

MOST_FAILURES = 10  # in a minute, from one address
COOKIE_SECONDS = 30 * 86400  # it outlives its login, so that the desk can say that the login has ended
PENDING_SECONDS = 15 * 60
_ENDED = "Your login has ended. Sign in to go on where you were. This tab keeps what you typed."


async def page(desk: Desk, request: Request) -> Response:
    """Show the form. Only sending it uses up a link, since chat programs open links to preview them."""
    query = request.query_params
    return _form(desk, 200, query.get("next", ""), _ENDED if query.get("said") else "", query.get("link", ""))


async def sign_in(desk: Desk, request: Request) -> Response:
    async with request.form(max_files=0, max_fields=5) as form:
        link, key, wanted = (text_of(form, name) for name in ("link", "key", "next"))

    async def credential() -> str:
        return desk.logins.with_link(link) if link else await desk.logins.with_key(key)

    response, cookie = (
        await _attempt(desk, request, credential, wanted),
        request.cookies.get(desk.cookie_name, ""),
    )
    is_second_visit = link and response.status_code == 401 and await desk.logins.find(cookie)
    return go_to("/") if is_second_visit else response


async def to_provider(desk: Desk, request: Request) -> Response:
    wanted = own_page(request.query_params.get("next", ""))
    if desk.provider is None:
        raise HTTPException(404, "This desk has no provider to sign in with. Set [desk.oidc].")
    try:
        address, state, proof = await desk.provider.begin()
    except InboundsError as error:
        return _form(desk, 502, wanted, str(error))
    # Only the browser that began can finish. Each of its tabs has a cookie of its own.
    return _with_cookie(go_to(address), desk, f"{proof}|{wanted}", PENDING_SECONDS, f"-{state}")


async def from_provider(desk: Desk, request: Request) -> Response:
    provider, query = desk.provider, request.query_params
    suffix = f"-{query.get('state', '')}"
    proof, _, wanted = request.cookies.get(desk.cookie_name + suffix, "").partition("|")
    if not (provider and proof):
        return _form(desk, 401, "", "That sign-in is too old, or was begun in another browser. Try again.")

    async def credential() -> str:
        if "code" not in query:
            raise InboundsError(f"The firm's provider refused the sign-in ({query.get('error', '')[:50]}).")
        return await desk.logins.with_provider(await provider.finish(proof, query["code"]))

    return _with_cookie(await _attempt(desk, request, credential, wanted), desk, "", 0, suffix)


async def sign_out(visit: Visit) -> Response:
    cookie = visit.request.cookies[visit.desk.cookie_name]
    await visit.desk.logins.end(cookie)
    return _with_cookie(go_to("/sign-in"), visit.desk, f"{browser_of(cookie)}." if "." in cookie else "")


async def _attempt(
    desk: Desk, request: Request, credential: Callable[[], Awaitable[str]], wanted: str
) -> Response:
    # Behind a proxy, the caller's address is the last forwarded one, which the proxy wrote.
    forwarded = ",".join(request.headers.getlist("x-forwarded-for")) if desk.is_https else ""
    address = forwarded.rpartition(",")[2].strip()[:50] or (request.client.host if request.client else "")
    failures = desk.failed_sign_ins.setdefault(address, set())
    if len(failures) >= MOST_FAILURES:
        response = _form(desk, 429, wanted, "Too many sign-ins have failed from here. Wait a minute.")
        response.headers["Retry-After"] = "60"
        return response
    # It counts while under way, so that many at once get no further than one after another.
    failures.add(attempt := object())
    try:
        proof = await credential()
    except OUTAGES:
        failures.remove(attempt)
        raise
    except InboundsError as error:
        log.warning("A sign-in failed: event=desk.login.fail address=%r", address)
        return _form(desk, 401, wanted, str(error))
    failures.remove(attempt)
    cookie = await desk.logins.begin(proof, request.cookies.get(desk.cookie_name, ""))
    if login := await desk.logins.find(cookie):
        await Visit(desk, request, login, FormData()).record("sign_in", *login.person.workspaces)
    return _with_cookie(go_to(own_page(wanted)), desk, cookie)


def _with_cookie(
    response: Response, desk: Desk, value: str, seconds: int = COOKIE_SECONDS, suffix: str = ""
) -> Response:
    # Lax, so that a link to a task works from the help desk. No GET changes a task.
    name = desk.cookie_name + suffix
    response.set_cookie(name, value, seconds, secure=desk.is_https, httponly=True, samesite="lax")
    return response


def _form(desk: Desk, status: int, wanted: str, problem: str, link: str = "") -> Response:
    ways = {"link": link, "has_provider": desk.provider is not None, "is_demo": desk.is_demo}
    return render("sign_in.html", status, next=own_page(wanted), problem=problem, **ways)
