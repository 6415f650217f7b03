import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

from click.testing import CliRunner

from inbounds.main import main
from inbounds_common.settings import Storage
from tests.desk.web.support import ORGANIZATIONS, SECRET, Person, running_desk, signed, texts
from tests.support.cli import COMMAND
from tests.support.firm import make_firm
from tests.support.needs import module
from tests.support.processes import wait_for


@contextmanager
def started(*arguments, cwd, command=COMMAND):
    """Yields the process, and the first line that it prints."""
    with subprocess.Popen([*command, *arguments], cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def invoke(firm, *arguments):
    return CliRunner().invoke(main, ["desk", *arguments, "--config", str(firm.folder)])


def test_the_demo_opens_on_a_varied_queue_and_stops_cleanly(tmp_path):
    with started("demo", "--desk", cwd=tmp_path) as (process, link):
        url, _, token = link.partition("/sign-in?link=")
        assert url.startswith("http://127.0.0.1:")
        with Person(url) as visitor:
            visitor.sign_in(link=token)
            visitor.cookies.clear()
            assert "Open the link that the demo printed" in visitor.get("/").text
            queue = visitor.sign_in(link=token)
        assert "Its data is temporary" in queue.text
        assert {"Draft", "Handoff", "Needs a workspace"} <= set(texts(queue, ".row .chip"))
        assert {"Не работает экспорт", "导出失败"} < set(texts(queue, ".subject > :first-child"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_after_a_kill_the_desk_resumes_what_was_unfinished(tmp_path, monkeypatch):
    def write_script(wait):
        read = {"calls": [{"name": "read_job_status", "arguments": {"job_id": "J-1"}}]}
        finish = {"calls": [{"name": "hand_off", "arguments": {"reason": "Done."}}], "wait": wait}
        (tmp_path / "script.json").write_text(json.dumps({"turns": [read, finish]}))

    monkeypatch.setenv("SIGNING", SECRET)
    settings = '[limits]\nseconds = 600\n[model]\nname = "scripted:script.json"\n'
    firm = make_firm(
        tmp_path,
        extra=f"{settings}[desk]\nconcurrency = 1\n"
        f'[helpdesk]\nkind = "zendesk"\nburst_seconds = 0\nsecret = "${{SIGNING}}"\n{ORGANIZATIONS}',
    )
    bodies = [
        json.dumps({"organization_id": 1, "description": text, "public": True}).encode()
        for text in ("First.", "Second.")
    ]
    write_script(wait=600)
    with started("desk", "--http", "127.0.0.1:0", "--json", cwd=tmp_path) as (_, line):
        with Person(json.loads(line)["url"]) as zendesk:
            for body in bodies:
                zendesk.post("/webhooks/zendesk", content=body, headers=signed(body)).raise_for_status()
        wait_for(
            lambda: firm.rows("""select 1 from events where event like '%"settled"%'""", store="runtime")
        )
    first, second = firm.rows("select status, deadline from tasks order by number", store="runtime")
    assert (first["status"], second) == ("running", {"status": "queued", "deadline": None})

    write_script(wait=0)
    with running_desk(firm) as desk, Person(desk.url) as zendesk:
        resumed, waited = desk.finished("T-1"), desk.finished("T-2")
        assert (resumed.explanation, resumed.resumes, len(resumed.attempts)) == ("Done.", 1, 1)
        assert desk.task("T-1").deadline == first["deadline"]
        assert waited.explanation == "Done."
        zendesk.post("/webhooks/zendesk", content=bodies[0], headers=signed(bodies[0])).raise_for_status()
        assert desk.count() == 2


def test_an_idle_desk_does_not_wait_out_an_outage_as_it_stops(tmp_path, postgres_url):
    make_firm(tmp_path, storage=Storage(url=postgres_url))
    server, _, name = postgres_url.rpartition("/")
    patient = "import inbounds_common.database.pool as p, inbounds.main as m; p.WAIT_SECONDS = 600; m.main()"
    command = [sys.executable, "-c", patient, "desk", "--http", "127.0.0.1:0"]
    with started(cwd=tmp_path, command=command) as (process, link):
        with Person(link.partition("/sign-in")[0]) as monitor:
            monitor.get("/health").raise_for_status()
        with module("psycopg").connect(f"{server}/postgres", autocommit=True) as admin:
            admin.execute(f"alter database {name} allow_connections false")
            admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = %s", [name])
        time.sleep(0.3)  # its worker looks for tasks more often than that
        process.terminate()
        assert process.wait(25) == 0


def test_export_prints_what_the_page_downloads(tmp_path):
    firm = make_firm(tmp_path)
    assert (invoke(firm, "export").exit_code, invoke(firm, "export").stdout) == (0, "")
    with running_desk(firm) as desk, desk.person("root", "*") as root:
        for workspace in ("acme", "globex"):
            root.judge(desk.run("Help.", workspace, "playbook"), "rejected", reason="Нет\x1b[2J\x9b")
        downloaded = root.get("/verdicts.jsonl").text
    assert invoke(firm, "export").stdout == downloaded
    assert "Нет\\u001b[2J\\u009b" in downloaded
    assert json.loads(invoke(firm, "export", "--workspace", "globex", "--json").stdout)["task_id"] == "T-2"


def test_verdicts_move_to_postgres_with_storage_copy(tmp_path, postgres_url):
    firm, config = make_firm(tmp_path), tmp_path / "inbounds.toml"
    with running_desk(firm) as desk, desk.person("ann", "acme") as ann:
        ann.judge(desk.run())
    config.write_text(f'{config.read_text()}\n[storage]\nurl = "{postgres_url}"\n')
    copied = CliRunner().invoke(main, ["storage", "copy", "--config", str(config)])
    assert copied.exit_code == 0, copied.output
    with running_desk(firm) as desk, desk.person("ann", "acme") as ann:
        ann.judge(desk.run())
        assert texts(ann.get("/?view=accepted"), ".row .name") == ["T-2", "T-1"]
        assert [len(ann.verdicts(task)) for task in ("T-1", "T-2")] == [1, 1]


def test_beyond_loopback_it_needs_its_public_address(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.create_server", None)  # it must not get that far
    result = invoke(make_firm(tmp_path), "--http", "0.0.0.0:0")
    assert result.exit_code == 1
    assert "set [desk] url" in result.stderr


def test_a_secret_that_is_not_set_is_named(tmp_path):
    result = invoke(
        make_firm(
            tmp_path, extra='[helpdesk]\nkind = "zendesk"\nburst_seconds = 0\nsecret = "${UNSET_SECRET}"'
        ),
        "--http",
        "127.0.0.1:0",
    )
    assert result.exit_code == 1
    assert "UNSET_SECRET" in result.stderr
