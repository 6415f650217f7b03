"""Run the desk or a worker until a signal stops it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

import anyio
import click

from inbounds.admin.retention import start_retention
from inbounds.api import Runtime, open_runtime
from inbounds.config import Config
from inbounds.demo import add_sample_tickets, open_in_browser
from inbounds.output.terminal import print_json, tell
from inbounds_client.tasks.worker import log, serve_endpoint, work_queue
from inbounds_client.tools.operator_api import ServerLost
from inbounds_common import metrics
from inbounds_common.serving import listen, stop_on_signal, url_of
from inbounds_desk.web.app import listen_for_desk, serve_desk
from inbounds_desk.web.context import Desk
from inbounds_desk.web.logins import LINK_SECONDS
from inbounds_server.search.sync import kept_fresh
from inbounds_server.service import workspaces_of
from inbounds_server.telemetry import log_as_json

Address = tuple[str, int]
_STOPPING = "Stopping when the running tasks are done. Ctrl+C again stops now."


def run_desk(config: Config, address: Address, as_json: bool, is_demo: bool = False) -> None:
    async def serve() -> None:
        async with _lasting_runtime(config) as runtime, anyio.create_task_group() as group:
            operator, desk = await runtime.operator.me(), Desk(runtime, url_of(listener), is_demo)
            start_retention(config)
            stop = stop_on_signal(lambda: tell(_STOPPING))
            link = desk.new_link()
            how = f"This link signs you in as {operator.name}, once, within {LINK_SECONDS // 60} minutes:"
            if is_demo and link:
                await add_sample_tickets(desk)
                open_in_browser(link)
                how = "Its data is temporary, and goes when it stops. This link signs you in until then:"
            if as_json:
                print_json({"url": desk.url, "link": link})
            else:
                tell(f"The desk is at {desk.url}. Ctrl+C stops it.")
                tell(how if link else "People sign in with their work account or their operator key.")
                if link:
                    click.echo(link)
            group.start_soon(runtime.claims.hurry_when_done, stop)
            await serve_desk(desk, listener, stop)

    log_as_json([] if is_demo else ["inbounds_client", "inbounds_desk"])
    metrics.start()
    with listen_for_desk(*address, config.desk.url) as listener:
        anyio.run(serve)


def run_worker(config: Config, address: Address | None, concurrency: int) -> None:
    async def work() -> None:
        stop = stop_on_signal(lambda: log.info("Finishing the tasks under way"))
        async with _lasting_runtime(config) as runtime, anyio.create_task_group() as group:
            # A wrong model or key stops it now, before it costs a task. A server that is down may come back.
            runtime.setup()
            start_retention(config)
            with suppress(ServerLost):
                await runtime.operator.me()
            log.info("Working on up to %d tasks at a time", concurrency)
            group.start_soon(runtime.claims.hurry_when_done, stop)
            if listener:
                group.start_soon(serve_endpoint, runtime.db, listener)
            await work_queue(runtime, concurrency=concurrency, stop=stop)

    log_as_json(["inbounds_client"])
    with listen(*address) if address else nullcontext() as listener:
        anyio.run(work)
    log.info("Stopped")


@asynccontextmanager
async def _lasting_runtime(config: Config) -> AsyncIterator[Runtime]:
    """Open a runtime, and keep the docs in sync if there is no `[server]` to do that."""
    sources = () if config.server else config.docs
    async with open_runtime(config) as runtime:
        with kept_fresh(config.storage, sources, config.search, partial(workspaces_of, config)):
            yield runtime
