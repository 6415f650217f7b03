"""Read CSV and Excel files, with any common separator, a title above the header, or empty rows."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from inbounds_desk.tickets.fields import Fields, fold, listing
from inbounds_desk.tickets.incoming import BadInput, Unreadable
from inbounds_desk.tickets.text import MAX_CHARACTERS

HEADER_WITHIN = 30
MAX_COLUMNS = 2000
_SEPARATORS = ",;\t|"
_HINT = re.compile(r'\A"?sep=.\W*?\n', re.IGNORECASE)  # Excel's, which it does not count as a row

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
MAX_UNPACKED = 100_000_000  # bytes of XML, and characters of text
MAX_CELLS = 10_000_000  # with the empty ones, and an empty row as ten
_TOO_LARGE = f"It has over {MAX_CELLS:,} cells, or too much text. Split it into smaller files."
_EXACT_DIGITS = 15  # Excel keeps no more


@dataclass(frozen=True)
class Table:
    lines: list[str]
    separator: str
    above: list[list[str]]
    header: list[str]
    start: int
    """The first line below the header."""

    def require(self, column: str) -> None:
        found = [name for name in self.header if name == column]
        found = found or [name for name in self.header if fold(name) == fold(column)]
        if len(found) != 1:
            count = "several columns" if found else "no column"
            raise BadInput(f"It has {count} {column!r}. Its columns are: {listing(self.header)}.")

    def rows(self, name: str) -> Iterator[tuple[str, Fields] | Unreadable]:
        """Yield the rows, numbered as a spreadsheet shows them."""
        width, filled, after_fault = len(self.header), 0, False
        if width > MAX_COLUMNS:
            raise BadInput(f"It has over {MAX_COLUMNS:,} columns.")
        for number, cells in enumerate(self._cells(), len(self.above) + 2):
            filled += cells is None or any(cells)
            if filled * width > MAX_CELLS:
                raise BadInput(_TOO_LARGE)
            origin = f"{name} row {number}"
            if cells is None:
                after_fault = True
                yield Unreadable(origin, 'A quotation mark is not closed, or not doubled ("") inside a cell.')
            elif not any(cells) or cells == self.header:
                continue
            elif any(cells[width:]) or (after_fault and len(cells) < width):
                # The columns have shifted, and any cell could pass for the workspace.
                cause = f"It has {len(cells)} cells under {width} columns."
                yield Unreadable(origin, f"{cause} Put quotes around a cell that holds {self.separator!r}.")
            else:
                after_fault = False
                yield origin, self.fields(cells)

    def fields(self, cells: list[str]) -> Fields:
        """Name a row's cells, numbering repeated names such as those of Jira's comment columns."""
        row: dict[str, str] = {}
        for number, (name, cell) in enumerate(itertools.zip_longest(self.header, cells, fillvalue="")):
            row[f"{name} {number}" if row.get(name) else name] = cell
        return Fields(row)

    def _cells(self) -> Iterator[list[str] | None]:
        """Yield each row, or None for a broken one, so that an open quote cannot swallow the next."""
        at, reread = self.start, 0
        while at < len(self.lines):
            lines = (self.lines[index] for index in range(at, len(self.lines)))
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                yield _strip(next(reader))
                at += reader.line_num
            except csv.Error:
                reread += reader.line_num
                if reread > 2 * len(self.lines) + 100_000:
                    raise BadInput(f"Its quotation marks are broken from line {at + 1} on.") from None
                # Typed by hand, as in `"Export" fails`: safe enough if it is whole on its own line.
                line = self.lines[at]
                cells = [cell for row, _ in _lenient_rows([line], self.separator) for cell in row]
                yield cells if line.count('"') % 2 == 0 and len(cells) == len(self.header) else None
                at += 1


def find_table(text: str, expected: Collection[str], separators: str = _SEPARATORS) -> Table:
    """Find the header: the early row that names most of the expected columns, or else the first full one."""
    lines = [line + "\n" for line in _HINT.sub("", text).split("\n")]
    if max(map(text.count, separators)) > MAX_CELLS or max(map(len, lines)) > 5 * MAX_CHARACTERS:
        raise BadInput(_TOO_LARGE)
    wanted = {fold(name) for name in expected} - {""}
    best, best_rank = Table(lines, ",", [], [], len(lines)), (0, 0)
    for separator in separators:
        above: list[list[str]] = []
        for cells, end in itertools.islice(_lenient_rows(lines, separator), HEADER_WITHIN):
            names = [cell for cell in cells if 0 < len(cell) <= 100]
            rank = (len(wanted.intersection(map(fold, names))), len(names))
            if rank > best_rank:
                best, best_rank = Table(lines, separator, list(above), cells, end), rank
            above.append(cells)
    return best


def _lenient_rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row, and the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for cells in reader:
            yield _strip(cells[: MAX_COLUMNS + 1]), reader.line_num


def _strip(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def sheets_of(content: bytes) -> dict[str, str]:
    """Each visible sheet that has cells, by its title."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise BadInput(
                    f"It unpacks to over {MAX_UNPACKED // 1_000_000} MB. Split it into smaller files."
                )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            return dict(_as_csv(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)))
    except BadInput:
        raise
    except Exception:  # openpyxl raises all kinds of errors for a damaged file
        raise BadInput(
            "It is a document, an archive or a damaged workbook. Save it as CSV or text, or unpack it."
        ) from None


def _as_csv(book: Any) -> Iterator[tuple[str, str]]:
    cells = characters = 0  # a small file can repeat one long text, or reach a far cell, many times
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        sheet.reset_dimensions()  # exporters often state them wrongly
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        for row in sheet.iter_rows(values_only=True):
            shown = ["" if cell is None else _shown(cell) for cell in row]
            cells, characters = cells + (len(shown) or 10), characters + sum(map(len, shown))
            if cells > MAX_CELLS or characters > MAX_UNPACKED:
                raise BadInput(_TOO_LARGE)
            writer.writerow(shown)
        if text.getvalue().strip('",\n'):
            yield sheet.title, text.getvalue()


def _shown(cell: object) -> str:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        if abs(cell) >= 10**_EXACT_DIGITS:
            return f"{cell:.5E}"  # which is refused as an id
        return str(int(cell) if cell == int(cell) else cell)
    text = str(cell)
    return text.replace("_x000D_", "").replace("\r\n", "\n").replace("\r", "\n")
