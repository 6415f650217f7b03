"""Fill the demo's desk with the sample firm's tickets, and open it in a browser."""

import os
import sys
import threading
import webbrowser

from inbounds_desk.tickets.incoming import Incoming
from inbounds_desk.tickets.read import read_tickets
from inbounds_desk.web.context import Desk

# The workspace that a person would pick. Without one, the lookup or the visitor decides.
_SAMPLE_TICKETS = {
    "large-export.txt": None,
    "another-workspace.txt": "acme",
    "inbox.csv": None,
    "export-failed.eml": "acme",
}


async def add_sample_tickets(desk: Desk) -> None:
    for name, workspace in _SAMPLE_TICKETS.items():
        for item in read_tickets(desk.runtime.settings.folder / "tickets" / name, desk.read_options):
            if not isinstance(item, Incoming):
                continue
            message = item.as_message([workspace] if workspace else desk.lookup.candidates(item))
            arrival = await desk.runtime.submit(message, desk.setup, always=False, hold=True)
            if arrival.is_new and arrival.task.workspace:
                await desk.runtime.work(arrival.task)


def open_in_browser(link: str) -> None:
    # With no screen, Python would start a text browser in this very terminal.
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
