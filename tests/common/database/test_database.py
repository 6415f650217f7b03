"""What holds on both databases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inbounds_common.database import NoStore
from inbounds_common.database.stores import open_database
from inbounds_common.errors import StoreError

AWKWARD = ["it's", "100%", "%s ? $1", "back\\slash", "'); drop table notes; --", "Экспорт 导出", ""]


def texts(db):
    with db.reading() as tx:
        return [row["text"] for row in tx.all("select text from notes order by number")]


def test_values_stay_values(db):
    every_byte = bytes(range(256))
    with db.writing() as tx:
        tx.execute_many("insert into notes (text, content) values (?, ?)", [(t, every_byte) for t in AWKWARD])
        for text in AWKWARD:
            found = tx.one("select content, '?%' as mark from notes where text = ?", text)
            assert found == {"content": every_byte, "mark": "?%"}
    assert texts(db) == AWKWARD


def test_many_rows_are_all_written(db):
    with db.writing() as tx:
        tx.execute_many("insert into notes (text) values (?)", ([str(n)] for n in range(1201)))
        tx.execute_many("insert into notes (text) values (?)", [])
    assert texts(db) == [str(n) for n in range(1201)]


def test_a_failed_transaction_leaves_nothing_and_the_next_works(db):
    with pytest.raises(StoreError), db.writing() as tx:
        tx.insert("notes", {"text": "twice"})
        tx.insert("notes", {"text": "twice"})
    with db.writing() as tx:
        tx.insert("notes", {"text": "once"})
    assert texts(db) == ["once"]


def test_a_reader_keeps_its_snapshot_and_cannot_write(db):
    with db.reading() as reader:
        assert reader.all("select * from notes") == []
        with db.writing() as tx:
            tx.insert("notes", {"text": "later"})
        assert reader.all("select * from notes") == []
    assert texts(db) == ["later"]
    with pytest.raises(StoreError), db.reading() as reader:
        reader.insert("notes", {"text": "no"})


def test_writers_with_one_lock_never_overlap(open_notes):
    def count_on(db):
        for _ in range(15):
            with db.writing() as tx:
                count = len(tx.all("select 1 from notes"))
                time.sleep(0.001)
                tx.insert("notes", {"text": str(count)})

    first, second = open_notes(), open_notes()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count_on, [first, first, second, second]))
    assert texts(first) == [str(n) for n in range(60)]


def test_processes_that_start_together_migrate_once(storage):
    def start(_):
        with open_database(storage, "runtime") as db:
            db.migrate("notes", [["create table notes (number {serial}, text text)"]])
            db.migrate("more", [["insert into notes (text) values ('once')"]])
            return texts(db)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(start, range(4))) == [["once"]] * 4


def test_a_failed_migration_is_undone_and_newer_data_is_refused(db):
    first = ["insert into notes (text) values ('first')"]
    with pytest.raises(StoreError):
        db.migrate("part", [first, ["not SQL"]])
    assert texts(db) == []
    db.migrate("part", [first, ["insert into notes (text) values ('second')"]])
    assert texts(db) == ["first", "second"]
    with pytest.raises(StoreError, match="newer inbounds"):
        db.migrate("part", [first])


def test_opening_a_store_that_is_up_to_date_takes_no_migration_lock(db):
    with db.writing("migrations"):
        db.migrate("notes", [["never run"]])
    assert texts(db) == []


def test_a_reader_creates_no_store(storage):
    for _ in range(2):
        with pytest.raises(NoStore, match="There is no store"):
            open_database(storage, "server", create=False)
    assert not storage.path.exists()
    open_database(storage, "server").close()
    open_database(storage, "server", create=False).close()


@pytest.mark.anyio
async def test_being_ready_leaves_nothing_behind(db):
    await db.ready()
    assert await db.read(lambda tx: tx.all("select * from migrations")) == [{"part": "notes", "number": 1}]
