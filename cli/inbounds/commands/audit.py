"""`inbounds audit` reads, exports and verifies the audit log."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import IO, TypeVar

import click

from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import plain, print_json, print_table, tell
from inbounds_common.contract.tools import Code, Json
from inbounds_common.database import Database
from inbounds_common.text import did_you_mean, one_line
from inbounds_common.times import from_iso, seconds_in, to_iso
from inbounds_server.audit.log import (
    Filter,
    all_rows,
    export_line,
    newest,
    read_checkpoints,
    read_export,
    take_checkpoint,
)
from inbounds_server.audit.verify import Verdict, verify
from inbounds_server.core.store import open_store

T = TypeVar("T")
MOST_SHOWN = 100_000
_DECISIONS = ("admitted", "refused", "released", "withheld")
# A byte that is not UTF-8 is an edit like any other, and fails at its own row.
_TEXT_FILE = click.File(encoding="utf-8-sig", errors="replace")
_CHECKS = {
    "matches": "They got this, which matches its digest:",
    "differs": "WHAT IS HELD OF THE RESULT DOES NOT MATCH ITS DIGEST, so it is not shown.",
    "not held": "The result is not held here. It was purged, went to a host, or is in another machine's ledger.",
}
_json = json.JSONEncoder(ensure_ascii=False, default=repr).encode


def _store() -> Database:
    config = current_config()
    config.require_local("audit")
    return open_store(config.storage, create=False)


def _time(ctx: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    text = text.strip()
    try:
        if re.fullmatch(r"[\d.]+ ?[a-zA-Z]+", text):
            return to_iso(time.time() - seconds_in(text))
        whole_day = option.name == "until" and re.fullmatch(r"\d{4}-?\d\d-?\d\d", text)
        return to_iso(from_iso(text.upper()) + (86400 if whole_day else 0))
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter("write 2026-03-12, 2026-03-12T09:40Z, or an age: 30m, 12h, 7d") from None


def _outcome(ctx: click.Context, option: click.Parameter, text: str | None) -> str | None:
    known = ["ok", *_DECISIONS, *Code]
    if text is not None and text.lower() not in map(str.lower, known):
        raise click.BadParameter(f"choose from {', '.join(known)}")
    return text


@click.group()
def audit() -> None:
    """Read, export and verify the audit log. Run it where the server's data is."""


@audit.command()
@click.option("--who", metavar="NAME", help="A person, or a workspace key's id.")
@click.option("--workspace")
@click.option("--ticket")
@click.option("--grant", metavar="ID")
@click.option("--outcome", callback=_outcome, help=f"ok, an error code, or one of {', '.join(_DECISIONS)}.")
@click.option("--since", metavar="TIME", callback=_time, help="A date, an ISO time, or an age such as 7d.")
@click.option("--until", metavar="TIME", callback=_time, help="Likewise. A date includes its whole UTC day.")
@click.option("--limit", type=click.IntRange(1, MOST_SHOWN), default=200, help="The most rows. Default: 200.")
@json_option
@config_option
def log(limit: int, as_json: bool, **wanted: str | None) -> None:
    """Show the newest rows that match, in order."""
    with _store() as db:
        rows = newest(db, Filter(**wanted), limit + 1)
    if as_json:
        print_json(rows[-limit:])
    elif rows:
        print_table(["Row", "Time", "Who", "Workspace", "Ticket", "What"], map(_cells, rows[-limit:]))
    else:
        tell("No row matches.")
    if len(rows) > limit:
        tell(f"These are the newest {limit:,}. For more, raise --limit or use `inbounds audit export`.")


@audit.command()
@click.option("--workspace", "data_of", required=True)
@click.option("--who", metavar="NAME", help="A person, or a workspace key's id.")
@click.option("--ticket")
@click.option("--since", metavar="TIME", callback=_time, help="A date, an ISO time, or an age such as 7d.")
@click.option("--until", metavar="TIME", callback=_time, help="Likewise. A date includes its whole UTC day.")
@click.option(
    "--limit", type=click.IntRange(1, MOST_SHOWN), default=1000, help="The most reads. Default: 1000."
)
@json_option
@config_option
def reads(limit: int, as_json: bool, **wanted: str | None) -> None:
    """Show who read a workspace's data, for which ticket, and what they got.

    Each result that is still held is checked against its digest in the log. Exits 1 if one differs.
    """
    from inbounds.admin.trail import deliver_waiting, who_read
    from inbounds_server.purge import known_workspaces

    workspace = wanted["data_of"] or ""
    with _store() as db:
        deliver_waiting(current_config())
        found = who_read(db, current_config().storage, Filter(**wanted), limit + 1)
        known = {workspace} if found else known_workspaces(db, workspace)
    shown = found[-limit:]
    if as_json:
        print_json(shown)
    elif shown:
        click.echo(plain("\n".join(map(_read_in_words, shown))))
    if not shown:
        tell(f"No read matches.{'' if workspace in known else did_you_mean(workspace, known)}")
    if len(found) > limit:
        tell(f"These are the newest {limit:,}. For more, raise --limit.")
    if changed := [str(read["seq"]) for read in shown if read["check"] == "differs"]:
        raise click.ClickException(
            f"What is held was changed after it was released. Rows: {', '.join(changed)}."
        )


