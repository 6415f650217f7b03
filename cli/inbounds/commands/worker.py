"""`inbounds worker` runs queued tasks."""

from contextlib import nullcontext, suppress

import click

from inbounds.options import address_option, concurrency_option, config_option, current_config


@click.command()
@concurrency_option
@address_option("Serve /health and /metrics here. Default: nowhere.")
@config_option
def worker(concurrency: int, address: tuple[str, int] | None) -> None:
    """Run queued tasks, and take over those of a worker that is gone. The log goes to stderr, as JSON lines.

    SIGTERM or Ctrl-C lets the tasks under way finish. A second one leaves them to another worker.
    """
    import anyio

    from inbounds.admin.retention import start_retention
    from inbounds.api import open_runtime
    from inbounds.connection import docs_kept_fresh
    from inbounds_client.tasks.worker import log, serve_endpoint, work_queue
    from inbounds_client.tools.operator_api import ServerLost
    from inbounds_common.serving import listen, stop_on_signal
    from inbounds_server.telemetry import log_as_json

    async def work() -> None:
        stop = stop_on_signal(lambda: log.info("Finishing the tasks under way"))
        async with open_runtime(config) as runtime, docs_kept_fresh(config):
            # A wrong model or key stops it now, before it costs a task. A server that is down may come back.
            runtime.setup()
            start_retention(config)
            with suppress(ServerLost):
                await runtime.operator.me()
            log.info("Working on up to %d tasks at a time", concurrency)
            async with anyio.create_task_group() as group:
                if listener:
                    group.start_soon(serve_endpoint, runtime.db, listener)
                await work_queue(runtime, concurrency=concurrency, stop=stop)

    config = current_config()
    log_as_json(["inbounds_client"])
    with listen(*address) if address else nullcontext() as listener:
        anyio.run(work)
    log.info("Stopped")
