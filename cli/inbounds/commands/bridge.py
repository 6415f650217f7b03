"""`inbounds bridge` relays MCP from stdio to a remote server."""

import sys

import click

from inbounds.relay import Relay
from inbounds_common.settings import secret


@click.command()
@click.argument("url")
def bridge(url: str) -> None:
    """Relay stdio to the server at URL, with the key in INBOUNDS_TOKEN. It needs no config and no data."""
    try:
        relay = Relay(url, secret("INBOUNDS_TOKEN") or "")
    except ValueError as problem:
        raise click.ClickException(str(problem)) from None
    relay.run(sys.stdin.buffer, sys.stdout.buffer)
