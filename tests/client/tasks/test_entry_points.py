"""The same ticket, follow-up and crash, through every way in."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from anyio.to_thread import run_sync

from inbounds.api import Ticket, open_runtime
from inbounds_client.state import ledger
from tests.desk.helpdesks.stand_ins import Glue
from tests.desk.web.support import ORGANIZATIONS, running_desk
from tests.support.cli import invoke
from tests.support.firm import make_firm
from tests.support.processes import wait_for
from tests.support.queues import enqueue, finished, stored, working
from tests.support.runtime import HAND_OFF, READ_JOB, outcomes, started, write_script

WAYS = ["run", "upload", "paste", "webhook", "api"]
PROGRAM = """
import anyio, inbounds.api
async def main():
    async with inbounds.api.open_runtime() as runtime:
        await runtime.run("From a program.", workspace="acme")
anyio.run(main)
"""


def test_a_ticket_has_one_current_task_whichever_ways_it_and_its_follow_up_come(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        glue = stack.enter_context(Glue())
        model = f"[model]\nname = '{write_script(tmp_path / 'script.json', [HAND_OFF])}'"
        firm = make_firm(tmp_path, extra=f"{model}\n{glue.config}burst_seconds = 0\n{ORGANIZATIONS}")
        desk = stack.enter_context(running_desk(firm))
        dana = stack.enter_context(desk.person("dana", "acme"))

        def send(way, tickets, text):
            rows = "".join(f"{ticket},1,{text}\n" for ticket in tickets)
            export = f"id,organization_id,description\n{rows}"
            if way == "run":
                Path("export.csv").write_text(export)
                invoke("run", "export.csv")
            elif way == "upload":
                dana.submit("/new", files={"files": ("renamed.csv", export.encode())})
            for ticket in tickets:
                if way == "paste":
                    dana.submit("/new", text=text, reference=ticket, workspace="acme")
                elif way == "webhook":
                    glue.write(desk.url, ticket, text, message_id=f"{ticket} {text}".replace(" ", "-"))
                elif way == "api":
                    desk.portal.call(
                        partial(desk.desk.runtime.run, Ticket(body=text, reference=ticket), workspace="acme")
                    )

        def tasks():
            with desk.desk.db.reading() as tx:
                return ledger.newest(tx, 1000)

        for number, way in enumerate(WAYS):
            send(way, [f"{number}{n}" for n in range(len(WAYS))], "J-1 failed.")
        for text in ("J-1 failed.", "I meant J-2."):
            wait_for(lambda: all(task.status == "done" for task in tasks()))
            for n, way in enumerate(WAYS):
                send(way, [f"{number}{n}" for number in range(len(WAYS))], text)
            current = [task for task in tasks() if not task.replaced_by]
            assert len(current) == len({task.reference for task in current}) == 25
            assert {task.subject for task in current} == {text}
        assert len(tasks()) == 25 + 5 + 25  # the API alone runs a ticket again when it is sent again
        for task in current:
            assert desk.finished(task.name).ticket.history == "Customer:\nJ-1 failed."


@pytest.mark.anyio
@pytest.mark.guarantee("G10")
async def test_an_idle_worker_finishes_the_task_of_any_process_that_is_killed(tmp_path, monkeypatch):
    def script(wait):
        turns = [{"calls": [READ_JOB.model_dump()]}, {"calls": [HAND_OFF.model_dump()], "wait": wait}]
        Path("script.json").write_text(json.dumps({"turns": turns}))

    monkeypatch.chdir(tmp_path)
    script(wait=600)
    extra = '[model]\nname = "scripted:script.json"\n[limits]\nseconds = 300\n[desk]\nconcurrency = 1'
    Path("ticket.txt").write_text("From a file.")
    async with open_runtime(make_firm(tmp_path, extra=extra).config) as runtime:

        def under_way():
            with runtime.db.reading() as tx:
                return [task for task in ledger.unfinished(tx) if len(ledger.events_of(tx, task)) > 5]

        for _ in range(2):
            await enqueue(runtime, f"scripted:{tmp_path / 'script.json'}")
        with ExitStack() as stack:
            commands = [
                ("run", "ticket.txt", "--workspace", "acme"),
                ("worker", "--concurrency", 1),
                ("desk", "--http", "127.0.0.1:0"),
            ]
            processes = [stack.enter_context(started(*command, cwd=tmp_path)) for command in commands]
            processes.append(
                program := stack.enter_context(subprocess.Popen([sys.executable, "-c", PROGRAM]))
            )
            stack.callback(program.kill)
            wait_for(lambda: len(under_way()) == 4, seconds=120)
            said = (await run_sync(invoke, "resume")).stderr
            assert "A live process is at work on T-1, T-2, T-3, T-4" in said
            for process in processes:
                process.kill()
        script(wait=0)
        before = under_way()
        async with working(runtime):
            packets = [await finished(runtime, task) for task in before]
        assert [(p.reason, outcomes(p), p.resumes) for p in packets] == [("model_handoff", ["ok"], 1)] * 4
        assert [stored(runtime, task).deadline for task in before] == [task.deadline for task in before]


@pytest.mark.anyio
@pytest.mark.parametrize(("reference", "joins"), [("t1.eml", False), ("web form", False), ("SUP-7", True)])
async def test_only_an_id_as_the_reference_makes_a_thread(tmp_path, reference, joins):
    async with open_runtime(make_firm(tmp_path).config) as runtime:
        for body in ("J-1 failed.", "Where is my invoice?"):
            packet = await runtime.run(Ticket(body=body, reference=reference), workspace="acme")
    assert bool(packet.ticket.history) == joins


def test_only_tasks_and_the_ledger_write_a_tasks_tables():
    tables = "tasks|tickets|events|packets|messages|arrivals|accepted_replies"
    writes = re.compile(rf'(update|insert into|delete from) ({tables})\b|insert\(\s*"({tables})"')
    root = Path(__file__).parents[3]
    sources = [path for part in ("cli", "desk", "client_runtime") for path in (root / part).rglob("*.py")]
    writers = {
        path.parent.name + "/" + path.name for path in sources if writes.search(path.read_text("utf-8"))
    }
    assert {name for name in writers if not name.startswith("tasks/")} == {
        *("state/ledger.py", "state/tables.py", "state/ticket.py"),
        "web/store.py",  # a released migration
    }
