"""Parse JSON, CSV and Excel files into records, whose fields are found however their names are spelled."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise, zip_longest
from typing import Any

from inbounds_common import archives
from inbounds_common.text import one_line
from inbounds_desk.tickets.incoming import MAX_CHARACTERS, BadInput, Unreadable, text_of, within_limit

MAX_WRAPPERS = 8
MAX_VALUES, MAX_OBJECTS, MAX_FIELDS = 5_000_000, 1_000_000, 20_000
HEADER_WITHIN = 30
MAX_COLUMNS = 2000
MAX_CELLS = 10_000_000  # with the empty ones, and an empty row as ten
MAX_UNPACKED = 100_000_000  # bytes of XML, and characters of text
MAX_TAGS = 250_000  # in what openpyxl holds at once: one row, one text, or all of the styles

# In order of preference, and as `fold` spells them.
BODY = (
    *("body", "descriptiontext", "description", "ticketdescription", "ticketbody", "descriptionhtml"),
    *("message", "messagebody", "text", "content", "question"),
    *("описание", "сообщение", "текст", "текстобращения", "描述", "问题描述", "内容", "正文"),
)
SUBJECT = ("subject", "ticketsubject", "title", "summary", "тема", "主题", "标题")
REFERENCE = (
    *("reference", "issuekey", "ticketid", "conversationid", "displayid", "id", "ticket", "ticketnumber"),
    *("номер", "编号"),
)
ORGANIZATION = ("organizationid", "organisationid", "orgid", "companyid")
WORKSPACE = ("workspaceid", "workspace")
NOTES = ("notes", "note", "internalnotes", "internalnote", "privatenotes", "privatenote")

_TRUE = ("true", "t", "1", "yes", "y", "истина", "да", "是", "wahr", "vrai", "verdadero")
_FALSE = ("false", "f", "0", "no", "n", "ложь", "нет", "否", "falsch", "faux", "falso")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_FORMATTED_NUMBER = re.compile(r"(\d+|\d{1,3}(?:[,. '\u202f]\d{3})+)(?:[.,]00?)?")

_DECODER = json.JSONDecoder(strict=False)  # typed JSON has real line breaks in its strings
_WRAPPERS = (
    *("ticket", "tickets", "helpdesk_ticket", "freshdesk_webhook", "request", "requests"),
    *("conversation", "conversations", "results", "data", "item", "items", "detail", "payload"),
)
_VISIBLE = re.compile(r"[^\s,]")
_NEXT_VALUE = re.compile(r"\n(?=\{)|(?<=\})[ \t]*\n(?=\s*\{)")
_OPENING = re.compile(r'\s*((//|#).*\n\s*)?(\[\s*)?\{\s*"|\s*(\[\s*\]|\{\s*\})\s*$')
_TICKET_KEY = re.compile(r'"(subject|body|description|tickets?|comments|conversations)"\s*:', re.IGNORECASE)

_TOO_LARGE = f"It has over {MAX_CELLS:,} cells, or too much text. Split it into smaller files."
_HINT = re.compile(r'\A"?sep=.\W*?\n', re.IGNORECASE)  # Excel's, which it does not count as a row
_PARSED_PART = re.compile("styles|workbook|worksheets/|sharedStrings|Content_Types")
_EXACT_DIGITS = 15  # Excel keeps no more

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))


class Fields:
    """A record's fields. Anything but an object has none, so a wrong type never breaks a reader."""

    def __init__(self, record: object) -> None:
        self._raw: Mapping[str, object] = record if isinstance(record, dict) else {}
        if len(self._raw) > MAX_FIELDS:
            raise BadInput(f"It has a record with over {MAX_FIELDS:,} fields.")
        self._names = _by_folded_name(tuple(self._raw))

    @property
    def raw(self) -> Mapping[str, object]:
        return self._raw

    def has(self, *names: str) -> bool:
        return any(fold(name) in self._names for name in names)

    def get(self, name: str) -> object:
        if (spelled := self._names.get(fold(name))) is None:
            return None
        return self.raw[name if name in self.raw else spelled]

    def text(self, *names: str) -> str:
        """The first of these that holds text or a number."""
        present = (name for name in names if fold(name) in self._names)
        return next(filter(None, map(_as_text, map(self.get, present))), "")

    def flag(self, *names: str) -> bool | None:
        value = next((self.get(name) for name in names if self.get(name) not in (None, "")), None)
        return None if value is None else bool(truth(value))

    def child(self, name: str) -> "Fields":
        return Fields(self.get(name))

    def children(self, name: str) -> list["Fields"]:
        """A list, which may be wrapped in an object under the same name."""
        value = self.get(name)
        if isinstance(value, dict):
            value = Fields(value).get(name)
        items = within_limit(value) if isinstance(value, list) else []
        return [Fields(item) for item in items if isinstance(item, dict)]

    def at(self, path: str) -> str:
        """A field that the operator named. Dots lead into objects, and into lists of `{id, value}`."""
        name, dot, rest = path.partition(".")
        if self.has(path) or not dot:
            return self.text(path)
        by_id = {item.text("id"): item.get("value") for item in self.children(name)}
        return Fields(by_id or self.get(name)).at(rest)


