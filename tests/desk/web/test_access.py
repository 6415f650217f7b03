import mimetypes
import time
from urllib.parse import urlsplit

import pytest
from pydantic import ValidationError

from inbounds.api import Attachment, Ticket
from inbounds_client.settings.desk import DeskSettings
from inbounds_client.tools.operator_api import OperatorApi, ServerLost
from inbounds_desk.web import logins
from inbounds_desk.web.app import FORMS, OPEN_TO_ALL, PAGES
from tests.desk.web.support import Person, html, running_desk, texts
from tests.support.firm import make_firm

GUARDED = [*(("GET", path.replace(":path", "")) for path in PAGES), *(("POST", path) for path in FORMS)]


def address(path, task):
    return path.format(number=task.removeprefix("T-"), name="log.txt")


def link_token(desk):
    return desk.desk.new_link().partition("link=")[2]


@pytest.fixture(scope="module")
def foreign(desk):
    ticket = Ticket(body="The zeppelin fell.", attachments=[Attachment(name="log.txt", content=b"zeppelin")])
    return desk.run(ticket, "globex", "playbook")


@pytest.mark.guarantee("G1")
def test_every_page_needs_a_login(foreign, stranger, root):
    assert all(path.startswith(("/sign-in", "/health")) for _, path in OPEN_TO_ALL)
    for method, path in GUARDED:
        response = stranger.request(method, address(path, foreign))
        assert response.url.path == "/sign-in", path
        assert "zeppelin" not in response.text
    assert "zeppelin" in root.get(f"/tasks/{foreign}").text


@pytest.mark.guarantee("G2")
def test_another_workspaces_task_is_answered_like_a_missing_one(foreign, ann, root):
    fields = {"csrf": ann.csrf, "verdict": "rejected", "reason": "No.", "workspace": "acme"}
    for method, path in GUARDED:
        if "{number}" in path:
            theirs, missing = (ann.request(method, address(path, t), data=fields) for t in (foreign, "T-999"))
            assert (theirs.status_code, theirs.text) == (404, missing.text), path
    assert root.get(f"/tasks/{foreign}/attachments/log.txt").text == "zeppelin"
    assert root.verdicts(foreign) == []


@pytest.mark.guarantee("G2")
def test_the_queue_the_export_and_the_notice_leave_out_other_workspaces(desk, ann, root):
    task = desk.run("The blimp fell.", "globex", "playbook")
    root.judge(task, "rejected", reason="blimp")
    for path in (
        "/?view=all",
        "/?q=blimp",
        f"/?q={task}",
        "/?view=all&workspace=globex",
        f"/?judged={task[2:]}",
    ):
        assert f"/tasks/{task}" in root.get(path).text
        assert f"/tasks/{task}" not in ann.get(path).text
    assert root.verdicts(task)
    assert not ann.verdicts(task)


@pytest.mark.parametrize(
    ("candidates", "status"), [([], 404), (["acme", "globex"], 404), (["globex"], 404), (["acme"], 200)]
)
def test_a_ticket_with_no_workspace_is_for_those_who_have_all_that_it_could_be(
    desk, ann, root, candidates, status
):
    task = desk.hold(f"Whose, of {candidates}?", candidates)
    assert ann.get(f"/tasks/{task}").status_code == status
    assert (task in texts(ann.get("/?view=unassigned"), ".row .name")) == (status == 200)
    assert task in texts(root.get("/?view=unassigned"), ".row .name")


@pytest.mark.guarantee("G1")
def test_revoking_a_key_ends_its_login_at_the_next_request(desk, stranger):
    key_id, key = desk.firm.key("operator", "acme", name="leaver")
    assert texts(stranger.sign_in(key=f" {key}\r\n"), ".who") == ["leaver"]
    desk.revoke(key_id)
    assert stranger.get("/").url.path == "/sign-in"
    assert stranger.sign_in(key=key).status_code == 401


