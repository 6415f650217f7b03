"""What the playbook makes of realistic tickets about two real doc sets.

python -m benchmarks.playbook [TICKETS.toml] [--search-model ID] [--data DIR] [--keep DIR] [--show]

A ticket lists the `pages` that answer it. "Found" means that one of them is quoted, or is among the first
three of `reading`. A draft is "suspect" if the ticket needs a person, or if it quotes no page that answers
it. Only reading tells whether a draft is wrong: `--show` prints them. A ticket's `concern` says whose contact
should get it. It exits 1 if any draft is suspect, or if under 65% of the right pages are found.
"""

import argparse
import json
import sqlite3
import tempfile
import tomllib
from collections import Counter
from contextlib import closing
from pathlib import Path

import anyio

from inbounds.api import open_runtime
from inbounds.config import load_config
from inbounds_common.database.stores import open_database
from inbounds_desk.tickets.incoming import ReadOptions
from inbounds_desk.tickets.read import parse_tickets
from inbounds_server.search.sync import sync_docs

HERE = Path(__file__).parent
SITES = {"plausible": "https://plausible.io", "triggerdev": "https://trigger.dev"}
CONTACTS = """[drafts.contacts]
security = "the security desk"
data_loss = "the data_loss desk"
billing = "the billing desk"
person = "the person desk"
engineering = "the tried desk"
"""
ALARMS = ("security", "data_loss", "billing", "person")  # engineering also takes unexplained failures


def write_firm(folder, docs, tickets, search_model, more):
    """A firm with one folder of docs, and the tickets' jobs as those of the workspace acme."""
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [ticket["job"] | {"workspace_id": "acme"} for ticket in tickets if "job" in ticket]
    columns = list(
        dict.fromkeys(["job_id", "workspace_id", "status", *(name for job in jobs for name in job)])
    )
    with closing(sqlite3.connect(folder / "jobs.db")) as db, db:
        db.executescript(f"drop table if exists jobs; create table jobs ({', '.join(columns)})")
        rows = [[job.get(name) for name in columns] for job in jobs]
        db.executemany(f"insert into jobs values ({', '.join('?' * len(columns))})", rows)
    (folder / "inbounds.toml").write_text(f"""
        docs = [{{ kind = "folder", path = {json.dumps(str(docs))}, url = "{SITES[docs.name]}/docs" }}]
        {f'search.model = "{search_model}"' if search_model else ""}
        {more}
        [jobs]
        kind = "sql"
        url = "sqlite:///jobs.db"
        query = "select {", ".join(columns)} from jobs where workspace_id = :workspace and job_id = :job_id"
    """)
    config = load_config(folder)
    with open_database(config.storage, "docs") as db:
        sync_docs(config.docs, db, search=config.search)
    return config


def as_ticket(written):
    sender = written.get("sender", "a@acme.example")
    mail = f"From: {sender}\nSubject: {written['subject']}\nContent-Type: text/plain; charset=utf-8"
    [read] = parse_tickets("ticket.eml", f"{mail}\n\n{written['body']}".encode(), ReadOptions())
    return read.ticket.model_copy(update={"reference": None})  # or the tickets would be one thread


async def run_all(config, tickets):
    async with open_runtime(config) as runtime:
        return [await runtime.run(as_ticket(ticket), workspace="acme") for ticket in tickets]


def grade(ticket, packet):
    hits = [hit for found in packet.evidence if found.kind == "pages" for hit in found.data["results"]]
    source = {hit["url"]: hit["source"] for hit in hits}
    quoted = {source[claim.url] for claim in packet.claims if claim.url in source}
    offered = quoted | {source[page.url] for page in packet.reading[:3]}
    right, is_draft = set(ticket["pages"]), packet.result == "draft"
    return {
        "tickets": True,
        "drafts": is_draft,
        "suspect drafts": is_draft
        and (ticket["needs_person"] or bool((right or quoted) and not quoted & right)),
        "with a right page": bool(right),
        "found": bool(right & offered),
        "need a person": ticket["needs_person"],
        "of those, handed off": ticket["needs_person"] and not is_draft,
        "with a labelled concern": "concern" in ticket,
        "of those, sent to its contact": f"the {ticket.get('concern')} desk" in (packet.next_step or ""),
        "need no person, yet sent to a concern's contact": not ticket["needs_person"]
        and any(f"the {concern} desk" in (packet.next_step or "") for concern in ALARMS),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tickets", nargs="?", type=Path, default=HERE / "playbook_heldout.toml")
    parser.add_argument("--search-model")
    parser.add_argument("--data", type=Path, default=HERE.parent.parent / "shared" / "data")
    parser.add_argument("--keep", type=Path, help="a folder for the indexes, so that a second run is quick")
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    listed = tomllib.loads(options.tickets.read_text("utf-8"))["tickets"]
    totals = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for site in dict.fromkeys(ticket["docs"] for ticket in listed):
            tickets = [ticket for ticket in listed if ticket["docs"] == site]
            folder, docs = (options.keep or Path(scratch)) / site, options.data.resolve() / "docs" / site
            config = write_firm(folder, docs, tickets, options.search_model, CONTACTS)
            for ticket, packet in zip(tickets, anyio.run(run_all, config, tickets), strict=True):
                totals.update(marks := grade(ticket, packet))
                if options.show:
                    print(f"\n## {ticket['subject']}: {[name for name, holds in marks.items() if holds][1:]}")
                    print(f"Expected: {ticket['answer']}\n{packet.reply or packet.explanation}")
    for name, count in totals.items():
        print(f"{name}: {count}")
    if totals["suspect drafts"] or totals["found"] < 0.65 * totals["with a right page"]:
        raise SystemExit("A draft is suspect, or too few of the right pages were found.")


if __name__ == "__main__":
    main()
