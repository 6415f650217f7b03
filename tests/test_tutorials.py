"""The tutorials, followed block by block. Only the addresses and secrets of outside services are replaced."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

from inbounds.hosts import HOSTS
from tests.desk.helpdesks.stand_ins import CREDENTIAL, Zendesk
from tests.desk.web.support import Person, html, texts
from tests.support import needs
from tests.support.claude import KEY, ClaudeApi, use
from tests.support.cli import COMMAND, invoke
from tests.support.firm import call
from tests.support.processes import wait_for
from tests.support.upstream import Response, Upstream

SEARCH_MODEL = "Xenova/all-MiniLM-L6-v2"
SECRETS = {"ANTHROPIC_API_KEY": KEY, "ZENDESK_CLIENT_SECRET": CREDENTIAL}
JOBS = """create table jobs (id text, workspace_id text, status text, error_code text);
    insert into jobs values ('J-42', 'acme', 'failed', 'DISK_FULL'), ('J-77', 'globex', 'running', null)"""
CLAIMS = [
    {"text": "Job J-42 failed.", "evidence": "E1", "quote": "status: failed"},
    {"text": "Please delete old exports.", "evidence": "E2", "quote": "delete old exports"},
]


def sections(page):
    return re.split(r"(?m)^## ", (needs.ROOT / page).read_text(encoding="utf-8"))


class Reader:
    """Does as a page says. A `text` block must be in what was just printed."""

    def __init__(self, monkeypatch, stack):
        self.monkeypatch, self.stack = monkeypatch, stack

    def follow(self, section, config="inbounds.toml"):
        """Returns what the last command printed."""
        printed = ""
        for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", section):
            if language == "toml":
                with Path(config).open("a", encoding="utf-8") as file:
                    file.write(f"\n{block}")
            elif language == "text":
                assert block.strip() in printed
            else:
                for line in block.splitlines():
                    printed = self.type(line)
        return printed

    def type(self, line):
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                os.chdir(folder)
            case ["export", *settings]:
                for name in (setting.removesuffix("=…") for setting in settings):
                    self.monkeypatch.setenv(name, SECRETS[name])
            case ["inbounds", *words] if words in (["desk"], ["demo", "--desk"]):
                return self.serve(words)
            case ["inbounds", *words, ">" | ">>", file]:
                Path(file).write_text(invoke(*words).stdout, encoding="utf-8")
            case ["inbounds", *words]:
                return invoke(*words, status=int(line.endswith("# fails"))).stdout
            case [program, *_]:
                needs.program(program)
                subprocess.run(line, shell=True, check=True)
        return ""

    def serve(self, words):
        command = [*COMMAND, *words, "--http", "127.0.0.1:0"]
        process = self.stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.stack.callback(process.terminate)
        url, _, link = process.stdout.readline().strip().partition("/sign-in?link=")
        self.desk = self.stack.enter_context(Person(url))
        return self.desk.sign_in(link=link).text


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    with ExitStack() as stack:
        yield Reader(monkeypatch, stack)


@pytest.fixture
def claude(monkeypatch):
    def step(request):
        if len(request["messages"]) == 1:
            return [use("read_job_status", job_id="J-42"), use("search_docs", query="export")]
        return use("submit_draft", opening="Hello,", claims=api.claims)

    with ClaudeApi([step]) as api:
        api.claims = CLAIMS
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        yield api
    assert api.accepted and not api.refusals


def bring_own_systems(reader):
    """Returns the address of the firm's help site."""
    pages = {
        "/": '<h1>Help</h1><a href="/exports">More</a>',
        "/exports": "<h1>Exports</h1><p>If an export fails with DISK_FULL, delete old exports.",
    }
    site = Upstream(
        lambda request: Response(200 if request.path in pages else 404, body=pages.get(request.path, ""))
    )
    with closing(sqlite3.connect("jobs.db")) as db:
        db.executescript(JOBS)
    return reader.stack.enter_context(site).url