def test_only_an_operators_key_signs_in(desk, stranger):
    unknown = "That key is unknown, expired, revoked, or not an operator's key."
    refusals = {
        **dict.fromkeys(("", "inb_operator_wrong", "ключ", "a\nb", "k" * 100_000), unknown),
        desk.firm.key("workspace", "acme")[1]: "That is a workspace key",
        desk.firm.key("seat", name="ann")[1]: "That is a seat key",
    }
    for key, message in refusals.items():
        response = stranger.sign_in(key=key)
        assert response.status_code == 401
        assert texts(response, "[role=alert]")[0].startswith(message)


def test_failed_sign_ins_are_limited_for_a_minute_and_good_ones_are_not(desk, stranger):
    key = desk.key("ann", "acme")
    assert {stranger.sign_in(key=key).status_code for _ in range(11)} == {200}
    # With no proxy, a forwarded address is only the caller's word.
    failed = [
        stranger.post("/sign-in", data={"key": "wrong"}, headers={"X-Forwarded-For": f"192.0.2.{n}"})
        for n in range(11)
    ]
    assert [response.status_code for response in failed] == [401] * 10 + [429]
    assert stranger.sign_in(key=key).status_code == 429
    desk.desk.failed_sign_ins.expire(time.monotonic() + 61)
    assert stranger.sign_in(key=key).status_code == 200


def test_neither_the_key_nor_the_cookie_is_stored(desk, stranger):
    key = desk.key("careful", "acme")
    cookie = stranger.sign_in(key=key).history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert key not in cookie
    rows = desk.firm.rows("select * from desk_logins", store="runtime")
    assert rows
    [secret] = stranger.cookies.values()
    assert key not in str(rows)
    assert secret not in str(rows)


def test_signing_out_ends_the_login_itself(desk, stranger):
    stranger.sign_in(key=desk.key("brief", "acme"))
    kept = dict(stranger.cookies)
    stranger.submit("/sign-out")
    stranger.cookies.update(kept)
    assert stranger.get("/").url.path == "/sign-in"


def test_a_login_expires(desk, stranger, monkeypatch):
    monkeypatch.setattr(logins, "LOGIN_SECONDS", 0)
    response = stranger.sign_in(key=desk.key("slow", "acme"))
    assert stranger.cookies
    assert response.url.path == "/sign-in"


def test_a_link_works_once_and_a_preview_does_not_use_it_up(desk, stranger):
    token = link_token(desk)
    stranger.get(f"/sign-in?link={token}")
    assert stranger.sign_in(link=token).url.path == "/"
    assert stranger.sign_in(link=token).url.path == "/"  # they are signed in already
    with Person(desk.url) as second:
        assert second.sign_in(link=token).status_code == 401


def test_a_link_expires(desk, stranger, monkeypatch):
    monkeypatch.setattr(logins, "LINK_SECONDS", 0)
    token = link_token(desk)
    assert stranger.sign_in(link=token).status_code == 401


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/new", "/new"), ("/?q=a+b", "/?q=a+b"), ("/new?\n", "/"), ("//elsewhere.example", "/"), ("/\\x", "/")],
)
def test_signing_in_leads_only_to_the_desks_own_pages(desk, stranger, wanted, reached):
    form = {"key": desk.key("ann", "acme"), "next": wanted}
    assert stranger.post("/sign-in", data=form, follow_redirects=False).headers["location"] == reached


def test_a_restart_keeps_a_login_by_key_and_ends_one_by_link(tmp_path, storage):
    firm = make_firm(tmp_path, storage=storage, extra="[desk]\nconcurrency = 0")
    with running_desk(firm) as first, Person(first.url) as by_key, Person(first.url) as by_link:
        by_key.sign_in(key=first.key("ann", "acme"))
        assert by_link.sign_in(link=link_token(first)).url.path == "/"
    with running_desk(firm, urlsplit(first.url).port), Person(first.url) as again:
        for before, path in ((by_key, "/"), (by_link, "/sign-in")):
            again.cookies = before.cookies
            assert again.get("/").url.path == path


