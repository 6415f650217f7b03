"""Read tickets from files and bytes. Bad input comes back as `Unreadable`, and never raises."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from inbounds_common.html_tags import declared_charset
from inbounds_common.text import decode, one_line
from inbounds_desk.tickets import incoming, mime
from inbounds_desk.tickets.incoming import BadInput, Incoming, ReadOptions, Unreadable, read_one, text_of
from inbounds_desk.tickets.mail import firms_domains, read_mail
from inbounds_desk.tickets.quotes import split_history

MAX_BYTES = 100_000_000
MAX_LINES = 3_000_000
MAX_FAULTS = 100  # that are reported one by one
PASTED = "The pasted text"

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_PROSE = (".txt", ".text", ".md", ".log", ".html", ".htm")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
_ZIP = b"PK\x03\x04"
_BINARY: dict[bytes | tuple[bytes, ...], str] = {
    b"\x1f\x8b": "It is compressed. Unpack it first.",
    (b"%PDF-", b"{\\rtf"): "It is a document. Copy its text into a text file.",
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"): "It is a picture, not a ticket.",
}
_CLUTTER = re.compile(r"\.|~\$|__MACOSX$|thumbs\.db$|desktop\.ini$", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08]")
_FENCED = re.compile(r"\s*```(?:json|jsonl|ndjson|csv|tsv)?\n(.*\n)```\s*", re.DOTALL)
_SUBJECT_LINE = re.compile(r"\s*(?:subject|тема|主题)[ \t]*[:：](.*)", re.IGNORECASE)


def read_tickets(path: Path, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    """Read a file, or every file in a folder and below it, in order of name."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        yield from _read_file(path, path.name, options)
        return
    faults: list[OSError] = []
    files: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=faults.append):
        folders[:] = [name for name in folders if not _CLUTTER.match(name)]
        files += [Path(folder, name) for name in names if not _CLUTTER.match(name)]
    for fault in faults:
        yield Unreadable(one_line(str(fault.filename)), f"It cannot be read: {fault.strerror}.")
    if not files and not faults:
        yield Unreadable(one_line(str(path)), "The folder has no files.")
    for file in sorted(files):
        name = file.relative_to(path).as_posix()
        if os.path.isfile(file):  # noqa: PTH113
            yield from _read_file(file, name, options)
        else:
            yield Unreadable(one_line(name), "It is not an ordinary file.")


def parse_tickets(name: str, content: bytes, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    """Yield at least one result. The format comes from the name's suffix, or else from the content."""
    name = one_line(name[:1000])
    # A text file may hold a customer's own words, dressed up as an export. Excel's text files are UTF-16.
    may_bind = PurePath(name).suffix.lower() not in _PROSE or content.startswith(_UTF_16)
    found = faults = 0
    try:
        for item in _parse(name, content, options):
            found += 1
            if isinstance(item, Incoming):
                yield item if may_bind else replace(item, organization=None, workspace=None)
            elif (faults := faults + (not item.passed_over)) <= MAX_FAULTS or item.passed_over:
                yield item
    except BadInput as error:
        yield Unreadable(name, str(error))
    else:
        if not found:
            yield Unreadable(name, "It has no tickets.")
        if faults > MAX_FAULTS:
            yield Unreadable(name, f"{faults - MAX_FAULTS:,} more of its tickets could not be read either.")


def parse_pasted(text: str, options: ReadOptions) -> Incoming | Unreadable:
    """Parse one plain-text ticket, perhaps under mail headers. Any table or JSON stays in its text."""
    content = text.encode(errors="replace")
    if mime.looks_like_mail(content):
        item = read_one(PASTED, read_mail, content, replace(options, solved=True))
    else:
        item = read_one(PASTED, _read_text, decode(content))
    if isinstance(item, Unreadable):
        return item
    return replace(item, ticket=item.ticket.model_copy(update={"reference": None}))


def _read_file(path: Path, name: str, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        yield Unreadable(one_line(str(path)), f"It cannot be read: {error.strerror}.")
    else:
        yield from parse_tickets(name, content, options)


def _parse(name: str, content: bytes, options: ReadOptions) -> Iterable[Incoming | Unreadable]:
    if len(content) > MAX_BYTES:
        raise BadInput(f"It is over {MAX_BYTES // 1_000_000} MB. Split it into smaller files.")
    for signature, cause in _BINARY.items():
        if content.startswith(signature):
            raise BadInput(cause)
    text_of(b"", options.encoding)  # a misspelled encoding is named even where a mail has its own
    suffix = PurePath(name).suffix.lower()
    if content.startswith(_ZIP):
        from inbounds_desk.tickets.exports import read_workbook  # late, so that a mail is read sooner

        return read_workbook(name, content, options)
    if content.startswith(mime.OFFICE_FILE):
        return [read_one(name, read_mail, content, options)]
    if content.startswith(_UTF_16):  # PowerShell pipes even mail as UTF-16
        content = text_of(content, None).encode("utf-8-sig")
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise BadInput(f"It has over {MAX_LINES:,} lines. Split it into smaller files.")
    is_mailbox = suffix in (".mbox", ".mbx")
    if is_mailbox or suffix == ".eml" or (suffix not in _JSON + _TABLES and mime.looks_like_mail(content)):
        mails, firm = mime.split_mailbox(content, is_mailbox), firms_domains(content)
        is_one = len(mails) == 1 and not is_mailbox
        return (
            read_one(name if is_one else f"{name} message {number}", read_mail, mail, options, firm)
            for number, mail in enumerate(mails, 1)
        )
    return _parse_text(name, suffix, content, options)


def _parse_text(
    name: str, suffix: str, content: bytes, options: ReadOptions
) -> Iterable[Incoming | Unreadable]:
    from inbounds_desk.tickets import exports, records

    declared = declared_charset(content) if suffix in (".html", ".htm") else None
    text = text_of(content, declared or options.encoding)
    if len(_CONTROL.findall(text[:1000])) > max(len(text[:1000]) / 10, 2):
        raise BadInput("It is not text. If it is UTF-16 with no byte-order mark, pass --encoding utf-16le.")
    if fenced := _FENCED.fullmatch(text):
        text = "\n" + fenced[1]
    if not text.strip():
        raise BadInput("It is empty.")
    if suffix in _JSON or (suffix not in _TABLES and records.looks_like_json(text)):
        return exports.read_json(name, text, options)
    if suffix in _TABLES or exports.looks_like_table(text, options):
        return exports.read_table(name, text, options)
    return [_read_text(name, text)]


def _read_text(name: str, text: str) -> Incoming:
    warnings: list[str] = []
    subject, text = "", incoming.as_text(text, warnings)
    mime.refuse_pasted_mails(incoming.clean(text))
    if line := _SUBJECT_LINE.match(text):
        subject, text = line[1], text[line.end() :]
    body, history = split_history(text, subject)
    return Incoming(incoming.make_ticket(subject, body, history, name, warnings=warnings), name)
