"""Saves a small deployment in today's format: `python -m tests.released.make NUMBER`.

Run it for each release that adds a migration or a stored field. Never change a saved one.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from inbounds_client.state import ledger
from inbounds_desk.web import reviews
from inbounds_desk.web.store import migrate_desk
from tests.support.cli import invoke
from tests.support.firm import make_firm
from tests.support.skill_files import skill_md, write_files

CHANGES = [
    "key create --operator dana --workspaces acme",
    "skill add refunds --workspace acme",
    "grant open --workspace acme --ticket 4711",
    "key create --seat dana --expires 9999d",
    "grant open --workspace acme --ticket 4712 --drafts --ticket-file own.txt",
    "run own.txt --workspace acme --skill refunds",
    "run foreign.txt --workspace acme",
    "run own.txt --workspace acme --queue",
]
REPORTS = [
    *(
        f"{command} --json"
        for command in ("tasks", "show T-1", "show T-2", "trace T-1", "key list", "audit log")
    ),
    "skill list --workspace acme --json",
    "docs search editor --workspace acme --json",
    "desk export",
]


def report(command):
    return [json.loads(line) for line in invoke(*command.split()).stdout.splitlines()]


def save_deployment(archive):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        firm = make_firm(Path(scratch))
        tickets = {"own.txt": "Экспорт J-1 не работает.", "foreign.txt": "And J-9?"}
        write_files(firm.folder, {**tickets, "refunds/SKILL.md": skill_md()})
        for command in CHANGES:
            invoke(*command.split())
        with ledger.open_ledger(firm.config.storage) as db:
            migrate_desk(db)
            with db.writing() as tx:
                reviews.record(
                    tx, ledger.find(tx, "T-1"), "dana", reviews.Decision("accepted", "", "Edited.")
                )
        Path("reports.json").write_text(json.dumps({command: report(command) for command in REPORTS}))
        Path("checkpoint.json").write_text(invoke("audit", "checkpoint").stdout)
        shutil.make_archive(str(archive), "zip")


if __name__ == "__main__":
    os.environ["LOGNAME"] = "dana"
    save_deployment(Path(__file__).absolute().with_name(f"format-{int(sys.argv[1])}"))
