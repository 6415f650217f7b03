"""What every reader shares: its options, its results, and the making of a clean ticket from raw text."""

import codecs
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from itertools import islice
from pathlib import PurePosixPath
from typing import TypeVar
from urllib.parse import unquote

import webencodings

from inbounds_client.state.ticket import MAX_ATTACHMENTS, Attachment, Ticket, digest
from inbounds_client.tasks.submit import Message
from inbounds_common.errors import InboundsError
from inbounds_common.html import visible_text
from inbounds_common.text import decode, normalize, one_line
from inbounds_common.times import DAY, to_iso

MAX_ITEMS = 100_000
MAX_CHARACTERS = 1_000_000
Item = TypeVar("Item")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}m")
_SURROGATES = re.compile("[\ud800-\udfff]")
_ADDRESS = re.compile(r"""[^\s<>()\[\]",;:]+@[^\s<>()\[\]",;:']+""")
# Mail servers write these, and they outlast the headers that a help desk's export drops.
_AUTOMATIC_SUBJECT = re.compile(
    r"(automatic reply|out of office auto-?reply|undeliverable|automatische antwort|réponse automatique"
    r"|respuesta automática|автоматический ответ|не удается доставить|自动回复|自动答复) ?[:：]",
    re.IGNORECASE,
)
_OPENING = re.compile(
    r"\s*+(?><\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype html|html|head|meta|body|div|p)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_FOLDED = re.compile(r"<https?://[^<>\s]++(?:[ \t]*+\n[^<>\s]++){1,20}>")  # RFC 3986, appendix C
_LINK = re.compile(r"""https?://[^\s<>"]*[^\s<>".,;:!?)\]]""")
_BROKEN_AT_HYPHEN = re.compile(r"(?<![^\s<(])(https?://\S*+)(?<=-)\n(?=\w)")
_TARGET = re.compile(r"[?&](?:url|u|q|a|target|redirect)=(https?(?:%3A|%253A|-3A)[^&#]*)", re.IGNORECASE)
_FILTER = re.compile(
    r"https://([\w-]+\.safelinks\.protection\.outlook\.com|urldefense(\.proofpoint)?\.com"
    r"|www\.google\.com/url|linkprotect\.cudasvc\.com)[/?]"
)
_PROOFPOINT_3 = re.compile(r"https://urldefense\.com/v3/__(http.+?)__;")
_MAX_WRAPPERS = 3
_TYPED_DATE = re.compile(r"(\d{1,4})([./])(\d\d?)\2(\d{1,4})")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d)?)(?:\s?([AP])M)?", re.IGNORECASE)
_EXCEL_DAYS = re.compile(r"[3-6]\d{4}([.,]\d+)?")  # since the end of 1899


@dataclass(frozen=True)
class ReadOptions:
    workspace_column: str | None = None
    body_column: str | None = None
    encoding: str | None = None
    has_workspace: bool = False
    """A person gave the workspace, so a table need not have `workspace_column`."""
    solved: bool = False
    """Read solved tickets and the firm's own sent mail too."""


@dataclass(frozen=True)
class Incoming:
    ticket: Ticket
    origin: str
    """Where a person finds it, such as "tickets.csv row 7"."""
    organization: str | None = None
    """The help desk's id for the customer."""
    workspace: str | None = None
    """Only ever from the column or field that the operator named."""
    named: tuple[str | None, str | None] = (None, None)
    """The organisation and workspace that it names in any column or file. These only ever hold it back."""
    customer: str = ""
    """What keeps it apart from the other tickets of its file that have the same id."""
    message_id: str | None = None
    """A mail's own, which tells two mails with the same words apart."""
    replies_to: tuple[str, ...] = ()
    """The ids of the mails before it in its thread, the oldest first."""

    def as_message(self, candidates: Sequence[str]) -> Message:
        has_id = self.ticket.reference != one_line(self.origin)[:200]  # without one, its origin stands in
        return Message(
            self.ticket,
            candidates,
            f"{self.ticket.reference}{self.customer}" if has_id else None,
            self.organization,
            ids=[digest("mail", self.message_id)] if self.message_id else [],
            replies_to=[digest("mail", mail_id) for mail_id in self.replies_to],
        )


