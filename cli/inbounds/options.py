"""Options that many commands share."""

import getpass
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from inbounds_common.times import seconds_in

if TYPE_CHECKING:
    from inbounds.config import Config

F = TypeVar("F", bound=Callable[..., object])


def _remember(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        ctx.meta["config"] = path


# Accepted before or after the command's name.
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    callback=_remember,
    expose_value=False,
    help="The config file. Default: $INBOUNDS_CONFIG, or ./inbounds.toml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
concurrency_option = click.option(
    "--concurrency", type=click.IntRange(1, 500), default=8, show_default=True, help="Tasks at a time."
)
queue_option = click.option(
    "--queue", is_flag=True, help="Leave the tasks for `inbounds worker` or the desk."
)
_STATUSES = ("unassigned", "queued", "running", "done", "draft", "handoff")


def _reason(name: str) -> str:
    from inbounds_client.state.handoffs import Reason

    if name not in list(Reason):
        raise ValueError(f"choose from {', '.join(Reason)}")
    return name


def filter_options(command: F) -> F:
    """Add the options that `ledger.newest` takes."""
    for option in (
        click.option("--older-than", type=seconds_in, metavar="AGE", help="Only tasks older than, say, 7d."),
        click.option("--newer-than", type=seconds_in, metavar="AGE", help="Only tasks newer than, say, 2h."),
        click.option(
            "--reason",
            type=_reason,
            metavar="TEXT",
            help="Only handoffs with this reason, such as model_lost.",
        ),
        click.option("--status", type=click.Choice(_STATUSES, case_sensitive=False), help="Only these."),
        click.option("--workspace", help="Only this workspace's tasks."),
    ):
        command = option(command)
    return command


def _host_and_port(ctx: click.Context, _: click.Parameter, address: str | None) -> tuple[str, int] | None:
    if address is None:
        return None
    host, _colon, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter("write HOST:PORT, such as 127.0.0.1:8700")
    return host.strip("[]") or "127.0.0.1", int(port)


def address_option(help: str, default: str | None = None) -> Callable[[F], F]:
    return click.option(
        "--http", "address", metavar="HOST:PORT", default=default, callback=_host_and_port, help=help
    )


def config_path() -> Path:
    given = click.get_current_context().meta.get("config")
    return Path(given or os.environ.get("INBOUNDS_CONFIG") or "inbounds.toml").absolute()


def current_config() -> "Config":
    from inbounds.config import load_config

    return load_config(config_path())


def local_user() -> str:
    """The name that the audit log gives to whoever runs a command where the data is."""
    try:
        return f"local:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "local"
