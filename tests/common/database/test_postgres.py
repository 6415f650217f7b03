import socket
import sys
from contextlib import suppress

import anyio
import pytest

from inbounds_common.database.stores import open_database
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.settings import Storage
from tests.support.needs import module

OTHERS = "from pg_stat_activity where datname = current_database() and pid != pg_backend_pid()"


@pytest.fixture
def storage(postgres_url):
    return Storage(url=postgres_url, connections=3)


@pytest.fixture
def admin(postgres_url):
    with module("psycopg").connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def impatient(db, storage):
    with type(db)(storage.url, db.schema, connections=2, silence=0.5) as impatient:
        yield impatient


def test_a_silent_writer_loses_its_lock_and_its_writes(db, impatient):
    with pytest.raises(StoreError), impatient.writing() as frozen:
        frozen.execute_many("insert into notes (text) values (?)", [["frozen"]])
        with db.writing() as tx:
            tx.insert("notes", {"text": "next"})
    with impatient.writing() as tx:
        assert tx.all("select text from notes") == [{"text": "next"}]


@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
def test_a_writer_that_stops_reading_a_long_answer_loses_its_lock(db, impatient):
    with pytest.raises(StoreError), impatient.writing() as frozen:
        frozen.connection.pgconn.send_query(b"select repeat('x', 100000) from generate_series(1, 500)")
        with db.writing() as tx:
            tx.insert("notes", {"text": "next"})
        frozen.now()
    with db.reading() as tx:
        assert tx.all("select text from notes") == [{"text": "next"}]


def test_a_large_value_earns_the_time_to_send_it(impatient):
    with impatient.writing() as tx:
        tx.insert("notes", {"content": bytes(20_000_000)})
        assert tx.one("show idle_in_transaction_session_timeout") == {
            "idle_in_transaction_session_timeout": "10500ms"
        }


def test_other_locks_are_not_held_up(db):
    with db.writing("one") as one, db.writing("another") as another:
        one.insert("notes", {"text": "a"})
        assert another.all("select * from notes") == []


@pytest.mark.anyio
async def test_a_process_waits_for_a_lock_with_one_connection(db, open_notes, admin):
    def waiting():
        return admin.execute(f"select count(*) {OTHERS} and wait_event = 'advisory'").fetchone()[0]

    other = open_notes()
    async with anyio.create_task_group() as group:
        with other.writing(silence=0):
            for _ in range(10):
                group.start_soon(db.write, lambda tx: tx.now())
            while not waiting():
                await anyio.sleep(0.01)
            await db.write(lambda tx: tx.now(), lock="another")
            assert waiting() == 1


@pytest.mark.anyio
async def test_connections_are_shared_up_to_the_limit(db, admin):
    async with anyio.create_task_group() as group:
        for _ in range(12):
            group.start_soon(db.read, lambda tx: tx.all("select pg_sleep(0.05)"))
    assert admin.execute(f"select count(*) {OTHERS} and application_name = 'inbounds'").fetchone() == (3,)


def test_dead_connections_are_replaced_unseen_but_a_begun_transaction_fails(db, admin):
    with pytest.raises(StoreError), db.writing() as tx:
        with db.reading(), db.reading():
            tx.insert("notes", {"text": "lost"})
        admin.execute(f"select pg_terminate_backend(pid, 5000) {OTHERS} and application_name = 'inbounds'")
    with db.writing() as tx:
        assert tx.all("select * from notes") == []


def test_a_swallowed_error_is_not_taken_for_a_commit(db):
    with pytest.raises(StoreError, match="cannot commit"), db.writing() as tx, suppress(Exception):
        tx.execute("not SQL")


@pytest.mark.guarantee("G5")
def test_lax_defaults_of_the_database_are_overridden(storage, admin):
    admin.execute(f"alter database {admin.info.dbname} set synchronous_commit = off")
    admin.execute(f"alter database {admin.info.dbname} set default_transaction_isolation = 'repeatable read'")
    with open_database(storage, "server") as db, db.writing() as tx:
        assert tx.one("show synchronous_commit") == {"synchronous_commit": "on"}
        assert tx.one("show transaction_isolation") == {"transaction_isolation": "read committed"}


def test_the_clock_is_the_databases(db, admin, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 0.0)
    [before] = admin.execute("select date_part('epoch', now())").fetchone()
    with db.reading() as tx:
        assert tx.now() >= round(before, 3)


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "Cannot reach PostgreSQL"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{port}/db", "not a PostgreSQL URL"),
        ("mysql://me:hunter2@127.0.0.1:{port}/db", "must begin with postgresql://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, cause):
    module("psycopg")
    with socket.socket() as unheard, pytest.raises(InboundsError, match=cause) as raised:
        unheard.bind(("127.0.0.1", 0))
        open_database(Storage(url=url.format(port=unheard.getsockname()[1])), "server")
    assert "hunter2" not in str(raised.value)
