import json
from typing import get_args

import pytest
from click.testing import CliRunner

from inbounds.api import open_runtime
from inbounds.main import main
from inbounds_common.database.stores import Store, open_database
from inbounds_server.audit.log import all_rows
from inbounds_server.audit.verify import verify
from inbounds_server.core.store import open_store
from tests.support.firm import make_firm
from tests.support.queues import enqueue, finished, working
from tests.support.runtime import TICKET

# A part that the copy knows nothing about. Its first table comes to refer to its second.
LATER_PART = [
    ["create table pins (number {serial}, picture {bytes}, weight double precision, note text)"],
    [
        "create table boards (name text primary key)",
        "alter table pins add column board text references boards (name) on delete cascade",
        "create unique index pins_by_note on pins (note) where board is not null",
    ],
]
PIN = {"picture": bytes(range(256)), "weight": 0.1 + 0.2, "note": "tab\t\\N\nСтрока", "board": "b"}


@pytest.fixture
def firm(tmp_path):
    return make_firm(tmp_path)


def point_at(firm, url, key="url"):
    with (firm.folder / "inbounds.toml").open("a") as config:
        config.write(f'[storage]\n{key} = "{url}"\n')


def copy(firm, *options):
    return CliRunner().invoke(
        main, ["storage", "copy", *options, "--config", firm.folder], catch_exceptions=False
    )


def everything(storage):
    found = {}
    for store in get_args(Store):
        with open_database(storage, store) as db, db.reading() as tx:
            for table in tx.tables():
                found[store, table] = sorted(tx.all(f"select * from {table}"), key=repr)
    return found


def add_pins(storage, store, *pins):
    with open_database(storage, store) as db:
        db.migrate("later", LATER_PART)
        with db.writing() as tx:
            tx.execute("insert into boards values ('b') on conflict do nothing")
            for pin in pins:
                tx.insert("pins", pin)


@pytest.mark.anyio
@pytest.mark.guarantee("G9")
async def test_a_deployment_goes_on_where_it_stood(firm, postgres_url):
    async with open_runtime(firm.config) as runtime:
        packet = await runtime.run(TICKET, workspace="acme")
        queued, purged = await enqueue(runtime), await enqueue(runtime)
        await runtime.db.write(lambda tx: tx.execute("delete from tasks where id = ?", purged.id))
    add_pins(on_sqlite := firm.config.storage, "runtime", PIN)
    before = everything(on_sqlite)
    point_at(firm, postgres_url)
    open_store(firm.config.storage).close()  # as `doctor` would: empty tables are no obstacle

    counts = json.loads(copy(firm, "--json").stdout)
    assert everything(firm.config.storage) == before == everything(on_sqlite)
    assert counts["server"]["audit"] == len(before["server", "audit"]) > 0
    assert counts["docs"]["passages"] > 0 and counts["runtime"]["pins"] == 1
    assert firm.rows("select 1 from pg_indexes where indexname = 'pins_by_note'", store="runtime")

    async with open_runtime(firm.config) as runtime, working(runtime):
        assert await runtime.packet("T-1") == packet
        assert (await finished(runtime, queued)).reply == packet.reply
        assert (await runtime.run(TICKET, workspace="acme")).task_id == "T-4"
    with open_store(firm.config.storage) as db:
        verdict = verify(all_rows(db))
    assert verdict.problems == [] and verdict.rows > counts["server"]["audit"]


def test_a_target_with_data_is_refused_whole(firm, postgres_url):
    firm.key("workspace", "acme")
    point_at(firm, postgres_url)
    add_pins(firm.config.storage, "docs", PIN)
    before = everything(firm.config.storage)
    refused = copy(firm)
    assert refused.exit_code == 1 and "already holds data in inbounds_docs.boards" in refused.stderr
    assert everything(firm.config.storage) == before


def test_a_value_that_cannot_be_stored_leaves_the_target_empty(firm, postgres_url):
    firm.key("workspace", "acme")
    add_pins(firm.config.storage, "runtime", {"note": "private\x00"})
    point_at(firm, postgres_url)
    failed = copy(firm)
    assert failed.exit_code == 1 and "The table pins" in failed.stderr and "private" not in failed.stderr
    assert not any(everything(firm.config.storage).values())


def test_runtime_url_alone_moves_only_the_runtime(firm, postgres_url):
    add_pins(firm.config.storage, "runtime", PIN)
    point_at(firm, postgres_url, "runtime_url")
    assert json.loads(copy(firm, "--json").stdout) == {"runtime": {"boards": 1, "pins": 1}}


def test_it_says_which_end_is_missing(firm, tmp_path):
    assert "set [storage] url" in copy(firm).stderr
    (tmp_path / "inbounds.toml").write_text('[storage]\nurl = "${NEVER_READ}"\npath = "elsewhere"')
    assert "There is no SQLite store in" in copy(firm).stderr
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    "command",
    [
        "tasks",
        "show T-1",
        "trace T-1",
        "report",
        "key list",
        "grant list",
        "docs search exports --workspace acme",
        "audit reads --workspace acme",
    ],
)
def test_a_command_that_only_reads_creates_nothing(tmp_path, command):
    (tmp_path / "inbounds.toml").touch()
    done = CliRunner().invoke(main, [*command.split(), "--config", tmp_path], catch_exceptions=False)
    assert done.exit_code in (0, 1), done.output
    assert [path.name for path in tmp_path.iterdir()] == ["inbounds.toml"]