def _cells(row: Json) -> list[object]:
    ticket = "(purged)" if row["purged"] else row["ticket"]
    about = row["arguments"] or (not row["event"].startswith(("call.", "draft.")) and row["detail"])
    reason = row["reason"] and f"({row['reason']})"
    what = _words(
        row["event"], row["tool"], about and _json(about)[:200], row["decision"], row["outcome"], reason
    )
    return [row["seq"], row["at"], row["who"], row["workspace"], ticket, what]


def _read_in_words(read: Json) -> str:
    about = read["arguments"] or (read["event"] != "call.settle" and read["detail"])
    is_an_error = read["decision"] == "released" and read["outcome"] not in (None, "ok")
    decision = "got no data, only" if is_an_error else read["decision"]
    what = _words(read["tool"] or read["event"], about and _json(about), decision, read["outcome"])
    ticket = f", for ticket {read['ticket']}" if read["ticket"] else ""
    line = one_line(f"{read['at']} (row {read['seq']}) {read['who']}{ticket}: {what}")
    result = read["result"] is not None and _json(read["result"])
    return _words(line, _CHECKS.get(read["check"]), result, between="\n    ")


def _words(*parts: object, between: str = " ") -> str:
    return between.join(str(part) for part in parts if part)


@audit.command()
@click.option("--after", type=click.IntRange(0, 2**62), metavar="ROW", help="Only the rows after this one.")
@click.option("--json", is_flag=True, expose_value=False, help="It is always JSON.")
@config_option
def export(after: int | None) -> None:
    """Write the log to stdout as JSON Lines."""
    with _store() as db:
        sys.stdout.writelines(map(export_line, all_rows(db, after)))
    sys.stdout.flush()  # so that a full disk is this command's failure


@audit.command()
@click.option("--json", is_flag=True, expose_value=False, help="It is always JSON.")
@config_option
def checkpoint() -> None:
    """Print the head of the chain. Keep it where the server's operators cannot write."""
    from inbounds.admin.trail import deliver_waiting

    with _store() as db:
        deliver_waiting(current_config())
        print_json(take_checkpoint(db))


@audit.command("verify")
@click.option("--file", "export_file", type=_TEXT_FILE, help="An export, or - for stdin. It needs no config.")
@click.option(
    "--checkpoint", "kept", type=_TEXT_FILE, multiple=True, help="A file of checkpoints. May be repeated."
)
@json_option
@config_option
def verify_log(export_file: IO[str] | None, kept: tuple[IO[str], ...], as_json: bool) -> None:
    """Check the chain, the budget rules, and the stored packets and verdicts. Exits 1 and names what fails."""
    from inbounds.admin.trail import StoredDigests

    checkpoints = [checkpoint for file in kept for checkpoint in read_checkpoints(file)]
    with ExitStack() as stack:
        rows = read_export(export_file) if export_file else all_rows(stack.enter_context(_store()))
        has_config = export_file is None or "config" in click.get_current_context().meta
        stored = StoredDigests(current_config().storage if has_config else None)
        verdict = verify(stored.compared_with(_with_progress(rows)), checkpoints)
    changed = stored.changed(log_is_whole=export_file is None)
    is_ok = not (verdict.problems or changed)
    if as_json:
        first_bad_row = verdict.problems[0].row if verdict.problems else None
        print_json({"ok": is_ok, "first_bad_row": first_bad_row, **asdict(verdict), "changed": changed})
    else:
        click.echo(plain("\n".join(_in_words(verdict, changed))))
    if not is_ok:
        raise click.exceptions.Exit(1)


def _with_progress(rows: Iterable[T]) -> Iterator[T]:
    for count, row in enumerate(rows, start=1):
        if count % 250_000 == 0:
            tell(f"{count:,} rows read")
        yield row


def _in_words(verdict: Verdict, changed: list[str]) -> Iterator[str]:
    if verdict.problems:
        yield f"FAILED. The first bad row is {verdict.problems[0].row}."
        yield from (f"Row {problem.row}: {problem.message}" for problem in verdict.problems)
    if changed:
        yield "FAILED. The runtime's store differs from the log."
        yield from changed
    if verdict.problems or changed:
        return
    yield f"OK. Rows: {verdict.rows:,}. Grants replayed: {verdict.grants:,}. Rows purged: {verdict.erased:,}."
    if verdict.vouched_for:
        yield f"Rows up to {verdict.vouched_for} match the checkpoint."
    else:
        yield "Without a --checkpoint, a log that was cut short or wholly rewritten would pass too."
    if verdict.recent_purges:
        yield "No checkpoint covers these purges. Check that you expected them:"
    for purge in verdict.recent_purges:
        whose = purge.workspace or (f"the grant {purge.grant}" if purge.grant else "every workspace")
        scope = f"{whose}, before {purge.before or purge.at}"
        yield f"  Row {purge.row}: {purge.who} at {purge.at} erased {purge.erased:,} rows of {scope}."
