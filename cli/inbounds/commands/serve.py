"""`inbounds serve` runs the MCP server, and `inbounds bridge` relays stdio to a remote one."""

import socket
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from inbounds.__main__ import put_off_collecting
from inbounds.options import address_option, config_option, config_path
from inbounds_common.settings import secret

if TYPE_CHECKING:
    from inbounds.config import Config


@click.command()
@address_option("Serve Streamable HTTP at /mcp. Without it: stdio, with the credential in INBOUNDS_TOKEN.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="With --http: this many processes, such as one for each core.",
)
@config_option
def serve(address: tuple[str, int] | None, workers: int) -> None:
    """Serve the tools and the skills over MCP. The log goes to stderr, as JSON lines."""
    if address is None:
        if workers > 1:
            raise click.UsageError("--workers goes with --http.")
        if not secret("INBOUNDS_TOKEN"):
            raise click.ClickException(
                "Serving over stdio needs a credential in INBOUNDS_TOKEN. `inbounds connect HOST` makes one."
            )
        _serve(config_path(), None)
        return

    from inbounds_common.serving import listen

    with listen(*address) as listener:
        if workers == 1:
            _serve(config_path(), listener)
        else:
            sys.exit(_serve_with_workers(config_path(), listener, workers))


def _serve(path: Path, listener: socket.socket | None, *, is_worker: bool = False) -> None:
    if is_worker:
        put_off_collecting()
    import anyio

    config = _server_config(path)

    from inbounds.admin.retention import start_retention
    from inbounds_server.telemetry import exporting_traces, log_as_json
    from inbounds_server.transport.serve import serve_stdio

    log_as_json()
    if not is_worker:
        start_retention(config)
    with exporting_traces():
        if listener is None:
            anyio.run(serve_stdio, config, secret("INBOUNDS_TOKEN") or "")
        else:
            from inbounds_common import metrics
            from inbounds_server.transport.serve import serve_http

            metrics.start()
            anyio.run(serve_http, config, listener, backend_options={"use_uvloop": sys.platform != "win32"})


def _serve_with_workers(path: Path, listener: socket.socket, count: int) -> int:
    import anyio

    from inbounds.admin.retention import start_retention
    from inbounds_server.service import open_service
    from inbounds_server.telemetry import log_as_json
    from inbounds_server.transport.guards import authenticator_for
    from inbounds_server.transport.serve import run_workers

    async def try_once() -> None:
        """Start once here, so a bad config or store gives one message and not one for each worker."""
        async with open_service(_server_config(path)) as service:
            authenticator_for(service)

    anyio.run(try_once)
    log_as_json()
    start_retention(_server_config(path))
    return run_workers(count, partial(_serve, path, listener, is_worker=True))


def _server_config(path: Path) -> "Config":
    from inbounds.config import load_config

    config = load_config(path)
    if config.server is not None:
        raise click.ClickException(
            f"This config has [server]. To reach it by stdio, run `inbounds bridge {config.server.url}`."
        )
    return config


@click.command()
@click.argument("url")
def bridge(url: str) -> None:
    """Relay stdio to the server at URL, with the key in INBOUNDS_TOKEN. It needs no config and no data."""
    from inbounds.relay import Relay

    try:
        relay = Relay(url, secret("INBOUNDS_TOKEN") or "")
    except ValueError as problem:
        raise click.ClickException(str(problem)) from None
    relay.run(sys.stdin.buffer, sys.stdout.buffer)
