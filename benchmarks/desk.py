"""The desk's pages with 100,000 tasks, against the same pages with 1,000. Real HTTP, the key's check included.

Pass a PostgreSQL URL whose user may create databases to measure there instead of on SQLite.
TASKS in the environment replaces the 100,000.
"""

import os
import platform
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from inbounds.api import Ticket
from inbounds_common.settings import Storage
from inbounds_desk.web import search
from tests.desk.web.support import RunningDesk, running_desk
from tests.support.firm import make_firm

SMALL, LARGE = 1000, int(os.environ.get("TASKS", 100_000))
WORKSPACES = 200
ROUNDS = 9
MOST_SLOWDOWN = 4
WORDS = ("export", "import", "invoice", "report", "failed", "since", "please", "workspace", "экспорт", "导出")
# Who asks for what. `all` has every workspace, and `few` has three. Only `large` fills a page at both sizes.
PAGES = {
    "the queue": ("all", "/"),
    "the queue, for 3 workspaces": ("few", "/"),
    "handoffs of one workspace": ("all", "/?view=handoffs&workspace=w7"),
    "the queue of a large workspace": ("all", "/?workspace=large"),
    "the oldest page": ("all", "/?view=all&before=60"),
    "search, many hits": ("all", "/?q=invoice"),
    "search, one old hit": ("all", "/?q=J-000020"),
    "search, one old hit, 3 words": ("all", "/?q=failed+since+J-000020"),
    "a task": ("all", "/tasks/T-1"),
    "the report on 200 tasks": ("all", "/report"),
}
EXPORT = {"the export of 200 verdicts": ("all", "/verdicts.jsonl?days=30")}


def fill(desk: RunningDesk, size: int) -> None:
    """One real task, and copies of its row with other tickets of about 400 characters. One in ten is a handoff."""
    desk.run()
    [real] = desk.firm.rows("select * from tasks", store="runtime")
    del real["number"]
    insert = f"insert into tasks ({', '.join(real)}) values ({', '.join('?' * len(real))})"
    chance = random.Random(1)
    for first in range(2, size + 1, 1000):
        tasks, tickets = [], []
        for number in range(first, min(first + 1000, size + 1)):
            words = chance.choices(WORDS, k=60)
            ticket = Ticket(subject=" ".join(words[:4]), body=f"J-{number:06} {' '.join(words)}")
            changed = {
                "id": str(uuid.UUID(int=chance.getrandbits(128))),
                "thread": str(number),
                "workspace": "large" if number % 10 == 5 else f"w{chance.randrange(WORKSPACES)}",
                "subject": ticket.subject,
                "created_at": real["created_at"] - (0 if number > size - 200 else 60 * 86400),
                "result": "handoff" if number % 10 == 0 else "draft",
            }
            tasks.append(list((real | changed).values()))
            tickets.append((changed["id"], ticket.model_dump_json()))
        with desk.desk.db.writing() as tx:
            tx.execute_many(insert, tasks)
            tx.execute_many("insert into tickets (task_id, ticket) values (?, ?)", tickets)
    with desk.desk.db.writing() as tx:
        copy = "insert into packets (task_id, packet) select id, packet from tasks, packets where number > ?"
        tx.execute(copy, size - 200)


def measure(desks: dict[int, RunningDesk], people: dict, pages: dict = PAGES) -> float:
    """Print each page's times, and return the worst ratio."""
    worst = 0.0
    for desk in desks.values():
        if desk.firm.config.storage.url:  # as autovacuum would have by now
            with desk.desk.db.writing() as tx:
                tx.execute("analyze")
    for name, (who, path) in pages.items():
        times: dict[int, list[float]] = {size: [] for size in desks}
        for _ in range(ROUNDS):
            for size in desks:  # in turn, so that both meet the same load
                began = time.perf_counter()
                people[size, who].get(path).raise_for_status()
                times[size].append(1000 * (time.perf_counter() - began))
        small, large = (statistics.median(times[size]) for size in desks)
        print(f"  {name:<30}{small:6.0f} ms{large:6.0f} ms{large / small:6.1f}x")
        worst = max(worst, large / small)
    return worst


@contextmanager
def new_storage(admin_url: str | None) -> Iterator[Storage | None]:
    if admin_url is None:
        yield None
        return
    import psycopg

    name = f"desk_benchmark_{uuid.uuid4().hex}"
    with psycopg.connect(admin_url, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        try:
            yield Storage(url=f"{admin_url.rpartition('/')[0]}/{name}")
        finally:
            admin.execute(f"drop database {name} with (force)")


def main(admin_url: str | None = None) -> None:
    print(f"{'PostgreSQL' if admin_url else 'SQLite'}, {platform.machine()}. Medians of {ROUNDS}.")
    with ExitStack() as stack:
        desks, people = {}, {}
        for size in (SMALL, LARGE):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            firm = make_firm(folder, storage=stack.enter_context(new_storage(admin_url)))
            desk = desks[size] = stack.enter_context(running_desk(firm))
            fill(desk, size)
            began = time.perf_counter()
            search.catch_up(desk.desk.db)
            print(
                f"Indexing {size:,} tasks that the desk has never seen: {time.perf_counter() - began:.1f} s"
            )
            people[size, "all"] = stack.enter_context(desk.person("all", "*"))
            people[size, "few"] = stack.enter_context(desk.person("few", "w1", "w2", "w3"))
        print(f"{'None reviewed':<32}{SMALL:9,}{LARGE:9,}  ratio")
        worst = measure(desks, people)
        for size, desk in desks.items():
            with desk.desk.db.writing() as tx:
                tx.execute("update desk_cards set standing = 'accepted' where number <= ?", size - 200)
        print("All but the newest 200 reviewed")
        worst = max(worst, measure(desks, people))
        for size, desk in desks.items():
            with desk.desk.db.writing() as tx:
                given = "select id, 'accepted', 'ann', created_at from tasks where number > 1"
                tx.execute(f"insert into desk_verdicts (task_id, verdict, reviewer, at) {given}")
            assert people[size, "all"].get("/verdicts.jsonl?days=30").text.count("\n") == 200
        print("All reviewed")
        worst = max(worst, measure(desks, people, EXPORT))
    sys.exit(0 if worst <= MOST_SLOWDOWN else f"A page took over {MOST_SLOWDOWN} times as long.")


if __name__ == "__main__":
    main(*sys.argv[1:])
