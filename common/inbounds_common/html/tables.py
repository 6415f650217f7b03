"""A table as lines that can each be quoted alone: `Plan: Free; Format: CSV; Rows: 500`."""

from collections.abc import Iterator
from dataclasses import dataclass

MAX_COLUMNS = 100
MAX_REPEATED = 300  # characters of a column's name, or of a cell that spans rows


@dataclass(slots=True, eq=False)
class Cell:
    text: str
    is_header: bool
    rows: int
    columns: int


def table_lines(rows: list[list[Cell]]) -> Iterator[str]:
    names: dict[int, list[str]] = {}
    in_head = len(rows) > 1 and sum(cell.columns for cell in rows[0]) > 1 and _is_head(rows[0])
    for number, (own, row) in enumerate(zip(rows, _grid(rows), strict=True)):
        if not own:
            continue
        spans: dict[Cell, list[int]] = {}
        for column, cell in sorted(row.items()):
            spans.setdefault(cell, []).append(column)
        is_banner = len(spans) == 1 < len(row) and number > 0  # one cell across the table names a group
        in_head = in_head and _is_head(own) and not is_banner and number < min(len(rows) - 1, 5)
        if in_head:
            for cell in filter(lambda cell: cell.text, own):
                for column in spans[cell]:
                    names.setdefault(column, []).append(cell.text[:MAX_REPEATED])
            continue
        line, fresh = [], set(own)
        for cell, columns in spans.items():
            name = " / ".join(dict.fromkeys(" ".join(names[column]) for column in columns if column in names))
            text = cell.text if cell in fresh else cell.text[:MAX_REPEATED]
            if text:
                is_label = text[-1] == ":" != text[0]  # as "From:" is, but not the emoji ":x:"
                line += [f"{name}: {text}" if name and not is_banner else text, " " if is_label else "; "]
        yield "".join(line[:-1])


def _is_head(row: list[Cell]) -> bool:
    return any(cell.is_header for cell in row) and all(cell.is_header or not cell.text for cell in row)


def _grid(rows: list[list[Cell]]) -> Iterator[dict[int, Cell]]:
    """Each row by column, with the cells that reach down into it."""
    reaching: dict[int, tuple[Cell, int]] = {}
    for number, cells in enumerate(rows):
        reaching = {
            at: (cell, end) for at, (cell, end) in reaching.items() if end > number and at < MAX_COLUMNS
        }
        column = 0
        for cell in cells:
            while column in reaching:
                column += 1
            width = max(min(cell.columns, MAX_COLUMNS - column), 1)
            reaching.update(
                {at: (cell, number + cell.rows) for at in range(column, column + width) if at not in reaching}
            )
            column += width
        yield {at: cell for at, (cell, _) in reaching.items()}
