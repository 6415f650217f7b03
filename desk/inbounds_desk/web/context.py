"""What a page works with: the desk that all requests share, and one request by a person who is signed in."""

import hmac
import re
from collections.abc import Awaitable, Callable
from functools import cached_property
from urllib.parse import urlsplit

from anyio.to_thread import run_sync
from cachetools import TTLCache
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from inbounds_client.state import ledger, trail
from inbounds_client.state.state import TaskRow
from inbounds_client.tasks import waiting
from inbounds_client.tasks.execute import Runtime
from inbounds_client.tasks.seats import SeatInbox
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common.contract.grants import GrantInfo
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import is_loopback
from inbounds_desk.helpdesks.helpdesk import Helpdesk
from inbounds_desk.tickets.incoming import ReadOptions
from inbounds_desk.tickets.workspaces import WorkspaceLookup
from inbounds_desk.web.listing import VIEWS, Place, whole_number, with_query
from inbounds_desk.web.logins import Login, Logins, Provider
from inbounds_desk.web.rendering import render
from inbounds_desk.web.reviews import Review, review_of
from inbounds_desk.web.store import may_see, migrate_desk

OUTAGES = (ServerLost, StoreError)  # any other InboundsError is a refusal, whose message is for the visitor
LARGEST_UPLOAD = 25_000_000
_MOST_PARTS = 5000  # of a form. A page's own limit is lower, so that it can answer with the typed text
_MOST_CACHED = 10_000
_OWN_PAGE = re.compile(r"/(new|report|seat|tasks/T-[0-9]{1,18}(/trace)?)?(\?[\w%+=&.~-]{0,3000})?", re.ASCII)
_NOTICES = ("judged", "said", "added", "dismissed")  # in an address, they tell of the step that led there
_CEILING = "The daily limit on tokens is used up. New tasks wait until the last 24 hours are under it."


class Desk:
    """What all requests share."""

    def __init__(self, runtime: Runtime, listening_url: str, is_demo: bool = False) -> None:
        settings = runtime.settings
        self.runtime, self.db, self.is_demo = runtime, runtime.db, is_demo
        self.url = settings.desk.url or listening_url
        self.is_https = self.url.startswith("https:")
        self._is_local = all(is_loopback(urlsplit(url).netloc) for url in (self.url, listening_url))
        # Browsers share cookies between a host's ports, so two desks on loopback need two names.
        self.cookie_name = "__Host-inbounds" if self.is_https else f"inbounds-{urlsplit(listening_url).port}"
        self.seat_work = SeatInbox(runtime.db)
        self.helpdesk = Helpdesk(settings.helpdesk, runtime) if settings.helpdesk else None
        self.setup = runtime.setup()
        self.lookup = WorkspaceLookup(settings.tickets)
        self.read_options = ReadOptions(workspace_column=settings.tickets.workspace_column)
        self.logins = Logins(runtime.db, runtime.operator)
        self.provider = Provider(settings.desk.oidc, self.url) if settings.desk.oidc else None
        self.failed_sign_ins: TTLCache[str, set[object]] = TTLCache(_MOST_CACHED, 60)  # by address
        self.recorded: TTLCache[tuple[str, str], bool] = TTLCache(_MOST_CACHED, 15 * 60)  # by person and act
        self.seats: TTLCache[str, tuple[GrantInfo, str]] = TTLCache(_MOST_CACHED, 3600)  # by login
        migrate_desk(runtime.db)

    def new_link(self) -> str | None:
        """Return a link that signs in as the desk's own operator, if only this machine can reach the desk."""
        # The demo has no keys, so its link is the only way back in, and lasts.
        return f"{self.url}/sign-in?link={self.logins.new_link(self.is_demo)}" if self._is_local else None


