"""When a batch may reuse a finished packet instead of running a ticket again."""

import hashlib
import json

from inbounds_client.state.events import Started
from inbounds_client.state.handoffs import WORDING, Reason
from inbounds_client.state.packet import Packet
from inbounds_client.state.state import State
from inbounds_client.state.task_row import Setup, TaskRow
from inbounds_client.state.ticket import Ticket


def reuse_key(workspace: str | None, ticket: Ticket, setup: Setup, started: Started) -> str:
    """`started` holds the instructions, and digests of the config and of every skill that the task could load."""
    parts = [ticket, setup.profile, started]
    text = json.dumps([workspace, setup.model, *(part.model_dump_json() for part in parts)])
    return hashlib.sha256(text.encode()).hexdigest()


def key_of_finished(row: TaskRow, state: State, packet: Packet) -> str | None:
    """None if an outage or the deadline may have shaped the packet. A broken source can look like a denial."""
    if (
        state.started is None
        or packet.reason is Reason.DENIED
        or (packet.reason and WORDING[packet.reason].passing)
    ):
        return None
    if not all(packet.attempts[number - 1].not_configured for number in packet.failed_checks):
        return None
    return reuse_key(row.workspace, state.ticket, row.setup, state.started)
