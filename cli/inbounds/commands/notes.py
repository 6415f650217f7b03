"""`inbounds notes` lists what did not reach the help desk, or did not arrive from it."""

import click

from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import print_json, print_table, tell


@click.command()
@click.option(
    "--retry", is_flag=True, help="Try the failed ones again, and go on posting after a public note."
)
@click.option("--forget", metavar="NAME", multiple=True, help="Give this one up: T-17, or zendesk:35436.")
@json_option
@config_option
def notes(retry: bool, forget: tuple[str, ...], as_json: bool) -> None:
    """List the undelivered notes, and the help desk's tickets that were not fetched or started no task."""
    from inbounds_client.state import ledger
    from inbounds_client.tasks import waiting
    from inbounds_desk.helpdesks import inbox, outbox

    with ledger.open_ledger(current_config().storage, create=False) as db:
        if retry or forget:
            with db.writing("outbox") as tx:
                for name in forget:
                    if not (
                        inbox.forget(tx, name) if ":" in name else outbox.forget(tx, ledger.find(tx, name))
                    ):
                        raise click.ClickException(f"{name} is not on the list, so nothing was changed.")
                if retry:
                    outbox.retry(tx)
        with db.reading() as tx:
            stopped = waiting.why_paused(tx, "notes")
            rows = [  # the faults come last, where a long list leaves them in sight
                *((None, ticket, "no task", why) for ticket, why in inbox.passed_over(tx).items()),
                *((n.task.name, n.task.helpdesk_ticket, n.state, n.problem) for n in outbox.undelivered(tx)),
                *((None, row["ticket"], "not fetched", row["problem"]) for row in inbox.stuck(tx)),
                *((None, kind, "not polled", why) for kind, why in inbox.failing_polls(tx).items()),
            ]
    if as_json:
        print_json([dict(zip(("task_id", "ticket", "state", "problem"), row, strict=True)) for row in rows])
    elif rows:
        print_table(["Task", "Ticket", "State", "Problem"], rows)
    else:
        tell("No note is overdue, and no ticket is stuck.")
    if stopped:
        tell("A note was made public, so none is posted. Fix the cause, then: inbounds notes --retry")