class Visit:
    """One request by a person who is signed in."""

    def __init__(self, desk: Desk, request: Request, login: Login, form: FormData) -> None:
        self.desk, self.request, self.login, self.form = desk, request, login, form
        self.db, self.settings, self.person = desk.db, desk.runtime.settings, login.person
        self.api = login.own_api or desk.runtime.operator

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

    def find(self, tx: Transaction, name: str | None) -> TaskRow | None:
        task = ledger.first(tx, "number = ?", whole_number(name and name.removeprefix("T-")) or 0)
        return task if task and may_see(self.person, task.workspace, task.candidates) else None

    def task(self, tx: Transaction) -> TaskRow:
        """Return the task that the address names. Another's task and a missing one are answered alike."""
        if task := self.find(tx, self.request.path_params["number"]):
            return task
        raise HTTPException(404, "Your workspaces have no such task.")

    def review(self, tx: Transaction) -> Review:
        return review_of(tx, self.task(tx), self.person.name)

    async def record(self, event: str, *about: TaskRow | str | None, **detail: object) -> None:
        """Put what they are about to see or do in the audit log, or raise. It is `about` tasks or workspaces."""
        event, person = f"desk.{event}", self.person.name if self.login.vouched_for else None
        acts = trail.acts_about(event, about, person, **detail)
        # An open page refreshes itself, which is no new read. Anyone can claim that, so a record must be recent.
        key = self.person.name, "".join(act.model_dump_json() for act in acts)
        if not (self.request.method == "GET" and is_background(self.request) and self.desk.recorded.get(key)):
            await self.api.record(*acts)
            self.desk.recorded[key] = True

    def go_to(self, number: int | None, **query: object) -> Response:
        """Redirect to a task or to the queue, keeping the place."""
        return go_to(self.place.address(f"/tasks/T-{number}" if number else "/", **query))

    def stay_at(self, task: TaskRow, **query: object) -> Response:
        """Redirect to the same task, or to one that continues it. Its place in the list stays where it was."""
        asked = int(self.request.path_params["number"])
        return self.go_to(task.number, row=self.place.row or (asked != task.number and asked), **query)

    async def page(self, template: str, status: int = 200, **context: object) -> Response:
        def frame(tx: Transaction) -> dict[str, object]:
            judged = self.find(tx, self.request.query_params.get("judged"))
            is_over = waiting.is_over_ceiling(tx, self.settings.limits, None)
            return {
                "address": page_behind(self.request, **dict.fromkeys(_NOTICES, "")),
                "judged": judged and review_of(tx, judged, self.person.name),
                "stopped": [
                    waiting.why_paused(tx, "tasks"),
                    waiting.why_paused(tx, "notes"),
                    is_over and _CEILING,
                ],
            }

        context |= await self.db.read(frame)
        context |= {"login": self.login, "place": self.place, "is_demo": self.desk.is_demo}
        context |= {"field": self.field, "query": self.request.query_params}
        return await run_sync(lambda: render(template, status, **context))


Page = Callable[[Visit], Awaitable[Response]]
Refused = Callable[[Visit, InboundsError], Awaitable[Response]]


async def signed_in(desk: Desk, page: Page, refused: Refused | None, request: Request) -> Response:
    """Serve a page, after checking the login and that any form came from this person's own page.

    `refused` shows the form again, with the reason for a refusal.
    """
    cookie = request.cookies.get(desk.cookie_name, "")
    if (login := await desk.logins.find(cookie)) is None:
        if is_background(request):
            return Response(status_code=401)
        wanted, has_ended = page_behind(request), cookie.partition(".")[2]
        return go_to(
            with_query("/sign-in", {"next": wanted != "/" and wanted, "said": has_ended and "ended"})
        )
    request.state.login = login
    if request.method != "POST":
        return await page(Visit(desk, request, login, FormData()))
    async with request.form(
        max_files=_MOST_PARTS, max_fields=_MOST_PARTS, max_part_size=LARGEST_UPLOAD
    ) as form:
        visit, name = Visit(desk, request, login, form), login.person.name
        if not hmac.compare_digest(visit.field("csrf").encode(errors="replace"), login.csrf_token.encode()):
            raise HTTPException(
                403, f"That form is from another login, so nothing was stored. You are {name}."
            )
        try:
            return await page(visit)
        except InboundsError as error:
            if refused is None or isinstance(error, OUTAGES):
                raise
            return await refused(visit, error)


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
    return own_page(with_query(path, {**request.query_params, **more}))
