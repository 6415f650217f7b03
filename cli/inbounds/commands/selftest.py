"""`inbounds selftest` tests that this deployment keeps its customers apart."""

from collections import Counter
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import print_json, print_table, tell
from inbounds_common.settings import secret

if TYPE_CHECKING:
    from inbounds.selftest.deployment import Deployment, Job
    from inbounds.selftest.suite import Result


@click.command()
@click.option(
    "--job",
    "pairs",
    metavar="W=ID",
    multiple=True,
    required=True,
    help="A workspace and one of its jobs. Give it twice, for two workspaces.",
)
@click.option(
    "--argument",
    "arguments",
    metavar="NAME=VALUE",
    multiple=True,
    help="A real value for a lookup's argument, tried for both workspaces. NAME may be LOOKUP.NAME.",
)
@click.option("--shared", metavar="FIELD", multiple=True, help="A field whose values customers may share.")
@click.option(
    "--url", help="A running server to test, with the key in INBOUNDS_OPERATOR_KEY. Needs no config."
)
@json_option
@config_option
def selftest(
    pairs: tuple[str, ...],
    arguments: tuple[str, ...],
    shared: tuple[str, ...],
    url: str | None,
    as_json: bool,
) -> None:
    """Test the boundary on this deployment, over real HTTP. Exits 1 if a check fails."""
    import anyio

    from inbounds.selftest.suite import run_checks

    samples: dict[str, list[str]] = {}
    for name, equals, value in (argument.partition("=") for argument in arguments):
        if not equals:
            raise click.BadParameter("write it as invoice_id=INV-7", param_hint="--argument")
        samples.setdefault(name.strip(), []).append(value.strip())
    reaching = _deployment(url, _two_jobs(pairs))

    async def run() -> list["Result"]:
        async with reaching as deployment:
            tell(f"Testing {'this config on loopback' if deployment.local else deployment.operator.url}")
            return await run_checks(replace(deployment, samples=samples, shared=shared))

    results = anyio.run(run)
    counts = Counter(result.status for result in results)
    if as_json:
        totals = {"passed": counts["pass"], "failed": counts["fail"], "not_run": counts["not run"]}
        totals["warnings"] = counts["warning"]
        print_json({"ok": not counts["fail"], **totals, "checks": [asdict(result) for result in results]})
    else:
        print_table(
            ["", "Check", "Result", "Detail"],
            ([r.guarantee, r.check, "FAIL" if r.status == "fail" else r.status, r.detail] for r in results),
        )
        warned = f", {counts['warning']} with a warning" if counts["warning"] else ""
        click.echo(
            f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['not run']} not run{warned}."
        )
    if counts["fail"]:
        raise click.exceptions.Exit(1)


def _two_jobs(pairs: tuple[str, ...]) -> tuple["Job", "Job"]:
    from inbounds.selftest.deployment import Job
    from inbounds_common.contract.tools import check_label

    if len(pairs) != 2 or not all("=" in pair for pair in pairs):
        raise click.UsageError("Give --job twice, as in --job acme=J-42 --job globex=J-77.")
    first, second = (Job(*(check_label(part.strip()) for part in pair.split("=", 1))) for pair in pairs)
    if first.workspace == second.workspace or first.id == second.id:
        raise click.UsageError("Give two workspaces, each with a job id that the other does not have.")
    return first, second


def _deployment(url: str | None, jobs: tuple["Job", "Job"]) -> AbstractAsyncContextManager["Deployment"]:
    from inbounds.selftest.suite import local_deployment, remote_deployment
    from inbounds_client.settings import RemoteServer

    if url is None:
        config = current_config()
        if config.server is None:
            return local_deployment(config, jobs)
        url = config.server.url
    try:
        url = RemoteServer(url=url.strip()).url
    except ValueError:
        raise click.BadParameter("write it as https://inbounds.example.com", param_hint="--url") from None
    if not (key := secret("INBOUNDS_OPERATOR_KEY")):
        raise click.ClickException("Testing a running server needs an operator key in INBOUNDS_OPERATOR_KEY.")
    return remote_deployment(url, key, jobs)
