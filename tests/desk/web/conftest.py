import pytest

from tests.desk.web.support import CONFIG, Person, running_desk
from tests.support.browser import chromium
from tests.support.firm import make_firm


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Shared by a module's tests, each of which adds its own tasks."""
    with running_desk(make_firm(tmp_path_factory.mktemp("firm"), extra=CONFIG)) as running:
        yield running


@pytest.fixture(scope="module")
def ann(desk):
    with desk.person("ann", "acme") as person:
        yield person


@pytest.fixture(scope="module")
def root(desk):
    with desk.person("root", "*") as person:
        yield person


@pytest.fixture
def stranger(desk):
    desk.desk.failed_sign_ins.clear()
    with Person(desk.url) as person:
        yield person


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(browser, desk):
    """Signed in as ann. One page for most tests, since each new one costs a process."""
    with desk.page(browser, "ann", "acme") as page:
        yield page


@pytest.fixture(scope="module")
def bobs_page(browser, desk):
    with desk.page(browser, "bob", "*") as page:
        yield page
