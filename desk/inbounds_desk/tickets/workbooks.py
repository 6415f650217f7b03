"""Excel's `.xlsx`, written again as the CSV that each sheet would be."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from inbounds_desk.tickets.incoming import BadInput

MAX_UNPACKED = 100_000_000  # bytes of XML, and characters of text
MAX_CELLS = 10_000_000  # with the empty ones, and an empty row as ten
_EXACT_DIGITS = 15  # Excel keeps no more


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
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            room = _Room(MAX_CELLS, MAX_UNPACKED)
            sheets = {}
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # exporters often state them wrongly
                    sheets[sheet.title] = _as_csv(sheet.iter_rows(values_only=True), room)
    except BadInput:
        raise
    except Exception:  # openpyxl lets through whatever its parsers raise
        raise BadInput(
            "It is a document, an archive or a damaged workbook. Save it as CSV or text, or unpack it."
        ) from None
    return {title: text for title, text in sheets.items() if text.strip('",\n')}


@dataclass
class _Room:
    """A small file can repeat one long text, or reach a far cell, many times."""

    cells: int
    characters: int


def _as_csv(rows: Iterable[Sequence[object]], room: _Room) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        cells = ["" if cell is None else _shown(cell) for cell in row]
        room.cells -= len(cells) or 10
        room.characters -= sum(map(len, cells))
        if min(room.cells, room.characters) < 0:
            raise BadInput(f"It has over {MAX_CELLS:,} cells, or too much text. Split it into smaller files.")
        writer.writerow(cells)
    return text.getvalue()


def _shown(cell: object) -> str:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        if abs(cell) >= 10**_EXACT_DIGITS:
            return f"{cell:.5E}"  # which is refused as an id
        return str(int(cell) if cell == int(cell) else cell)
    text = str(cell)
    return text.replace("_x000D_", "").replace("\r\n", "\n").replace("\r", "\n")
