import uuid
from functools import partial

import pytest

from inbounds_client.state.ledger import open_ledger
from inbounds_common.settings import Storage
from tests.support.sandbox import approved


@pytest.fixture
def db(tmp_path):
    with open_ledger(Storage(path=tmp_path / ".inbounds")) as database:
        yield database


@pytest.fixture
def sandbox(db, tmp_path):
    """`await sandbox(**settings)` gives a shell with one approved skill."""
    return partial(approved, db, tmp_path / ".inbounds")


@pytest.fixture
def nap():
    """A length of sleep by which a test knows its own command."""
    return f"300.{uuid.uuid4().int % 10**9}"
