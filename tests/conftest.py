import logging
import os

import pytest
from hypothesis import settings

from tests.support.needs import NO_SHARED

pytest_plugins = ["tests.support.databases"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True, scope="session")
def no_live_credentials():
    """No test can reach a real model or deployment through the developer's environment."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "INBOUNDS_")):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def no_leftover_json_log():
    """`desk` and `worker` set up their process's log, which would add lines to later tests' stderr."""
    yield
    root = logging.getLogger()
    root.handlers = [handler for handler in root.handlers if type(handler).__name__ != "JsonLines"]
    for package in ("inbounds_client", "inbounds_desk", "inbounds_server"):
        logging.getLogger(package).setLevel(logging.NOTSET)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and NO_SHARED not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr}"
    return report
