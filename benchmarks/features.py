"""Every feature, through each way that users call it, on a small input and on a large one.

python -m benchmarks.features [WORD...]     Only the cases whose names hold one of the words. Linux only

Costs are processor time, as multiples of a floor: `import mcp` for a command or a Python program, `tools/list`
for MCP, and `/health` for the desk. It exits 1 if a cost grows over twice as fast as the input, or grows
with the store where the request stays the same. SCALE in the environment multiplies the sizes, and
TEST_POSTGRES_URL adds `storage copy`.
"""

import json
import os
import sqlite3
import sys
from contextlib import closing
from functools import cache, partial

from benchmarks.desk import new_storage
from benchmarks.peers import inputs
from benchmarks.peers.firm import Firm, sample, spent, stack
from benchmarks.peers.inputs import prose, sentence
from tests.desk.helpdesks.stand_ins import Zendesk
from tests.support import documents, ticket_files
from tests.support.claude import KEY, ClaudeApi, use
from tests.support.processes import wait_for
from tests.support.upstream import Response, Upstream

SCALE = float(os.environ.get("SCALE", 1))
STEP = 10  # the large input over the small one
OVER_MCP = ("stdio", "HTTP", "bridge")  # of the bridge, only the relay's own cost is counted
FOLDER = '[[docs]]\nkind = "folder"\npath = "pages"'
HTML, SKILL = {"Content-Type": "text/html"}, "skill://skill-0/SKILL.md"
RST, DOCX = "{1}\n" + "=" * 130 + "\n\n{0}\n\n", documents.paragraph("{}")
PROGRAM = """
import asyncio, json, pathlib
from inbounds.api import open_runtime

async def main():
    async with open_runtime() as runtime:
        bodies = json.loads(pathlib.Path("bodies.json").read_text())
        await asyncio.gather(*(runtime.run(body, workspace="acme") for body in bodies))

asyncio.run(main())
"""


