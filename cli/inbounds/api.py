"""The Python API. The names in `__all__` are all of it; everything else may change.

async with open_runtime("inbounds.toml") as runtime:
    packet = await runtime.run("My export failed.", workspace="acme")
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from os import PathLike
from pathlib import Path

import anyio

from inbounds.config import Config, load_config
from inbounds.connection import reach_server
from inbounds_client.model.protocol import Context, Model
from inbounds_client.model.providers import ScriptedModel, call
from inbounds_client.state import trail
from inbounds_client.state.events import Call, Fault, Turn
from inbounds_client.state.ledger import open_ledger
from inbounds_client.state.packet import Packet
from inbounds_client.state.ticket import Attachment, Ticket
from inbounds_client.tasks.execute import Runtime
from inbounds_common.errors import InboundsError
from inbounds_common.settings import read_tables

__all__ = [
    "Attachment",
    "Call",
    "Context",
    "Fault",
    "InboundsError",
    "Model",
    "Packet",
    "Runtime",
    "ScriptedModel",
    "Ticket",
    "Turn",
    "call",
    "open_runtime",
]


@asynccontextmanager
async def open_runtime(
    config: str | PathLike[str] | Mapping[str, object] | Config = "inbounds.toml",
) -> AsyncIterator[Runtime]:
    """Open a runtime from a config file, or from a dict of the same tables.

    With no `[server]` in the config, a server runs on loopback for as long as the block does.
    """
    if isinstance(config, Mapping):
        config = read_tables(dict(config), Config, Path.cwd(), "The config")
    settings = config if isinstance(config, Config) else load_config(Path(config))
    async with reach_server(settings) as operator:
        with open_ledger(settings.storage) as db:
            runtime = Runtime(settings, db, operator)
            try:
                with runtime.claims.heartbeat():
                    async with trail.delivering(db, operator):
                        yield runtime
            finally:
                with anyio.CancelScope(shield=True):
                    await runtime.models.aclose()
