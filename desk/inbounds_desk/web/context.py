"""What a page works with: the desk that all requests share, and one request by a person who is signed in."""

import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from urllib.parse import urlencode, urlsplit

from anyio.to_thread import run_sync
from cachetools import TTLCache
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from inbounds_client.state import trail
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import waiting
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tasks.seats import SeatInbox
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.contract.grants import GrantInfo, OperatorInfo
from inbounds_common.database import Transaction
from inbounds_common.settings import is_loopback
from inbounds_desk.helpdesks.helpdesk import Helpdesk
from inbounds_desk.tickets.incoming import ReadOptions
from inbounds_desk.tickets.workspaces import WorkspaceLookup
from inbounds_desk.web.listing import VIEWS, Place, whole_number
from inbounds_desk.web.logins import Login, Logins
from inbounds_desk.web.rendering import render
from inbounds_desk.web.reviews import Review, Verdict, review_of
from inbounds_desk.web.store import may_see, migrate_desk, task_where

_MOST_PARTS = 5000  # of a form. A page's own limit is lower, so that it can answer with the typed text
LARGEST_UPLOAD = 25_000_000
_MOST_CACHED = 10_000
_OWN_PAGE = re.compile(r"/(new|report|seat|tasks/T-[0-9]{1,18}(/trace)?)?(\?[\w%+=&.~-]{0,3000})?", re.ASCII)
_NOTICES = ("judged", "said", "added", "dismissed")
_SAID = {
    "saved": "Your edit is saved. Only you see it, until you give a verdict.",
    "used": "That text is now your edit",
    "discarded": "Edit discarded",
    "undone": "Undone",
    "known": "Nothing was added: this ticket is already here as {task}.",
}


class Desk:
    """What all requests share."""

    def __init__(self, runtime: Runtime, listening_url: str, is_demo: bool = False) -> None:
        settings = runtime.settings
        self.runtime = runtime
        self.db = runtime.db
        self.is_demo = is_demo
        self._listening_url = listening_url
        self.url = settings.desk.url or listening_url
        self.is_https = self.url.startswith("https:")
        # Browsers share cookies between a host's ports, so two desks on loopback need two names.
        self.cookie_name = (
            "__Host-inbounds" if self.is_https else f"inbounds-{listening_url.rpartition(':')[2]}"
        )
        self.seat_work = SeatInbox(runtime.db)
        self.helpdesk = Helpdesk(settings.helpdesk, runtime) if settings.helpdesk else None
        self.setup = runtime.setup()
        self.lookup = WorkspaceLookup(settings.tickets)
        self.read_options = ReadOptions(workspace_column=settings.tickets.workspace_column)
        self.logins = Logins(runtime.db, runtime.operator)
        self.provider = None
        if settings.desk.oidc:
            from inbounds_desk.web.oidc import Provider  # Authlib is slow to import

            self.provider = Provider(settings.desk.oidc, f"{self.url}/sign-in/callback")
        self.failed_sign_ins: TTLCache[str, set[object]] = TTLCache(_MOST_CACHED, 60)  # by address
        self.recorded: TTLCache[tuple[str, str], bool] = TTLCache(_MOST_CACHED, 15 * 60)  # by person and act
        self.seats: TTLCache[str, tuple[GrantInfo, str]] = TTLCache(_MOST_CACHED, 3600)  # by login
        migrate_desk(runtime.db)

    def why_stopped(self, tx: Transaction) -> list[str | None]:
        """What holds up everybody's work, for the top of each page."""
        is_over = waiting.is_over_ceiling(tx, self.runtime.settings.limits, None)
        ceiling = "The daily limit on tokens is used up. New tasks wait until the last 24 hours are under it."
        return [
            waiting.why_paused(tx, "tasks"),
            waiting.why_paused(tx, "notes"),
            ceiling if is_over else None,
        ]

    def new_link(self) -> str | None:
        """Return a link that signs in as the desk's own operator, if only this machine can reach the desk."""
        if not all(is_loopback(urlsplit(url).netloc) for url in (self.url, self._listening_url)):
            return None
        # The demo has no keys, so its link is the only way back in, and lasts.
        return f"{self.url}/sign-in?link={self.logins.new_link(lasting=self.is_demo)}"