def test_the_readmes_first_draft(reader, claude):
    claude.claims = CLAIMS[:1]
    [first_draft] = [section for section in sections("README.md") if section.startswith("A first draft")]
    assert "Job J-42 failed." in reader.follow(first_draft)


def test_the_engineers_tutorial(reader, claude, tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    start, docs, jobs, draft, helpdesk, desktop = sections("docs/tutorial-engineer.md")
    reader.follow(start)
    site = bring_own_systems(reader)
    config = Path("inbounds.toml")
    config.write_text(re.sub(r"(?m)^model = .*", "", config.read_text("utf-8")), "utf-8")
    assert f"{site}/exports" in reader.follow(docs.replace("https://help.example.com", site))
    assert " 0 failed" in reader.follow(jobs)
    assert re.search(r"(?s)Draft, not sent.*delete old exports.*Example Support", reader.follow(draft))
    assert "Our export J-42 failed." in reader.type("inbounds trace T-1")

    with Zendesk() as zendesk:
        quickly = helpdesk.replace("notes = true", "notes = true\npoll_seconds = 0.2")
        reader.follow(quickly.replace("https://firm.zendesk.com", zendesk.url))
        asked = len(zendesk.requests)
        wait_for(lambda: len(zendesk.requests) > asked)  # the desk has begun to poll
        zendesk.add("35436", "Why did J-42 fail?", organization="360001")
        line = reader.follow(desktop)
        [(ticket, note, is_private)] = wait_for(lambda: zendesk.notes)
    assert (ticket, is_private) == ("35436", True) and "Please delete old exports." in note

    async def chat():
        entry = json.loads(HOSTS["claude-desktop"].config_file().read_text("utf-8"))["mcpServers"]["inbounds"]
        code = re.search(r"ticket_code (\S+)", line)[1]
        async with Client(StdioServerParameters(**entry)) as host:
            await call(host, "read_job_status", job_id="J-42", ticket_code=code)
            assert (await call(host, "submit_draft", claims=CLAIMS[:1], ticket_code=code))["ok"]

    anyio.run(chat)
    assert (
        "Job J-42 failed."
        in wait_for(lambda: (page := reader.desk.get("/tasks/T-3")).is_success and page).text
    )


def test_the_engineers_docs_are_found_by_meaning(reader):
    needs.model(SEARCH_MODEL)
    start, docs, *_ = sections("docs/tutorial-engineer.md")
    reader.follow(start)
    site = bring_own_systems(reader)
    assert "delete old exports" in reader.follow(docs.replace("https://help.example.com", site))
    assert "delete old exports" in reader.type("inbounds docs search 'out of storage space' --workspace acme")


def test_the_employees_tutorial(reader):
    start, draft, handoff, _ = sections("docs/tutorial-employee.md")
    reader.follow(start)
    desk = reader.desk

    def open_task(section):
        """The section's first bold words are the ticket's subject, and the others are on its page."""
        subject, *labels = re.findall(r"\*\*(.+?)\*\*", section)
        [link] = [link for link in html(desk.get("/")).css("a") if subject in link.text()]
        page = desk.get(link.attributes["href"])
        assert [label for label in labels if label not in texts(page, "main")[0]] == []
        return page.url.path.rpartition("/")[2]

    task = open_task(draft)
    desk.judge(task, reply="The rename did not cause it.")
    assert [line["edited_reply"] for line in desk.verdicts(task)] == ["The rename did not cause it."]
    hint = re.search(r"the hint `(.+?)`", handoff)[1]
    again = desk.submit(f"/tasks/{open_task(handoff)}/again", hint=hint).url
    assert "EXPORT_TOO_LARGE" in wait_for(lambda: texts(desk.get(again), "mark"))[0]


def test_the_security_reviewers_tutorial(reader):
    _, denial, reads, log, selftest = sections("docs/tutorial-security.md")
    reader.follow(denial)
    assert re.search(r"T-1.*J-77.*got no data, only PERMISSION_DENIED", reader.follow(reads))
    assert re.search(r"(?i)row \d+", reader.follow(log))
    assert re.search(r"A foreign job is refused +FAIL", reader.follow(selftest, config="leaky.toml"))
