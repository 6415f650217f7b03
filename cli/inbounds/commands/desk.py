import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from inbounds.options import address_option, config_option, current_config, json_option, local_user

if TYPE_CHECKING:
    import anyio

    from inbounds.config import Config
    from inbounds_common.contract.grants import OperatorInfo
    from inbounds_common.database import Database
    from inbounds_desk.web.context import Desk

Address = tuple[str, int]

# The workspace that a person would pick. Without one the lookup decides, or the ticket waits for the visitor.
_SAMPLE_TICKETS = {
    "large-export.txt": None,
    "another-workspace.txt": "acme",
    "inbox.csv": None,
    "export-failed.eml": "acme",
}


@click.group(invoke_without_command=True)
@address_option(
    "Where to listen. Default: 127.0.0.1:8710. Beyond loopback, set [desk] url.", "127.0.0.1:8710"
)
@json_option
@config_option
@click.pass_context
def desk(context: click.Context, address: Address, as_json: bool) -> None:
    """Serve the review page, work on queued tasks, and print a link that signs you in once."""
    if context.invoked_subcommand is None:
        import anyio

        anyio.run(_serve, current_config(), address, as_json)


@desk.command()
@click.option("--workspace", help="Only this workspace's verdicts.")
@click.option("--json", is_flag=True, expose_value=False, help="It prints JSON Lines with or without this.")
@config_option
def export(workspace: str | None) -> None:
    """Print every verdict as JSON Lines, with the edit, the reviewer, the model and the skills' versions."""
    from inbounds_desk.web.export import json_lines

    with open_reviews(workspace, create=True) as (db, person):
        for lines in json_lines(db, person):
            click.echo(lines, nl=False)


@desk.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--workspace", help="Only this workspace's verdicts.")
@json_option
@config_option
def cases(folder: Path, workspace: str | None, as_json: bool) -> None:
    """Write each standing verdict into FOLDER as a case for `inbounds eval`. Cases already there are kept."""
    from inbounds.output.terminal import print_json, tell
    from inbounds_common.errors import InboundsError
    from inbounds_desk.web.export import cases_of

    written, kept = [], []
    with open_reviews(workspace) as (db, person):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name, case, ticket in cases_of(db, person):
                if (path := folder / f"{name}.toml").exists():
                    kept.append(str(path))
                    continue
                path.with_suffix(".json").write_text(ticket, encoding="utf-8")
                path.write_text(case, encoding="utf-8")
                written.append(str(path))
        except OSError as error:
            raise InboundsError(f"{error.filename} cannot be written: {error.strerror}.") from None
    if as_json:
        print_json({"written": written, "kept": kept})
    else:
        tell(f"Cases written: {len(written)}. Already there: {len(kept)}.")
        tell("They hold customers' words, and `inbounds purge` does not reach them.")


@contextmanager
def open_reviews(workspace: str | None, create: bool = False) -> Iterator[tuple["Database", "OperatorInfo"]]:
    """The runtime's store, and whoever runs the command, as a person with that workspace or with all."""
    from inbounds_client.state.ledger import open_ledger
    from inbounds_common.contract.grants import EVERY_WORKSPACE, OperatorInfo
    from inbounds_common.contract.tools import check_label
    from inbounds_desk.web.store import migrate_desk

    wanted = EVERY_WORKSPACE if workspace is None else check_label(workspace)
    with open_ledger(current_config().storage, create=create) as db:
        migrate_desk(db)
        yield db, OperatorInfo(name=local_user(), workspaces=(wanted,))


def serve_sample_desk(config: Path, address: Address | None, as_json: bool = False) -> None:
    import anyio

    from inbounds.config import load_config

    anyio.run(_serve, load_config(config), address or ("127.0.0.1", 0), as_json, True)


async def _serve(config: "Config", address: Address, as_json: bool, is_demo: bool = False) -> None:
    import logging

    from inbounds.api import open_runtime
    from inbounds.output.terminal import print_json, tell
    from inbounds_common import metrics
    from inbounds_common.addresses import is_loopback
    from inbounds_common.errors import InboundsError
    from inbounds_common.serving import listen, url_of
    from inbounds_desk.web.app import serve_desk
    from inbounds_desk.web.context import Desk
    from inbounds_desk.web.logins import LINK_SECONDS

    host = address[0]
    if not is_loopback(host) and config.desk.url is None:
        raise InboundsError(
            f"{host} is not loopback. Put the desk behind a proxy with TLS, and set [desk] url to its https address."
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    metrics.start()
    with listen(*address) as listener:
        async with open_runtime(config) as runtime:
            operator = await runtime.operator.me()
            desk, stop = Desk(runtime, url_of(listener), is_demo), _stop_on_signal()
            if is_demo:
                await _fill_and_open(desk)
            if as_json:
                print_json({"url": desk.url, "link": desk.new_link()})
            else:
                tell(f"The desk is at {desk.url}. Ctrl+C stops it.")
                if is_demo:
                    tell("Its data is temporary, and goes when it stops. This link signs you in until then:")
                else:
                    tell(
                        f"This link signs you in as {operator.name}, once, within {LINK_SECONDS // 60} minutes:"
                    )
                click.echo(desk.new_link())
            await serve_desk(desk, listener, stop)


def _stop_on_signal() -> "anyio.Event":
    """The first signal lets running tasks finish. A second ends the process, and the next start resumes them."""
    import asyncio
    import signal

    import anyio

    from inbounds.output.terminal import tell

    stop, loop = anyio.Event(), asyncio.get_running_loop()

    def begin_to_stop() -> None:
        tell("Stopping when the running tasks are done. Ctrl+C again stops now.")
        stop.set()

    def on_signal(*_: object) -> None:
        handle_with(signal.SIG_DFL)
        loop.call_soon_threadsafe(begin_to_stop)

    def handle_with(handler: Callable[..., None] | signal.Handlers) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)

    handle_with(on_signal)
    return stop


async def _fill_and_open(desk: "Desk") -> None:
    from inbounds_client.tasks import enqueue as queueing
    from inbounds_desk.tickets.read import Incoming, read_tickets

    for name, workspace in _SAMPLE_TICKETS.items():
        for item in read_tickets(desk.runtime.settings.folder / "tickets" / name, desk.read_options):
            if not isinstance(item, Incoming):
                continue
            if candidates := [workspace] if workspace else desk.lookup.candidates(item):
                await desk.runtime.start(item.ticket, candidates[0], desk.setup)
            else:
                with desk.db.writing() as tx:
                    queueing.hold(tx, item.ticket, candidates, desk.setup)
    if sys.stdout.isatty():
        _open_browser(desk.new_link())


def _open_browser(link: str) -> None:
    import os
    import threading
    import webbrowser

    # With no screen, Python would start a text browser in this very terminal.
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