@dataclass(frozen=True)
class Unreadable:
    origin: str
    cause: str
    passed_over: bool = False
    """Nothing is wrong with it, but it needs no answer."""


class BadInput(InboundsError):
    """Input that cannot be read. The readers raise it, and their callers get an `Unreadable`."""


class PassedOver(BadInput):
    pass


def within_limit(items: Iterable[Item]) -> list[Item]:
    """Collect all of a file's rows, objects or mails, so that too many are refused before any is run."""
    found = list(islice(items, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise BadInput(f"It has over {MAX_ITEMS:,} tickets or rows. Split it into smaller files.")
    return found


def read_one(origin: str, read: Callable[..., Incoming], *arguments: object) -> Incoming | Unreadable:
    """Call `read(origin, *arguments)`, so that one bad ticket does not stop the rest."""
    try:
        return read(origin, *arguments)
    except BadInput as error:
        return Unreadable(origin, str(error), isinstance(error, PassedOver))


def encoding_called(label: str | None) -> webencodings.Encoding | None:
    """Find an encoding by its name on the web or in Python. Text labelled GBK is often in its superset."""
    known = webencodings.lookup(label := label or "utf-8")
    if known and known.name != "replacement":
        return webencodings.lookup("gb18030") if known.name == "gbk" else known
    try:
        "".encode(label)
    except (LookupError, ValueError):
        return None
    return webencodings.Encoding(label, codecs.lookup(label))


def text_of(content: bytes, encoding: str | None) -> str:
    """Decode a file, or say how to name its encoding."""
    if (known := encoding_called(encoding)) is None:
        raise BadInput(f"There is no text encoding called {encoding!r}.")
    try:
        return decode(content, known)
    except ValueError:
        raise BadInput(
            f"It is not {known.name.upper()} text. Save it as UTF-8, or name its encoding: "
            "cp1252 (Western), cp1251 (Russian) or gb18030 (Chinese), as in --encoding cp1252."
        ) from None


def clean(text: str) -> str:
    """Return valid Unicode with no control characters but tab and newline."""
    check_length(len(text))
    text = _COLOURS.sub("", text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " "))
    text = _SURROGATES.sub("\ufffd", _CONTROLS.sub("", text))
    return "\n".join(line.rstrip() for line in text.split("\n")).strip()


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def check_length(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise BadInput(f"It has over {MAX_CHARACTERS:,} characters of text. Shorten it.")


def sender_of(text: str) -> tuple[str, str]:
    """The name and the address in `Ann Lee <ann@example.com>`, however it is quoted."""
    text = one_line(text[:400])
    address = next(reversed(_ADDRESS.findall(text)), "")
    name = "".join(text.rsplit(address, 1)) if address else text
    return name.replace("mailto:", "").strip(" <>()[]\"'"), address


def iso_time(stamp: str) -> str:
    """Read a time as exports write it. The result is empty if its day and month could be swapped."""
    stamp = stamp[:40]
    if stamp.isdecimal() and len(stamp) in (10, 13):  # seconds or milliseconds
        return to_iso(int(stamp[:10]))
    if _EXCEL_DAYS.fullmatch(stamp):
        seconds = round(float(stamp.replace(",", ".")) * DAY)
        return (datetime(1899, 12, 30) + timedelta(seconds=seconds)).isoformat()
    stamp = _CLOCK.sub(_in_24_hours, stamp, count=1)
    if typed := _TYPED_DATE.match(stamp):
        first, separator, second, third = typed.groups()
        orders = {(first, second, third), (third, second, first), (third, first, second)}
        dates = {f"{y}-{m:0>2}-{d:0>2}" for y, m, d in orders if len(y) == 4 and int(m) <= 12}
        if separator == "." and len(third) == 4:
            dates = {f"{third}-{second:0>2}-{first:0>2}"}
        stamp = dates.pop() + stamp[typed.end() :] if len(dates) == 1 else ""
    with suppress(ValueError):
        return datetime.fromisoformat(stamp.replace(" UTC", "Z")).isoformat()
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(stamp.replace("/", " ")).isoformat()  # Jira writes 14/Feb/26
    return ""


def _in_24_hours(clock: re.Match[str]) -> str:
    hour, rest, half = clock.groups()
    return f"{int(hour) % 12 + 12 * (half in 'Pp') if half else hour:0>2}{rest}"


def make_ticket(
    subject: str,
    body: str,
    history: str,
    reference: str,
    *,
    notes: Sequence[str] = (),
    files: Sequence[tuple[str, bytes]] = (),
    sender: str = "",
    warnings: Sequence[str] = (),
    automatic: bool = False,
    sent_at: str = "",
) -> Ticket:
    check_length(sum(map(len, (subject, body, history, *notes))))
    subject = one_line(clean(subject))
    body = clean(body) or subject  # some people put the whole question in the subject
    if not body and not files:
        raise BadInput("It has no text.")
    name, address = sender_of(sender)
    return Ticket(
        subject=subject,
        body=restore_links(body),
        history=restore_links(clean(history)),
        notes=tuple(filter(None, map(clean, notes))),
        reference=one_line(reference)[:200],
        attachments=_named_safely(files),
        sender_name=name,
        sender_address=address,
        warnings=tuple(dict.fromkeys(map(one_line, warnings))),
        sent_at=sent_at or None,
        automatic=automatic or bool(_AUTOMATIC_SUBJECT.match(subject)),
    )


def _named_safely(files: Sequence[tuple[str, bytes]]) -> tuple[Attachment, ...]:
    if len(files) > MAX_ATTACHMENTS:
        raise BadInput(f"It has over {MAX_ATTACHMENTS} attachments.")
    named: dict[str, Attachment] = {}
    for wanted, content in files:
        stem, suffix = _safe_parts(wanted)
        name, copy = stem + suffix, 1
        while name.casefold() in named:
            copy += 1
            name = f"{stem}-{copy}{suffix}"
        named[name.casefold()] = Attachment(name=name, content=content)
    return tuple(named.values())


def _safe_parts(name: str) -> tuple[str, str]:
    name = normalize("NFKC", re.split(r"[/\\]", name)[-1])
    name = re.sub(r"[^\w .()+,=@-]", "_", name).strip(" .-") or "attachment"
    path = PurePosixPath("_" + name if _WINDOWS_DEVICE.match(name) else name)
    # File systems count bytes, and allow 255.
    return path.stem.encode()[:180].decode(errors="ignore"), path.suffix[:12].rstrip()


def html_to_text(html: str, warnings: list[str]) -> str:
    hidden: list[str] = []
    try:
        text = visible_text(html, hidden)
    except InboundsError as error:
        raise BadInput(str(error)) from None
    if any(character.isalnum() for part in hidden for character in part):
        warnings.append("Text that its HTML hides from a reader was left out.")
    return text


def as_text(text: str, warnings: list[str]) -> str:
    """Read a text as HTML if it is wrapped in tags. A customer who only mentions `<div>` means it literally."""
    return html_to_text(text, warnings) if _OPENING.match(text) and text.rstrip().endswith(">") else text


def restore_links(text: str) -> str:
    """Restore folded and filtered links, since a link to a job often holds the only copy of its id."""
    text = _FOLDED.sub(lambda link: "".join(link[0].split()), text)
    return _LINK.sub(lambda link: _unwrapped(link[0]), _BROKEN_AT_HYPHEN.sub(r"\1", text))


def _unwrapped(link: str) -> str:
    """Take a link out of a known mail filter's address. Any other may be the customer's own, so it stays."""
    for _ in range(_MAX_WRAPPERS):
        if inner := _PROOFPOINT_3.match(link):
            link = inner[1]
        elif inner := _TARGET.search(link):
            is_dashed = "-3A" in inner[1][:8].upper()  # Proofpoint's second version
            target = unquote(inner[1].replace("-", "%").replace("_", "/") if is_dashed else inner[1])
            if not _FILTER.match(link):
                return f"{link} (leads to {target})"
            link = target
    return link
