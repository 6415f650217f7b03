import pytest

from inbounds_common.database.stores import open_database

NOTES = [["create table notes (number {serial}, text text unique, content {bytes})"]]


@pytest.fixture
def open_notes(storage):
    """Each call opens the store anew, as another process would."""
    opened = []

    def open_notes():
        opened.append(db := open_database(storage, "server"))
        db.migrate("notes", NOTES)
        return db

    yield open_notes
    for db in opened:
        db.close()


@pytest.fixture
def db(open_notes):
    return open_notes()
