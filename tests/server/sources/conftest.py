import pytest
from pydantic import TypeAdapter

from inbounds_server.sources.jobs import Jobs
from inbounds_server.sources.lookups import Lookup
from inbounds_server.sources.settings import JobsSettings, LookupSettings
from tests.support.upstream import Upstream


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
async def jobs(tmp_path):
    """Opens a job source from the keys of a [jobs] section."""
    opened = []

    def open_with(**keys):
        opened.append(Jobs(TypeAdapter(JobsSettings).validate_python(keys), tmp_path))
        return opened[-1]

    yield open_with
    for source in opened:
        await source.aclose()


@pytest.fixture
async def lookup(tmp_path):
    """Opens a lookup from the keys of a [[lookups]] section."""
    opened = []

    def open_with(**keys):
        keys = {"name": "list_jobs", "description": "The latest jobs."} | keys
        opened.append(Lookup(TypeAdapter(LookupSettings).validate_python(keys), tmp_path))
        return opened[-1]

    yield open_with
    for source in opened:
        await source.aclose()
