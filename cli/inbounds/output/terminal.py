"""Print to the terminal safely, so that customers' text cannot move the cursor or style the screen."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import click
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

_LONGEST_WORD = 40  # that a table keeps whole, such as an id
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
    """Print a row on each line, so that `grep` finds all of it. A terminal wraps cells between words, and one that is
    too narrow for that gets a line for each cell."""
    cells = [[*map(plain, row), *[""] * (len(columns) - len(row))] for row in rows]
    texts = list(zip(columns, *cells, strict=True))
    widths = wanted = [max(map(cell_len, own)) for own in texts]
    if stdout.is_terminal:
        widths = [min(max(map(cell_len, " ".join(own).split()), default=0), _LONGEST_WORD) for own in texts]
        if (spare := stdout.width - sum(widths) - 2 * (len(widths) - 1)) < 0:
            for row in cells:
                stdout.print(
                    "".join(f"{name}: {cell}\n" for name, cell in zip(columns, row, strict=True) if cell)
                )
            return
        for _ in range(spare):  # each goes to the narrowest column that would still wrap
            if wrapping := [at for at, width in enumerate(widths) if width < wanted[at]]:
                widths[min(wrapping, key=widths.__getitem__)] += 1
    table = Table(box=None, header_style="bold", pad_edge=False, width=sum(widths) + 2 * (len(widths) - 1))
    for column, width in zip(columns, widths, strict=True):
        table.add_column(column, overflow="fold", width=width)
    for row in cells:
        table.add_row(*row)
    stdout.print(table, crop=False)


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
