"""Print to the terminal safely, so that customers' text cannot move the cursor or style the screen."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import click
from rich.console import Console
from rich.table import Table

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

if isinstance(sys.stdout, io.TextIOWrapper):  # it may be a Windows code page, which lacks most letters
    sys.stdout.reconfigure(errors="backslashreplace")

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(value: object) -> str:
    return _CONTROLS.sub("\ufffd", "" if value is None else str(value))


def print_json(value: object) -> None:
    """Print one line of JSON, with control characters escaped and other alphabets left readable."""
    text = json.dumps(value, ensure_ascii=False)
    click.echo(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode())


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold", no_wrap=column == "Id")  # an id must be easy to copy
    for row in rows:
        table.add_row(*map(plain, row))
    stdout.print(table)


def tell(message: str) -> None:
    """Print progress or advice to stderr, which leaves stdout to results."""
    stderr.print(plain(message), soft_wrap=True)


@contextmanager
def progress_bar(title: str, total: int, hidden: bool = False) -> Iterator[Callable[[], None]]:
    """Show a bar on a terminal, and yield the function that moves it one step."""
    if hidden or total < 2 or not stderr.is_terminal:
        yield lambda: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    with Progress(*columns, console=stderr, transient=True, redirect_stdout=stdout.is_terminal) as progress:
        yield partial(progress.advance, progress.add_task(title, total=total))


def message_for(error: BaseException) -> str | None:
    """Return one clear line for a fault that a person can fix, or None for a bug."""
    from pydantic import ValidationError

    from inbounds_common.errors import InboundsError, explain

    match error:
        case BaseExceptionGroup():
            return message_for(error.exceptions[0])
        case InboundsError() | click.ClickException():
            return plain(error)
        case ValidationError():
            return plain(explain(error))
        case OSError():
            return plain(f"{error.filename}: {error.strerror}" if error.filename else error)
    return None