@cache
def used(n):
    """A firm with n finished tasks, 5n queued ones, n pages and n/10 skills."""
    firm = (
        Firm(config=FOLDER)
        .write("pages", inputs.each(n, "md", inputs.markdown))
        .write("skills", inputs.skills(1 + n // 10))
    )
    firm.write("done.csv", inputs.table(n)).write("queued.csv", inputs.table(5 * n))
    firm.command("docs sync", "skill add skills", "run done.csv", "run queued.csv --queue")
    return firm


def run(name, content, options="--queue"):
    return Firm().write(name, content).command(f"run {name} {options}")


def one(name, content):
    return run(name, content, "--workspace acme")


def with_claude(*steps):
    api = stack.enter_context(ClaudeApi([*steps, use("hand_off", reason="No.")]))
    return Firm(config=f'[model]\nname = "claude"\nbase_url = "{api.url}"')


@cache
def answered(n):
    """A firm whose first task is a conversation with Claude of n searches, and what that cost."""
    firm = with_claude(*(use("search_docs", query=f"export {sentence()}") for _ in range(n)))
    return firm, firm.write("t.txt", prose(10 * n)).command("run t.txt --workspace acme --profile deep")


def loaded(files, of):
    """Claude loads a skill that has `of` files, and then some of them."""
    paths = ["SKILL.md", *(f"notes/{i}.md" for i in range(files))]
    firm = with_claude(*(use("load_skill", name="big", path=path) for path in paths))
    firm.write("s", inputs.skill("big", of)).write("t.txt", prose(1))
    cost = firm.command("skill add s", "run t.txt --workspace acme --profile deep")
    firm.command("trace T-1")
    assert (firm.folder / "s/big" / paths[-1]).read_text()[-40:].strip() in firm.printed
    return cost


def queued(n):
    (firm := Firm()).write("t.csv", inputs.table(n)).command("run t.csv --queue")
    return firm


def finished(firm):
    with closing(sqlite3.connect(firm.folder / ".inbounds/runtime.db")) as db:
        return db.execute("select count(*) from tasks where result is not null").fetchone()[0]


def resumed(n):
    cost = (firm := queued(n)).command("resume")
    assert finished(firm) == n
    return cost


def worked(n):
    worker = (firm := queued(n)).start("worker")
    cost = spent(worker, lambda: wait_for(lambda: finished(firm) == n))
    worker.kill()  # or its polling would go on beside the later cases
    return cost


def published(skills):
    """Publishing to a remote server, with what it costs both sides."""
    processes, client = Firm().servers
    firm = Firm().write("inbounds.toml", f'server.url = "{client.base_url}"').write("s", skills)
    firm.env["INBOUNDS_OPERATOR_KEY"] = (sample() / "publisher.key").read_text()
    costs = []
    return spent(processes["HTTP"], lambda: costs.append(firm.command("skill add s"))) + costs[0]


@cache
def synced(n, suffix, make):
    firm = Firm(config=FOLDER).write("pages", inputs.each(n, suffix, make))
    return firm, firm.command("docs sync")


@cache
def crawled(n):
    pages = {f"/{i}": inputs.page() for i in range(n)}
    pages["/"] = "".join(f'<a href="{path}">A page</a>' for path in pages)

    def answer(request):
        return Response(200 if request.path in pages else 404, None, pages.get(request.path, ""), HTML)

    firm = Firm(config=f'[[docs]]\nkind = "site"\nurl = "{stack.enter_context(Upstream(answer)).url}"')
    return firm, firm.command("docs sync")


def drafted(n):
    """Opening a grant, one search, and a draft of n claims and n steps."""
    firm, key = used(1), (sample() / "operator.key").read_text()
    claim = {"evidence": "E1", "quote": "needs the editor role"}
    draft = {
        part: [claim | {"text": prose(1).strip()} for _ in range(n)] for part in ("claims", "next_steps")
    }
    terms = {"workspace": "acme", "ticket": "1", "drafts": True, "ticket_text": prose(n)}

    def submit():
        opened = firm.servers[1].post(
            "/operator/grants", json=terms, headers={"Authorization": f"Bearer {key}"}
        )
        for name, arguments in ("search_docs", {"query": "EXPORT_ROLE_REQUIRED"}), ("submit_draft", draft):
            firm.ask(
                "HTTP",
                "tools/call",
                opened.raise_for_status().json()["token"],
                name=name,
                arguments=arguments,
            )

    return spent(firm.servers[0]["HTTP"], submit, repeat=True)


def noted(n, poll):
    """From n customers' messages in Zendesk to their n private notes."""
    zendesk = stack.enter_context(Zendesk())
    firm = Firm(config=f"{zendesk.config}burst_seconds = 0\npoll_seconds = {poll}")
    firm.write(
        "inbounds.toml", (firm.folder / "inbounds.toml").read_text().replace("desk.concurrency = 0", "")
    )
    process, person = firm.desk

    def write():
        for ticket in map(str, range(1, n + 1)):
            send = zendesk.add if poll else partial(zendesk.write, str(person.base_url))
            send(ticket, f"J-42 failed. {prose(2)}", organization="360001")
        wait_for(lambda: len(zendesk.notes) == n)

    return spent(process, write)


def copied(n):
    with new_storage(os.environ["TEST_POSTGRES_URL"]) as storage:
        return Firm(used(n), f'[storage]\nurl = "{storage.url}"').command("storage copy")


def in_python(bodies):
    return Firm().write("bodies.json", json.dumps(bodies)).python("-c", PROGRAM)


def on_store(*lines):
    return lambda n: Firm(used(n)).command(*lines)


STORE = 200
# name: (the large size, what a size costs). The name's first word is the way in.
GROWING = {
    "command run text": (2000, lambda n: one("t.txt", prose(n))),
    "command run HTML mail": (
        2000,
        lambda n: one("t.eml", inputs.mail(prose(n, "<div><b>{1}</b> {0}</div>"), "html")),
    ),
    "command run quoted mail": (
        2000,
        lambda n: one("t.eml", inputs.mail(prose(n, "\nOn Monday, Ada wrote:\n> {}\n"))),
    ),
    "command run attached log": (10_000, lambda n: one("t.eml", inputs.mail("", log=inputs.log(n)))),
    "command run attached PDF": (100, lambda n: one("t.eml", inputs.mail("", pdf=inputs.pdf(n)))),
    "command run Outlook message": (2000, lambda n: one("t.msg", inputs.outlook(n))),
    "command run long thread": (500, lambda n: run("t.json", inputs.thread(n), "")),
    "command run batch": (60, lambda n: run("t.csv", inputs.table(n), "")),
    "command run with Claude": (30, lambda n: answered(n)[1]),
    "command load_skill many files": (30, lambda n: loaded(n, of=n)),
    "command load_skill large": (500, lambda n: loaded(1, of=n)),
    "command resume many": (60, resumed),
    "command worker": (60, worked),
    "command trace": (30, lambda n: answered(n)[0].command("trace T-1")),
    "command queue CSV": (1000, lambda n: run("t.csv", inputs.table(n))),
    "command queue workbook": (1000, lambda n: run("t.xlsx", ticket_files.workbook(tickets=inputs.rows(n)))),
    "command queue JSON": (1000, lambda n: run("t.jsonl", "\n".join(map(json.dumps, inputs.tickets(n))))),
    "command queue mailbox": (1000, lambda n: run("t.mbox", inputs.mailbox(n), "--queue --workspace acme")),
    "command queue Outlook folder": (
        500,
        lambda n: run("t", inputs.each(n, "msg", inputs.outlook), "--queue --workspace acme"),
    ),
    "command sync Markdown": (500, lambda n: synced(n, "md", inputs.markdown)[1]),
    "command sync Markdown again": (500, lambda n: synced(n, "md", inputs.markdown)[0].command("docs sync")),
    "command sync one long page": (2000, lambda n: synced(1, "md", lambda: inputs.markdown(n))[1]),
    "command sync reStructuredText": (100, lambda n: synced(n, "rst", lambda: prose(8, RST))[1]),
    "command sync PDF": (200, lambda n: synced(1, "pdf", lambda: inputs.pdf(n))[1]),
    "command sync Word": (2000, lambda n: synced(1, "docx", lambda: documents.docx(prose(n, DOCX)))[1]),
    "command sync site": (300, lambda n: crawled(n)[1]),
    "command sync site again": (300, lambda n: crawled(n)[0].command("docs sync")),
    "command skill add many": (200, lambda n: Firm().write("s", inputs.skills(n)).command("skill add s")),
    "command skill add large": (
        500,
        lambda n: Firm().write("s", inputs.skill("big", n)).command("skill add s"),
    ),
    "command publish many skills": (200, lambda n: published(inputs.skills(n))),
    "command publish large skill": (500, lambda n: published(inputs.skill("big", n))),
    "command eval": (
        50,
        lambda n: Firm().write("c", inputs.each(n, "toml", inputs.eval_case)).command("eval c"),
    ),
    "command run batch again": (STORE, lambda n: used(n).command("run done.csv")),
    "command again many": (STORE, on_store("again --status done --queue")),
    "command skill list": (STORE, on_store("skill list")),
    "command docs search": (STORE, on_store("docs search export failed --workspace acme")),
    "command audit export": (STORE, on_store("audit export")),
    "command audit verify": (STORE, on_store("audit verify")),
    "command audit reads": (STORE, on_store("audit reads --workspace acme")),
    "command backup": (STORE, on_store("backup b.zip")),
    "command restore": (STORE, on_store("backup b.zip", "restore b.zip")),
    "command purge": (
        STORE,
        on_store("purge --workspace acme --yes"),
    ),
    "python long ticket": (2000, lambda n: in_python([prose(n)])),
    "python many at once": (50, lambda n: in_python([f"J-42 failed. {prose(2)}" for _ in range(n)])),
    "HTTP submit_draft": (20, drafted),
    "desk upload": (1000, lambda n: used(1).post(files={"files": ("t.csv", inputs.table(n))})),
    "desk paste": (2000, lambda n: used(1).post(text=prose(n), workspace="acme")),
    "desk long task": (30, lambda n: answered(n)[0].visit("/tasks/T-1")),
    "desk trace": (30, lambda n: answered(n)[0].visit("/tasks/T-1/trace")),
    "desk webhooks": (30, lambda n: noted(n, poll=0)),
    "desk polling": (30, lambda n: noted(n, poll=1)),
}
# The same request, to a store of each size.
STEADY = {
    f"command {line}": (STORE, on_store(line))
    for line in (
        *("--help", "tasks --limit 20", "show T-1", "again T-1", "notes", "doctor", "key list"),
        *("run tickets/export-failed.eml --workspace acme", "selftest --job acme=J-42 --job globex=J-77"),
        *("grant open --workspace acme --ticket 1", "audit log --limit 20", "skill export skill-0"),
    )
} | {
    "command resume one": (STORE, lambda n: Firm(used(n)).command(f"resume T-{n + 1}")),
    "desk task": (STORE, lambda n: used(n).visit("/tasks/T-1")),
}
for way in OVER_MCP:
    GROWING |= {
        f"{way} search_docs": (STORE, lambda n, w=way: used(n).tool(w, "search_docs", query=sentence())),
        f"{way} lookup": (100, lambda n, w=way: used(1).tool(w, "list_jobs", rows=n)),
        f"{way} skills/list": (STORE, lambda n, w=way: used(n).mcp(w, "skills/list")),
        f"{way} prompts/list": (STORE, lambda n, w=way: used(n).mcp(w, "prompts/list")),
    }
    STEADY |= {
        f"{way} job": (STORE, lambda n, w=way: used(n).tool(w, "read_job_status", job_id="J-42")),
        f"{way} status": (STORE, lambda n, w=way: used(n).tool(w, "read_service_status")),
        f"{way} read a skill": (STORE, lambda n, w=way: used(n).mcp(w, "resources/read", uri=SKILL)),
    }
if "TEST_POSTGRES_URL" in os.environ:
    GROWING["command storage copy"] = (STORE, copied)


fixed_costs = {}


@cache
def floor(way):
    if way in OVER_MCP:
        return used(1).mcp(way, "tools/list")
    return (
        used(1).visit("/health")
        if way == "desk"
        else min(Firm().python("-c", "import mcp") for _ in range(3))
    )


def passes(name, size, cost_of):
    sizes = [max(2, round(size * SCALE / STEP)) * times for times in (1, STEP)]
    command = " ".join(name.split()[:2])
    if name not in STEADY and command not in fixed_costs:
        # Before the large input, whose work may go on afterwards. A server's first request also warms it up.
        fixed_costs[command] = min(cost_of(1) for _ in range(1 if name.startswith("command") else 2))
    small, large = map(cost_of, sizes)
    if name in STEADY:
        growth, limit = large / small, 2
    else:  # The least input shows the fixed cost, which would hide the growth. A third of that is noise.
        fixed = min(fixed_costs[command], small)
        growth = (large - fixed) / max(small - fixed, fixed / 3)
        limit = 2 * (sizes[1] - 1) // (sizes[0] - 1)
    unit, verdict = floor(name.split()[0]), "  TOO STEEP" * (growth > limit)
    costs = f"{small / unit:7.1f}{large / unit:7.1f}{1000 * large:8.0f}"
    print(f"{name[:34]:<34}{sizes[1]:7}{costs}{growth:7.1f}{limit:6}{verdict}", flush=True)
    return growth <= limit


def main(*words):
    cases = {
        name: case for name, case in (GROWING | STEADY).items() if any(word in name for word in words or [""])
    }
    assert cases, "No case has such a name."
    os.environ["ANTHROPIC_API_KEY"] = KEY
    print(f"{'':<34}   size  small  large   in ms growth limit")
    with stack:
        return [name for name, case in cases.items() if not passes(name, *case)]


if __name__ == "__main__":
    sys.exit(1 if main(*sys.argv[1:]) else 0)