def test_with_the_server_lost_nothing_is_shown_and_the_login_is_kept(foreign, root, monkeypatch):
    async def lost(_):
        raise ServerLost("Cannot reach the server at its inner address.")

    with monkeypatch.context() as patch:
        patch.setattr(OperatorApi, "me", lost)
        response = root.get(f"/tasks/{foreign}")
    assert response.status_code == 503
    assert "zeppelin" not in response.text
    assert "inner address" not in response.text
    assert "zeppelin" in root.get(f"/tasks/{foreign}").text


def test_every_form_needs_its_own_logins_token(foreign, ann, root):
    for method, path in GUARDED:
        for token in ("", "é", ann.csrf) if method == "POST" else ():
            assert root.post(address(path, foreign), data={"csrf": token}).status_code == 403, path
    assert root.submit(f"/tasks/{foreign}/presence").status_code == 204


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "http://127.0.0.1:1", "null"])
def test_a_form_from_another_origin_is_refused(desk, stranger, origin):
    form = {"key": desk.key("ann", "acme")}
    assert stranger.post("/sign-in", data=form, headers={"Origin": origin}).status_code == 403
    assert stranger.post("/sign-in", data=form, headers={"Origin": desk.url}).url.path == "/"


def test_the_desk_answers_only_to_its_own_names(stranger):
    for host, status in {"localhost:1": 200, "elsewhere.example": 421, "127.0.0.1.example": 421}.items():
        assert stranger.get("/sign-in", headers={"Host": host}).status_code == status


def test_behind_a_proxy_the_public_name_works_and_the_cookie_is_secure(tmp_path):
    firm = make_firm(tmp_path, extra='[desk]\nurl = "https://Desk.example:443/"\nconcurrency = 0')
    with running_desk(firm) as desk, Person(desk.url) as proxy:
        assert desk.desk.new_link() is None  # whoever reads its log would get round single sign-on
        headers = {"Host": "desk.example", "Origin": "https://desk.example"}
        response = proxy.post(
            "/sign-in", data={"key": desk.key("ann", "acme")}, headers=headers, follow_redirects=False
        )
        assert proxy.post("/webhooks/zendesk").status_code == 404  # it has no secret
    assert response.headers["set-cookie"].startswith("__Host-")
    assert "Secure" in response.headers["set-cookie"]


def test_a_public_address_must_be_https():
    with pytest.raises(ValidationError, match="Use https"):
        DeskSettings(url="http://desk.example")
    assert DeskSettings(url="http://localhost:9000").url == "http://localhost:9000"


@pytest.mark.parametrize("path", ["/", "/sign-in", "/nowhere", "/static/desk.js", "/verdicts.jsonl"])
def test_every_response_has_the_strict_policy(ann, path):
    headers = ann.get(path).headers
    assert headers["content-security-policy"].startswith(
        "default-src 'none'; script-src 'self'; style-src 'self';"
    )
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")


def test_odd_addresses_get_an_answer_and_no_crash(ann):
    for path in ("/tasks/T-x", "/tasks/T-²", "/tasks/T-" + "9" * 5000, "/?view=nope", "/tasks/T-%00"):
        assert ann.get(path).status_code == 404
    for query in (
        "before=x",
        "after=-1",
        "after=" + "9" * 30,
        "q=%00%ff",
        "judged=x",
        "before=0",
        "after=99999",
    ):
        assert ann.get(f"/?{query}").status_code == 200


def test_static_files_have_their_own_types_and_only_they_may_be_kept(ann, monkeypatch):
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")  # as some Windows machines have it
    page = ann.get("/")
    script = ann.get(html(page).css_first("script").attributes["src"])
    assert script.headers["content-type"].startswith("text/javascript")
    assert ("immutable" in script.headers["cache-control"], page.headers["cache-control"]) == (
        True,
        "no-store",
    )
    assert ann.get("/static/an-old-digest/desk.js").headers["cache-control"] == "no-store"
    assert ann.get("/static/..%2Fapp.py").status_code == 404