Row = tuple[str, Fields]  # with where it was found


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Normalise a name, so that `Organization ID`, `organization_id` and `organizationId` match."""
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=64)  # so that the records of one export share it
def _by_folded_name(names: tuple[str, ...]) -> dict[str, str]:
    return {fold(name): name for name in names}


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return str(value).strip() if type(value) in (str, int, float) else ""


def truth(value: object) -> bool | None:
    word = fold(str(value)[:20])
    return True if word in _TRUE else False if word in _FALSE else None


def listing(names: Iterable[str]) -> str:
    return one_line(", ".join(name[:40] for name in names if name)[:500]) or "none"


def exact_id(value: str) -> str:
    if _ROUNDED.fullmatch(value):
        raise BadInput(f"A spreadsheet rounded an id to {value}. Export it again with that column as text.")
    return value


def organization_id(text: str) -> str:
    """Undo a spreadsheet's formatting of an organisation's number, such as 1,234,567 or 1234567.0."""
    text = one_line(text)
    number = _FORMATTED_NUMBER.fullmatch(text)
    return re.sub(r"\D", "", number[1]) if number else text


def is_intercom(record: Fields) -> bool:
    return record.has("conversation_parts", "ticket_attributes") or record.child("source").has("body")


def looks_like_json(text: str) -> bool:
    """Whether it is an export, even a broken one that may hold notes, and not a pasted error."""
    if not _OPENING.match(text):
        return False
    if _TICKET_KEY.search(text):
        return True
    _check_size(text := text.strip())
    try:
        rest = text[_DECODER.raw_decode(text)[1] :].lstrip()
    except (ValueError, RecursionError):
        return False
    return not rest or rest[0] in "{[,"


def json_records(name: str, text: str) -> Iterator[Row | Unreadable]:
    """Parse one document, or else objects one after another, any of which may be broken."""
    _check_size(text)
    try:
        yield from _records(name, _DECODER.decode(text))
        return
    except (ValueError, RecursionError):
        pieces = [text] if text.lstrip().startswith("[") else _NEXT_VALUE.split(text)
    line = 1
    for piece in pieces:
        start, position = line, 0
        try:
            while value_text := _VISIBLE.search(piece, position):
                start += piece.count("\n", position, value_text.start())
                value, position = _DECODER.raw_decode(piece, value_text.start())
                yield from _records(f"{name} line {start}", value)
                start += piece.count("\n", value_text.start(), position)
        except json.JSONDecodeError as error:
            cause = f"It is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
            yield Unreadable(f"{name} line {line + error.lineno - 1}", cause)
        except (ValueError, RecursionError):
            yield Unreadable(f"{name} line {start}", "Its JSON is nested too deeply, or has a huge number.")
        line += piece.count("\n") + 1


def json_object(content: bytes) -> Fields:
    _check_size(text := text_of(content, None))
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        raise BadInput("It is not valid JSON." if text.strip() else "It is empty.") from None
    if not isinstance(value, dict):
        raise BadInput("It must be a JSON object that holds one ticket.")
    return Fields(value)


def unwrapped(event: Fields) -> Fields:
    """The one ticket in a JSON object."""
    match list(islice(_records("", event.raw), 2)):
        case [(_, record)]:
            return record
    raise BadInput("It must hold exactly one ticket.")


def _check_size(text: str) -> None:
    """Refuse JSON with too many values, since each takes up to a hundred times its size once parsed."""
    if text.count(",") > MAX_VALUES or text.count("{") + text.count("[") > MAX_OBJECTS:
        raise BadInput(f"It has over {MAX_VALUES:,} JSON values or {MAX_OBJECTS:,} objects. Split it.")


def _records(origin: str, value: object, depth: int = 0) -> Iterator[Row | Unreadable]:
    if depth > MAX_WRAPPERS:
        yield Unreadable(origin, f"Its JSON has no ticket within {MAX_WRAPPERS} levels.")
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _records(f"{origin} item {number}", item, depth + 1)
    elif not isinstance(value, dict):
        yield Unreadable(origin, 'A ticket in JSON is an object, such as {"subject": "…", "body": "…"}.')
    elif (inner := _unwrap(record := Fields(value))) is not None:
        yield from _records(origin, inner, depth + 1)
    else:
        yield origin, record


def _unwrap(outer: Fields) -> object:
    """Return what an API's page or a webhook's envelope holds, or None if this is a ticket itself."""
    if outer.text("type").startswith("zen:event-type:") and outer.child("detail").raw:
        return {**outer.child("detail").raw, "comment": outer.child("event").get("comment")}
    holds_tickets = outer.child("ticket").raw or outer.children("tickets")
    if is_intercom(outer) or (outer.has(*BODY, *SUBJECT) and not holds_tickets):
        return None
    inner = next((value for value in map(outer.get, _WRAPPERS) if isinstance(value, dict | list)), None)
    if not isinstance(inner, dict):
        return inner
    # Comments and users come from other endpoints, and are saved beside their ticket.
    return {key: value for key, value in outer.raw.items() if value is not inner} | inner


class _PackedRow(Fields):
    """A row that stays one text until it is read. As a dict, it could take fifty times its size."""

    def __init__(self, header: Fields, cells: list[str], unpack: Callable[[str], dict[str, str]]) -> None:
        self._names, self._packed, self._unpack = header._names, json.dumps(cells, ensure_ascii=False), unpack

    @property
    def raw(self) -> Mapping[str, object]:
        return self._unpack(self._packed)


@dataclass(frozen=True)
class Table:
    content: bytes
    separator: str
    above: list[list[str]]
    header: list[str]
    start: int
    """Where the first row below the header begins."""

    @property
    def columns(self) -> Fields:
        return Fields(dict.fromkeys(self.header, ""))

    def require(self, column: str) -> None:
        found = [name for name in self.header if name == column]
        found = found or [name for name in self.header if fold(name) == fold(column)]
        if len(found) != 1:
            count = "several columns" if found else "no column"
            raise BadInput(f"It has {count} {column!r}. Its columns are: {listing(self.header)}.")

    def rows(self, name: str) -> Iterator[Row | Unreadable]:
        """Yield the rows, numbered as a spreadsheet shows them."""
        width, filled, after_fault = len(self.header), 0, False
        if width > MAX_COLUMNS:
            raise BadInput(f"It has over {MAX_COLUMNS:,} columns.")
        columns, unpack = self.columns, lru_cache(maxsize=32)(self._unpack)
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
                yield origin, _PackedRow(columns, cells[:width], unpack)

    def _unpack(self, packed: str) -> dict[str, str]:
        """Name a row's cells, numbering repeated names such as those of Jira's comment columns."""
        row = dict(cells := list(zip_longest(self.header, json.loads(packed), fillvalue="")))
        if len(row) == len(cells):
            return row
        row = {}
        for number, (name, cell) in enumerate(cells):
            row[f"{name} {number}" if row.get(name) else name] = cell
        return row

    def _cells(self) -> Iterator[list[str] | None]:
        """Yield each row, or None for a broken one, so that an open quote cannot swallow the next."""
        file, reread = io.BytesIO(self.content), 0
        start = file.seek(self.start)
        while start < len(self.content):
            try:
                for cells in _parse(file, self.separator, strict=True):
                    start = file.tell()
                    yield cells
            except csv.Error:
                reread += file.tell() - start
                if reread > 2 * len(self.content) + 5 * MAX_CHARACTERS:
                    number = self.content.count(b"\n", 0, start) + 1
                    raise BadInput(f"Its quotation marks are broken from line {number} on.") from None
                # Typed by hand, as in `"Export" fails`: safe enough if it is whole on its own line.
                file.seek(start)
                line, start = file.readline(), file.tell()
                cells = next(_parse(io.BytesIO(line), self.separator), [])
                yield cells if line.count(b'"') % 2 == 0 and len(cells) == len(self.header) else None


def find_table(text: str, expected: Collection[str], separators: str = ",;\t|") -> Table:
    """Find the header: the early row that names most of the expected columns, or else the first full one."""
    if max(map(text.count, separators)) > MAX_CELLS:
        raise BadInput(_TOO_LARGE)
    content, wanted = _HINT.sub("", text).encode(errors="replace"), {fold(name) for name in expected} - {""}
    best, best_rank = Table(content, ",", [], [], len(content)), (0, 0)
    for separator in separators:
        file, above = io.BytesIO(content), list[list[str]]()
        for cells in islice(_parse(file, separator), HEADER_WITHIN):
            del cells[MAX_COLUMNS + 1 :]
            names = [cell for cell in cells if 0 < len(cell) <= 100]
            rank = (len(wanted.intersection(map(fold, names))), len(names))
            if rank > best_rank:
                best, best_rank = Table(content, separator, list(above), cells, file.tell()), rank
            above.append(cells)
    return best


def _parse(file: io.BytesIO, separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Yield the rows from where the file stands. A broken one ends them, or if `strict` raises csv.Error."""
    length = 0

    def counted(line: bytes) -> str:
        nonlocal length
        if (length := length + len(text := line.decode())) > 5 * MAX_CHARACTERS:
            raise BadInput(_TOO_LARGE)
        return text

    reader = csv.reader(map(counted, file), delimiter=separator, skipinitialspace=True, strict=strict)
    with nullcontext() if strict else suppress(csv.Error):
        for cells in reader:
            length = 0
            yield [cell.strip() for cell in cells]


