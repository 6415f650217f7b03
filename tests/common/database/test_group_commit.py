import asyncio
import sqlite3
import threading
from contextlib import closing

import anyio
import pytest

from inbounds_common.database.sqlite import Sqlite
from inbounds_common.errors import StoreError

pytestmark = pytest.mark.anyio
only_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("storage", ["postgres"], indirect=True)


def add(text):
    def work(tx):
        tx.insert("notes", {"text": text})
        return tx

    return work


async def texts(db):
    return {row["text"] for row in await db.read(lambda tx: tx.all("select text from notes"))}


async def as_one_group(db, other, works):
    """What each returned or raised. They all wait while `other` holds the lock, and so must this loop not."""
    outcomes = [None] * len(works)

    async def write(number):
        try:
            outcomes[number] = await db.write_briefly(works[number])
        except Exception as error:
            outcomes[number] = error

    async with anyio.create_task_group() as group:
        with other.writing():
            for number in range(len(works)):
                group.start_soon(write, number)
            await anyio.wait_all_tasks_blocked()
            assert outcomes == [None] * len(works)
    return outcomes


@only_sqlite
async def test_waiting_writes_share_a_transaction(db, open_notes):
    transactions = await as_one_group(db, open_notes(), [add(str(n)) for n in range(40)])
    assert len(set(transactions)) == 2
    assert len(await texts(db)) == 40


@only_sqlite
async def test_a_write_that_fails_takes_no_other_with_it(db, open_notes):
    def raises(tx):
        add("half done")(tx)
        raise KeyError

    outcomes = await as_one_group(db, open_notes(), [add("a"), raises, add("a"), add("b")])
    assert [type(outcome) for outcome in outcomes[1:3]] == [KeyError, StoreError]
    assert outcomes[0] is outcomes[3]
    assert await texts(db) == {"a", "b"}


@pytest.mark.guarantee("G5")
@only_sqlite
async def test_no_write_succeeds_if_their_commit_fails(db, open_notes):
    table = "create table links (note bigint references notes (number) deferrable initially deferred)"
    db.migrate("links", [[table]])
    works = [add("a"), lambda tx: tx.insert("links", {"note": 99})]
    assert [type(outcome) for outcome in await as_one_group(db, open_notes(), works)] == [StoreError] * 2
    assert await texts(db) == set()
    await db.write(add("a"))
    assert await texts(db) == {"a"}


async def together(db, works):
    """What each returned or raised, when all are sent at once under locks that have been used before."""
    locks = [f"/{number}" for number in range(len(works))]
    for lock in locks:
        await db.write_briefly(look, lock)
    writes = (db.write_briefly(work, lock) for work, lock in zip(works, locks, strict=True))
    return await asyncio.gather(*writes, return_exceptions=True)


def look(tx):
    return tx.all("select text from notes where text = ?", "a")


async def test_brief_writes_under_different_locks_share_a_transaction(db):
    assert len(set(await together(db, [add(str(n)) for n in range(5)]))) == 1
    assert len(await texts(db)) == 5


@pytest.mark.guarantee("G5")
@pytest.mark.parametrize("failure", [KeyError, StoreError])
async def test_a_brief_write_that_fails_takes_no_other_with_it(db, failure):
    def fails(tx):
        add("half done")(tx)
        if failure is KeyError:
            raise KeyError
        add("half done")(tx)

    outcomes = await together(db, [add("a"), fails, add("b")])
    assert [isinstance(outcome, Exception) and type(outcome) for outcome in outcomes] == [
        False,
        failure,
        False,
    ]
    assert await texts(db) == {"a", "b"}


@only_postgres
async def test_a_busy_lock_holds_up_no_other_write_of_its_group(db, open_notes):
    for lock in ("/busy", "/free"):
        await db.write_briefly(look, lock)
    with open_notes().writing("/busy", silence=0) as holder:
        add("a")(holder)
        waiting = asyncio.ensure_future(db.write_briefly(look, "/busy"))
        assert await db.write_briefly(look, "/free") == []
        assert not waiting.done()
    assert await waiting == [{"text": "a"}]


@only_postgres
async def test_a_group_that_hangs_holds_up_no_later_one_for_long(db):
    for lock in ("/hung", "/later"):
        await db.write_briefly(look, lock)
    begun, go_on = threading.Event(), threading.Event()
    hung = asyncio.ensure_future(db.write_briefly(lambda tx: (begun.set(), go_on.wait(10)), "/hung"))
    await anyio.to_thread.run_sync(begun.wait)
    await db.write_briefly(add("a"), "/later")
    assert not hung.done()
    go_on.set()
    await asyncio.wait([hung])


@pytest.mark.guarantee("G4")
@only_postgres
async def test_a_group_that_loses_its_connection_is_not_run_again(db, open_notes):
    runs, other = [], open_notes()

    def cut_off(tx):
        runs.append(tx)
        with other.reading() as admin:
            admin.all("select pg_terminate_backend(?::integer, 5000)", tx.connection.info.backend_pid)

    assert [type(outcome) for outcome in await together(db, [add("a"), cut_off])] == [StoreError] * 2
    assert len(runs) == 1


async def test_a_write_that_has_begun_outlasts_its_callers_cancellation(db):
    begun, go_on = threading.Event(), threading.Event()

    def slow(tx):
        begun.set()
        go_on.wait()
        add("kept")(tx)

    async with anyio.create_task_group() as group:
        group.start_soon(db.write, slow)
        await anyio.to_thread.run_sync(begun.wait)
        group.cancel_scope.cancel()
        threading.Timer(0.05, go_on.set).start()
        await db.write(add("never begun"))
    assert await texts(db) == {"kept"}


@pytest.mark.guarantee("G5")
async def test_brief_writes_are_committed_before_they_return(db, open_notes):
    other = open_notes()
    db.migrate(
        "links",
        [["create table links (note bigint references notes (number) deferrable initially deferred)"]],
    )

    async def write_and_look(text):
        await db.write_briefly(add(text))
        with other.reading() as tx:
            assert tx.one("select 1 from notes where text = ?", text)

    async with anyio.create_task_group() as group:
        for number in range(40):
            group.start_soon(write_and_look, str(number))
    for failing in (add("1"), lambda tx: tx.insert("links", {"note": 99})):  # at once, and at the commit
        with pytest.raises(StoreError):
            await db.write_briefly(failing)
    await write_and_look("after")


async def test_a_write_waits_for_another_program_off_the_event_loop(tmp_path):
    with Sqlite(tmp_path / "a.db") as db, closing(sqlite3.connect(db.path, isolation_level=None)) as other:
        db.migrate("notes", [["create table notes (text text)"]])
        other.execute("begin immediate")
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: db.write_briefly(add("a")))
            await anyio.wait_all_tasks_blocked()
            other.execute("commit")
        assert await texts(db) == {"a"}


@pytest.mark.parametrize("brief", [False, True])
async def test_a_closed_database_says_so(db, brief):
    db.close()
    with pytest.raises(StoreError, match="closed"):
        await (db.write_briefly if brief else db.write)(add("a"))
    with pytest.raises(StoreError, match="closed"), db.writing():
        pass
