"""A real desk, with its server and its worker, on loopback in this process."""

import base64
import hmac
import json
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import anyio
import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from selectolax.lexbor import LexborHTMLParser

from inbounds.api import ScriptedModel, Ticket, call, open_runtime
from inbounds_client.state import ledger
from inbounds_common.serving import listen
from inbounds_common.times import to_iso
from inbounds_desk.web.app import serve_desk
from inbounds_desk.web.context import Desk
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from tests.support.browser import new_page
from tests.support.firm import Firm
from tests.support.processes import wait_for

SECRET = "a-signing-secret"
ORGANIZATIONS = '[tickets.organizations]\n"1" = "acme"\n"2" = "globex"\n"3" = ["acme", "globex"]\n'
CONFIG = f'[helpdesk]\nkind = "zendesk"\nburst_seconds = 0\nsecret = "{SECRET}"\n{ORGANIZATIONS}'

CLAIMS = [
    {"text": "Job J-1 failed.", "evidence": "E1", "quote": "status: failed"},
    {"text": "Exporting needs the editor role.", "evidence": "E2", "quote": "needs the EDITOR role"},
]
REPLY = "Hello,\n\nJob J-1 failed. Exporting needs the editor role.\n\nSupport"


def drafting(**more):
    return ScriptedModel(
        [
            [call("read_job_status", job_id="J-1"), call("search_docs", query="EXPORT_ROLE_REQUIRED")],
            call("submit_draft", **{"opening": "Hello,", "claims": CLAIMS, "closing": "Support", **more}),
        ]
    )


class Person(httpx.Client):
    """A browser with no JavaScript."""

    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, trust_env=False, verify=False, timeout=60)

    def sign_in(self, **credential):
        response = self.post("/sign-in", data=credential)
        field = html(response).css_first("[name=csrf]")
        self.csrf = field and field.attributes["value"]
        return response

    def submit(self, path, files=None, **fields):
        return self.post(path, data={"csrf": self.csrf, **fields}, files=files)

    def judge(self, task, verdict="accepted", **fields):
        return self.submit(f"/tasks/{task}/review", verdict=verdict, **{"reply": REPLY, "seen": 0, **fields})

    def verdicts(self, task):
        lines = map(json.loads, self.get("/verdicts.jsonl").text.splitlines())
        return [line for line in lines if line["task_id"] == task]


def html(response):
    return LexborHTMLParser(response.text)


def texts(response, selector):
    return [" ".join(node.text().split()) for node in html(response).css(selector)]


def press_and_leave(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def click_and_leave(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).last.click()


def sign_in(page, key):
    page.get_by_label("Operator key").fill(key)
    press_and_leave(page, "Enter")


def copied(page):
    page.evaluate("document.querySelector('#toast b')?.remove()")
    page.keyboard.press("c")
    page.get_by_text("Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


def write(page, text):
    page.keyboard.press("e")
    page.fill("#reply", text)
    page.keyboard.press("Escape")
    page.get_by_text("Saved", exact=True).wait_for()


def return_to(page):
    """As from another tab, which refreshes the page without the wait for its timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def read_it(page):
    """After a verdict, the next task takes none until it has been on the screen for a moment."""
    page.wait_for_timeout(750)


def task_of(page):
    return urlsplit(page.url).path.rpartition("/")[2]


def signed(body, secret=SECRET, age=0):
    """As Zendesk documents it: base64(HMAC-SHA256(timestamp + body)), with a time in whole seconds."""
    timestamp = to_iso(time.time() - age)[:19] + "Z"
    signature = base64.b64encode(hmac.digest(secret.encode(), timestamp.encode() + body, "sha256"))
    return {"X-Zendesk-Webhook-Signature": signature, "X-Zendesk-Webhook-Signature-Timestamp": timestamp}


@dataclass
class RunningDesk:
    firm: Firm
    desk: Desk
    url: str
    portal: BlockingPortal

    def key(self, name, *workspaces):
        return self.firm.key("operator", *workspaces, name=name)[1]

    def revoke(self, key_id):
        with open_store(self.firm.config.storage) as db, db.writing() as tx:
            keys.revoke(tx, Actor("test", "local"), key_id)

    @contextmanager
    def person(self, name, *workspaces):
        with Person(self.url) as person:
            person.sign_in(key=self.key(name, *workspaces))
            yield person

    @contextmanager
    def page(self, browser, name, *workspaces):
        with new_page(browser, base_url=self.url) as page:
            page.request.post("/sign-in", form={"key": self.key(name, *workspaces)}, max_redirects=0)
            yield page

    def acts(self, actor):
        """The desk's rows in the audit log, for one person."""
        sql = "select * from audit where who = ? and event like ? order by seq"
        return self.firm.rows(sql, actor, "desk.%")

    def run(self, ticket="J-1 failed.", workspace="acme", model=None, **options):
        """Returns the finished task's name. Each plain text comes from a sender of its own, so is a new ticket."""
        if isinstance(ticket, str):
            ticket = Ticket(body=ticket, sender_address=f"customer{self.count()}@example.com")
        run = partial(
            self.desk.runtime.run, ticket, workspace=workspace, model=model or drafting(), **options
        )
        return self.portal.call(run).task_id

    def hold(self, body, candidates):
        with self.desk.db.writing() as tx:
            return ledger.add(tx, Ticket(body=body), None, self.desk.setup, "unassigned", candidates).name

    def task(self, name):
        with self.desk.db.reading() as tx:
            return ledger.find(tx, name)

    def finished(self, name):
        wait_for(lambda: self.task(name).status == "done")
        return self.portal.call(self.desk.runtime.packet, name)

    def count(self, table="tasks"):
        with self.desk.db.reading() as tx:
            return tx.one(f"select count(*) as found from {table}")["found"]


@contextmanager
def running_desk(firm, port=0):
    @asynccontextmanager
    async def serving():
        async with open_runtime(firm.config) as runtime, anyio.create_task_group() as group:
            desk, stop = Desk(runtime, url), anyio.Event()
            group.start_soon(serve_desk, desk, listener, stop)
            try:
                yield desk
            finally:
                stop.set()

    with listen("127.0.0.1", port) as listener, start_blocking_portal() as portal:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with portal.wrap_async_context_manager(serving()) as desk:
            yield RunningDesk(firm, desk, url, portal)