def sheets_of(content: bytes) -> dict[str, str]:
    """Each visible sheet that has cells, as CSV, by its title."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            checked = archives.repack(_parts_within_limits(zipfile.ZipFile(io.BytesIO(content))))
            return dict(_as_csv(openpyxl.load_workbook(checked, read_only=True, data_only=True)))
    except BadInput:
        raise
    except Exception:  # openpyxl raises all kinds of errors for a damaged file
        raise BadInput(
            "It is a document, an archive or a damaged workbook. Save it as CSV or text, or unpack it."
        ) from None


def _parts_within_limits(archive: zipfile.ZipFile) -> Iterator[archives.Part]:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
        raise BadInput(f"It unpacks to over {MAX_UNPACKED // 1_000_000} MB. Split it into smaller files.")
    for name, xml in archives.unpack(archive, archive.infolist()):
        starts = (tag.start() for tag in re.finditer(rb"\A|<(\w+:)?(row|si)\b|\Z", xml))
        if _PARSED_PART.search(name) and any(xml.count(b"<", *span) > MAX_TAGS for span in pairwise(starts)):
            raise BadInput(
                "It has far more styles, or cells in one row, than an export needs. Save it as CSV."
            )
        yield name, xml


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
    return str(cell).replace("_x000D_", "").replace("\r\n", "\n").replace("\r", "\n")
