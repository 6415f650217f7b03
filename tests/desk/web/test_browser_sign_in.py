"""Getting in, in a real Chromium: by link, by key, and at a real provider through a real TLS proxy."""

import re
import shlex
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from tests.desk.web.support import click_and_leave, press_and_leave, running_desk, sign_in
from tests.support.browser import new_page
from tests.support.cli import invoke, invoke_json
from tests.support.firm import make_firm
from tests.support.needs import ROOT, program
from tests.support.node import node_command
from tests.support.processes import wait_for

# The `location` is the manual's.
NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate desk.pem; ssl_certificate_key desk.key;
    location / {{
      proxy_pass {desk};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      client_max_body_size 51m;
    }}
  }}
}}"""


def test_signing_in_by_link_and_with_the_hinted_command_until_the_person_is_revoked(browser, desk):
    link, config = desk.desk.new_link(), ("--config", desk.firm.folder)
    with new_page(browser, base_url=desk.url) as page:
        page.goto(link, wait_until="commit")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("/sign-in")
        page.goto(link, wait_until="commit")
        assert "has been used" in page.get_by_role("alert").inner_text()

        page.goto("/?view=drafts&workspace=acme&q=a+b")
        sign_in(page, desk.firm.key("seat", name="ann")[1])
        assert "That is a seat key" in page.get_by_role("alert").inner_text()
        sign_in(page, invoke(*shlex.split(page.inner_text("code"))[1:], *config).stdout.strip())
        assert page.url == f"{desk.url}/?view=drafts&workspace=acme&q=a+b"
        assert (page.inner_text(".who"), page.evaluate("document.cookie")) == ("dana", "")
        invoke("key", "revoke", "--person", "dana", *config)
        page.get_by_text("Your login has ended").wait_for()  # the open queue finds out by itself


def test_signing_in_from_a_second_tab_does_not_break_the_first(browser, desk):
    task = desk.run()
    with desk.page(browser, "eve", "acme") as page, page.context.new_page() as second:
        page.goto(f"/tasks/{task}")
        second.goto("/sign-in")
        sign_in(second, desk.key("eve", "acme"))
        press_and_leave(page, "a")
        assert page.inner_text("#toast span") == f"{task} accepted"


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def team_desk(tmp_path_factory):
    """Behind nginx, with npm's oidc-provider. Its own key has acme and initech."""
    nginx, openssl, folder = program("nginx"), program("openssl"), tmp_path_factory.mktemp("team")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"https://127.0.0.1:{port}"
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=desk -keyout desk.key -out desk.pem"
    subprocess.run([openssl, *certificate.split()], cwd=folder, check=True, capture_output=True)
    with (
        running(node_command(ROOT / "tests/hosts/oidc_provider.mjs")) as provider,
        pytest.MonkeyPatch.context() as patch,
    ):
        issuer = next(line for line in provider.stdout if line.startswith("http")).strip()
        wanted = {"redirect_uris": [f"{url}/sign-in/callback"]}
        client = httpx.post(f"{issuer}/reg", json=wanted, trust_env=False).json()
        settings = f"""[desk]\nurl = "{url}"\n[desk.oidc]\nissuer = "{issuer}"\nclient_id = "{client["client_id"]}"
            client_secret = "${{DESK_SECRET}}"\nentitlements_claim = "workspaces"\n"""
        firm = make_firm(folder, extra=settings)
        patch.setenv("DESK_SECRET", client["client_secret"])
        patch.setenv("INBOUNDS_OPERATOR_KEY", firm.key("operator", "acme", "initech", name="desk")[1])
        with running_desk(firm) as desk:
            (folder / "nginx.conf").write_text(NGINX.format(port=port, desk=desk.url))
            with running([nginx, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]):
                wait_for(lambda: is_listening(port))
                yield desk


@contextmanager
def at_the_provider(browser, desk, name, path="/"):
    with new_page(browser, base_url=desk.desk.url, ignore_https_errors=True) as page:
        # The provider's own pages ask the internet for a font.
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
        page.goto(path)
        click_and_leave(page, "Sign in with your work account", "link")
        page.fill("[name=login]", name)
        page.fill("[name=password]", "any")
        click_and_leave(page, "Sign-in")
        yield page


@pytest.mark.guarantee("G1", "G2")
def test_the_provider_gives_the_workspaces_that_the_desk_has_too_until_the_person_leaves(browser, team_desk):
    desk = team_desk
    own, not_hers, not_the_desks = (desk.hold("Whose?", [name]) for name in ("acme", "initech", "globex"))
    task = desk.run()
    with at_the_provider(browser, desk, "lee", "/?view=unassigned") as page:
        click_and_leave(page, "Continue")
        assert page.url == f"{desk.desk.url}/?view=unassigned"
        assert (page.inner_text(".who"), page.locator(".row .name").all_inner_texts()) == ("lee", [own])
        assert [page.goto(f"/tasks/{name}").status for name in (not_hers, not_the_desks)] == [404, 404]
        [cookie] = [cookie for cookie in page.context.cookies() if "inbounds" in cookie["name"]]
        assert (cookie["name"], cookie["secure"], cookie["httpOnly"]) == ("__Host-inbounds", True, True)

        page.goto(f"/tasks/{task}")
        desk.firm.key("seat", "acme", name="lee")
        click_and_leave(page, "Open for my seat")
        assert "ticket_code" in page.input_value("#line")
        page.goto(f"/tasks/{task}")
        press_and_leave(page, "a")
        assert {"desk.task", "desk.verdict"} <= {row["event"] for row in desk.acts("lee via desk")}
        invoke_json("key", "revoke", "--person", "lee", "--config", desk.firm.folder)
        page.goto("/")
        assert "Your login has ended" in page.get_by_role("alert").inner_text()


@pytest.mark.guarantee("G1")
def test_an_account_with_no_entitlements_is_refused(browser, team_desk):
    with at_the_provider(browser, team_desk, "acme-bot") as page:
        click_and_leave(page, "Continue")
        assert "names no workspace" in page.get_by_role("alert").inner_text()
        assert page.goto("/").url.endswith("/sign-in")


@pytest.mark.guarantee("G1")
def test_a_sign_in_is_finished_only_by_the_browser_that_began_it_and_with_a_real_code(team_desk):
    with httpx.Client(base_url=team_desk.desk.url, verify=False, trust_env=False) as visitor:
        state = re.search(r"state=(\w+)", visitor.get("/sign-in/provider").headers["location"])[1]
        for query, message in {
            "state=other&code=x": "begun in another browser",
            f"state={state}&code=made-up": "did not sign you in",
        }.items():
            response = visitor.get(f"/sign-in/callback?{query}")
            assert (response.status_code, message in response.text) == (401, True)
        assert visitor.get("/").status_code == 303


def test_behind_the_proxy_one_address_fails_without_shutting_out_another(team_desk):
    def attempts(address, key, count):
        transport = httpx.HTTPTransport(local_address=address, verify=False)
        with httpx.Client(base_url=team_desk.desk.url, transport=transport) as visitor:
            forged = [{"X-Forwarded-For": f"192.0.2.{n}"} for n in range(count)]
            return [visitor.post("/sign-in", data={"key": key}, headers=one).status_code for one in forged]

    assert attempts("127.0.0.2", "wrong", 11) == [401] * 10 + [429]
    assert attempts("127.0.0.3", team_desk.key("ann", "acme"), 1) == [303]
