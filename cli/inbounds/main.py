"""The list of commands. A command's module is imported only when that command runs."""

import importlib
from collections import Counter
from contextlib import suppress

import click

from inbounds.options import config_option

# name: (module in inbounds.commands, summary). The module holds a click command of that name.
COMMANDS = {
    "Start": {
        "demo": ("demo", "Run the story on a sample firm, with no account or network."),
        "init": ("demo", "Write a commented config."),
        "doctor": ("doctor", "Check the config against the live sources."),
        "docs": ("docs", "Index and search the documentation."),
    },
    "Tickets": {
        "run": ("run", "Investigate tickets, and print a draft or a handoff for each."),
        "resume": ("run", "Continue unfinished tasks."),
        "again": ("run", "Run finished tasks again, such as those that an outage ended."),
        "tasks": ("tasks", "List tasks."),
        "show": ("tasks", "Print a task's packet."),
        "trace": ("tasks", "Print everything that was sent, proposed and decided in a task."),
        "desk": ("desk", "Serve the review page."),
        "report": ("desk", "Count drafts, edits and handoffs, and list what the docs did not answer."),
        "notes": ("notes", "List the help desk's undelivered notes, and retry them."),
        "skill": ("skill", "Add, version, check and approve skills."),
        "eval": ("eval", "Measure a model, instructions and skills on your own cases."),
    },
    "Serving": {
        "serve": ("serve", "Serve MCP over stdio or HTTP."),
        "key": ("key", "Create, list, rotate and revoke keys."),
        "grant": ("grant", "Open, list and close grants."),
        "connect": ("connect", "Set up an MCP host such as Claude Desktop."),
        "bridge": ("serve", "Relay stdio to a remote server."),
        "worker": ("run", "Run queued tasks."),
        "backup": ("backup", "Save a verified copy of the SQLite stores, while they are in use."),
        "restore": ("backup", "Put a backup in place of the SQLite stores."),
        "storage": ("backup", "Copy a SQLite deployment to PostgreSQL."),
    },
    "Security": {
        "audit": ("audit", "Read, export and verify the audit log."),
        "selftest": ("doctor", "Test the boundary on this deployment."),
        "purge": ("purge", "Remove tickets, evidence and arguments by age or workspace."),
    },
}
MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"inbounds.commands.{MODULES[cmd_name]}")
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        warn_of_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            raise click.exceptions.Exit(130) from None
        except Exception as error:
            from inbounds.output.terminal import message_for

            if (message := message_for(error)) is None:
                raise
            raise click.ClickException(message) from None


@click.group("inbounds", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="inbounds")
@config_option
def main() -> None:
    """Let an agent look into a support ticket, within that customer's data and a fixed budget."""


def warn_of_repeats(command: click.Command | None, ctx: click.Context, arguments: list[str]) -> None:
    """Warn when an option that takes one value is given twice, since click keeps only the last."""
    with suppress(click.UsageError):  # the real parse reports it
        while command:
            own = click.Context(command, parent=ctx)
            values, rest, given = command.make_parser(own).parse_args(list(arguments))
            for option, count in Counter(given).items():
                if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                    used = values[option.name or ""]
                    click.echo(
                        f"Warning: {option.opts[-1]} takes one value, so only the last is used: {used!r}.",
                        err=True,
                    )
            command = command.get_command(own, rest[0]) if isinstance(command, click.Group) and rest else None
            arguments = rest[1:]