@dataclass(frozen=True)
class Visit:
    """One request by a person who is signed in."""

    desk: Desk
    request: Request
    login: Login
    form: FormData

    @property
    def person(self) -> OperatorInfo:
        return self.login.person

    @property
    def api(self) -> OperatorApi:
        return self.login.own_api or self.desk.runtime.operator

    @cached_property
    def place(self) -> Place:
        place = Place.of(self.request.query_params)
        if place.view not in VIEWS:
            raise HTTPException(404, f"The queue has no such view. It has: {', '.join(VIEWS)}.")
        return place

    def field(self, name: str) -> str:
        return text_of(self.form, name)

    def fields(self, name: str) -> list[str]:
        return [value for value in self.form.getlist(name) if isinstance(value, str)]

    def review(self, tx: Transaction) -> Review:
        return review_of(tx, self.task(tx), self.person.name)

    def task(self, tx: Transaction) -> TaskRow:
        """Return the task that the address names. Another's task and a missing one are answered alike."""
        if task := self.find(tx, self.request.path_params["number"]):
            return task
        raise HTTPException(404, "Your workspaces have no such task.")

    def find(self, tx: Transaction, name: str | None) -> TaskRow | None:
        task = task_where(tx, "number", whole_number(name and name.removeprefix("T-")) or 0)
        return task if task and may_see(self.person, task.workspace, task.candidates) else None

    async def record(self, event: str, *about: TaskRow | str | None, **detail: object) -> None:
        """Put what they are about to see or do in the audit log, or raise. It is `about` tasks or workspaces."""
        event, person = f"desk.{event}", self.person.name if self.login.vouched_for else None
        acts = trail.acts_about(event, about, person, **detail)
        # An open page refreshes itself, which is no new read. Anyone can claim that, so a record must be recent.
        key = self.person.name, "".join(act.model_dump_json() for act in acts)
        if not (self.request.method == "GET" and is_background(self.request) and self.desk.recorded.get(key)):
            await self.api.record(*acts)
            self.desk.recorded[key] = True

    def go_to(self, task: TaskRow | None, **query: object) -> Response:
        """Redirect to a task or to the queue, keeping the place."""
        return go_to(self.place.address(f"/tasks/{task.name}" if task else "/", **query))

    def stay_at(self, task: TaskRow, **query: object) -> Response:
        """Redirect to the same task, or to one that continues it. Its place in the list stays where it was."""
        asked = int(self.request.path_params["number"])
        return self.go_to(task, row=self.place.row or (asked if asked != task.number else None), **query)

    async def page(self, template: str, status: int = 200, **context: object) -> Response:
        stopped = await self.desk.db.read(self.desk.why_stopped)
        shared = {"login": self.login, "place": self.place, "is_demo": self.desk.is_demo, "stopped": stopped}
        address = page_behind(self.request, **dict.fromkeys(_NOTICES, ""))
        return await run_sync(lambda: render(template, status, address=address, **shared, **context))


def text_of(form: FormData, name: str) -> str:
    value = form.get(name)
    return value if isinstance(value, str) else ""


def go_to(address: str) -> Response:
    return RedirectResponse(address, 303)


def own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else "/"


def is_background(request: Request) -> bool:
    """Whether the page's script sent it, and will itself deal with a login that has ended."""
    return "x-background" in request.headers


def page_behind(request: Request, **more: str) -> str:
    """The address of the page that a request is for, or that its form is on."""
    path = request.url.path if request.method != "POST" else "/".join(request.url.path.split("/")[:3])
    query = urlencode({name: value for name, value in {**request.query_params, **more}.items() if value})
    return own_page(f"{path}?{query}" if query else path)


def signed_in(page: Callable[[Visit], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
    """Give a page its `Visit`, after checking the login and that any form came from this person's own page."""

    @wraps(page)
    async def endpoint(request: Request) -> Response:
        desk: Desk = request.app.state.desk
        cookie = request.cookies.get(desk.cookie_name, "")
        if (login := await desk.logins.find(cookie)) is None:
            return _to_sign_in(request, cookie)
        request.state.login = login
        if request.method != "POST":
            return await page(Visit(desk, request, login, FormData()))
        async with request.form(
            max_files=_MOST_PARTS, max_fields=_MOST_PARTS, max_part_size=LARGEST_UPLOAD
        ) as form:
            if not hmac.compare_digest(
                text_of(form, "csrf").encode(errors="replace"), login.csrf_token.encode()
            ):
                raise HTTPException(
                    403,
                    f"That form is from another login, so nothing was stored. You are {login.person.name}.",
                )
            return await page(Visit(desk, request, login, form))

    return endpoint


def _to_sign_in(request: Request, cookie: str) -> Response:
    if is_background(request):
        return Response(status_code=401)
    query = {"next": page_behind(request), "said": "ended" if cookie.partition(".")[2] else ""}
    given = urlencode({name: value for name, value in query.items() if value not in ("", "/")})
    return go_to(f"/sign-in?{given}" if given else "/sign-in")


@dataclass(frozen=True)
class Notice:
    kind: str
    text: str
    task: TaskRow | None = None
    verdict: Verdict | None = None


def notice_of(tx: Transaction, visit: Visit, task: TaskRow | None = None) -> Notice | None:
    """Return the notice about the step that led here. A link can pick its words, but not write any."""
    query = visit.request.query_params
    if (judged := visit.find(tx, query.get("judged"))) and (
        verdict := review_of(tx, judged, visit.person.name).standing
    ):
        return Notice("judged", verdict.verdict, judged, verdict)
    for kind in ("added", "dismissed"):
        if count := whole_number(query.get(kind)):
            return Notice(kind, f"{count} {'ticket' if count == 1 else 'tickets'} {kind}")
    if task and (kind := query.get("said", "")) in _SAID:
        return Notice(kind, _SAID[kind].format(task=task.name), task)
    return None
