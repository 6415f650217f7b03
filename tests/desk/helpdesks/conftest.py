from contextlib import ExitStack

import pytest

from inbounds_desk.helpdesks import helpdesk, outbox, vendor
from tests.desk.web.support import ORGANIZATIONS, running_desk
from tests.support.firm import make_firm


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """`connect(Zendesk)` gives that help desk, and a running desk that is set up for it."""
    monkeypatch.setattr(vendor, "RETRY_SECONDS", (0.05,))
    monkeypatch.setattr(outbox, "SCAN_SECONDS", 0.05)
    monkeypatch.setattr(helpdesk, "IDLE_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(kind, more="burst_seconds = 0", config=None, storage=None, organizations=""):
            theirs = stack.enter_context(kind())
            extra = f"{getattr(theirs, config or 'config')}{more}\n{ORGANIZATIONS}{organizations}"
            return theirs, stack.enter_context(
                running_desk(make_firm(tmp_path, extra=extra, storage=storage))
            )

        yield start
