"""Split a mailbox into mails, and parse each into a tree of parts within limits.

Two customers' mail must never become one ticket, so mails that cannot be told apart are refused.
"""

import itertools
import quopri
import re
from email import policy
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import EmailMessage
from email.parser import BytesFeedParser
from functools import cache
from io import BytesIO
from typing import Any, cast

from inbounds_common.text import decode, one_line
from inbounds_desk.tickets.incoming import BadInput, check_length, encoding_called, sender_of, within_limit
from inbounds_desk.tickets.quotes import introduces_a_message, is_forward, is_reply

OFFICE_FILE = b"\xd0\xcf\x11\xe0"  # how Outlook's `.msg` begins
MAX_PARTS = 500
MAX_DEPTH = 20
MAX_LINES = 2_000_000
MAX_HEADER, MAX_HEADER_LINES = 4000, 10_000
MAX_PART_HEADERS = 300_000  # characters in all the headers that describe parts, where long ones count more
_CHUNK = 65536

_UNDECODED = (
    "Some of its bytes are not text in its character set, and are shown as \ufffd. "
    "If the mail names none, give one with --encoding."
)
_KEPT_OF_OUTLOOKS = re.compile(
    "to|date|x-original-(from|sender)|message-id|in-reply-to|reply-to|auto-submitted|return-path|x-autoreply"
)
_AUTOMATIC = re.compile(r"REPORT\.|IPM\.Note\.Rules\.", re.IGNORECASE)  # bounces, and out-of-office replies

_HEADER = r"([!-9;-~]++):(.*+\n(?:[ \t].*+\n)*+)"
_HEADERS = re.compile(f"(?m)^(?:{_HEADER})++")
_TRANSPORT = {"mime-version", "message-id", "received", "return-path"}  # nobody types these
_KNOWN = re.compile(
    r"from|to|b?cc|subject|date|sent|sender|reply-to|importance|references|in-reply-to|received.*|return-path"
    r"|message-id|mime-version|precedence|auto-submitted|(x|content|list|thread|arc|dkim|resent|delivered)-.*"
)
_ONCE = ("from", "to", "subject", "date")

# Each program writes its own `From ` line, and some add an escaped second one. MMDF and Babyl use controls.
_SEPARATOR = re.compile(rb"(?m)^(?:From(?: .*+|\r?)\n(?:>?From .*+\n)*+|(?:\x01{4}\r?\n)++|\x1f?\x0c\r?\n)")
_DATED = re.compile(rb"From \S+ +[A-Z][a-z]{2},? +\w+ +\w+ .*\d\d:\d\d")
_PROSE = re.compile(rb"From (?!.*\d:\d\d)\S+ +\S")
_ENCLOSING = re.compile(rb"(?i)message/rfc822.*\n(?:[^\r\n].*\n)*\r?\n\Z")
_ESCAPED = re.compile(rb"(?m)^>(?=>*From )")


class Part(EmailMessage):
    def __init__(self, policy: Any, parser: "Parser", depth: int) -> None:
        super().__init__(policy)
        self.parser, self.depth = parser, depth

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        _check_depth(payload.depth)  # as it opens: each line is compared with every boundary around it
        super().attach(payload)

    def get_content_maintype(self) -> str:
        """Keep an attached mail as bytes. The standard parser would read its base64 as its text."""
        kind = super().get_content_maintype()
        return "application" if kind == "message" else kind

    @property
    def parts(self) -> list["Part"]:
        return cast(list[Part], self.get_payload()) if self.is_multipart() else []

    @property
    def content(self) -> bytes:
        if self.is_multipart():  # a delivery report
            return b"".join(part.as_bytes() for part in self.parts)
        if str(self.get("content-transfer-encoding")).lower() == "quoted-printable":
            encoded = str(self.get_payload())
            if encoded.isascii():
                # RFC 2045 lets a relay pad lines with spaces, which the standard decoder does not expect.
                return quopri.decodestring(re.sub(r"=[ \t]+(?=\r?\n)", "=", encoded).encode())
        return cast(bytes, self.get_payload(decode=True))

    def header(self, name: str) -> str:
        """Decode a header. Raw bytes are UTF-8 by RFC 6532, though older programs use the body's charset."""
        raw = next((value for key, value in self.raw_items() if key.lower() == name), "")
        if len(raw) > MAX_HEADER and name == "subject":
            self.parser.warnings.append(f"Only the first {MAX_HEADER:,} characters of its subject were read.")
        value = re.sub("[\r\n]", "", raw[:MAX_HEADER]).encode("ascii", "surrogateescape")
        is_utf_8 = value.decode(errors="ignore").encode() == value
        own = "utf-8" if is_utf_8 else next(filter(None, self.get_charsets()), "")
        try:
            words = decode_header(value.decode("latin-1"))
        except HeaderParseError:
            words = [(value, None)]
        return "".join(
            self.parser.decoded(word if isinstance(word, bytes) else value, (label or own).partition("*")[0])
            for word, label in words
        )


class Parser:
    """The parser of one mail. The mails attached to it share its limits and its warnings."""

    def __init__(self, encoding: str | None) -> None:
        self.warnings: list[str] = []
        self._encoding = encoding
        self._parts = itertools.count()
        self._lines = self._characters = self._described = 0

    def open(self, content: bytes) -> tuple[Part, bytes]:
        """Parse a saved mail. Also returns the lines that a person typed among its headers."""
        if content.startswith(OFFICE_FILE):
            content = _from_outlook(content, self.warnings)
        content, typed = _split_typed_lines(tidy(content))
        return self.parse(content), typed

    def parse(self, content: bytes, depth: int = 0) -> Part:
        _check_depth(depth)
        self._lines += content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
        if self._lines > MAX_LINES:
            raise BadInput(f"The mail has over {MAX_LINES:,} lines.")

        def new_part() -> Part:
            if next(self._parts) > MAX_PARTS:
                raise BadInput(f"The mail has over {MAX_PARTS} parts.")
            return Part(bounded, self, depth)

        bounded = policy.default.clone(header_factory=cache(self._parsed_header), refold_source="none")
        parser = BytesFeedParser(new_part, policy=bounded)
        for start in range(0, len(content), _CHUNK):  # all at once, it would be copied at four times its size
            parser.feed(content[start : start + _CHUNK])
        return cast(Part, parser.close())

    def text(self, content: bytes, label: str | None) -> str:
        text = self.decoded(content, label)
        self._characters += len(text)
        check_length(self._characters // 20)  # markup and a second version may be most of it
        # A stray byte in a footer is no reason to refuse a ticket. A garbled message is.
        if text.count("\ufffd") - content.count("\ufffd".encode()) > len(text) / 5:
            raise BadInput(
                "Its text is not in the character set that it names. If it names none, give --encoding."
            )
        return text

    def _parsed_header(self, name: str, value: str) -> Any:
        """Parse a header, shortened since parsing is quadratic, and trimmed so "base64 " is decoded."""
        value = value[:MAX_HEADER].strip()
        self._described += len(value) + len(value) ** 2 // 1000
        if self._described > MAX_PART_HEADERS:
            raise BadInput("The headers of the mail's parts are far longer than any mail program writes.")
        return policy.default.header_factory(name, value)

    def decoded(self, content: bytes, label: str | None) -> str:
        # Programs put `us-ascii` on any text, so it says nothing.
        declared = encoding_called(label) if label and label not in ("us-ascii", "ascii") else None
        text = decode(content, declared or encoding_called(self._encoding) or "utf-8", "replace")
        if text.count("\ufffd") > content.count("\ufffd".encode()):
            self.warnings.append(_UNDECODED)
        return text


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadInput(f"The mail's parts are nested over {MAX_DEPTH} deep.")


def _from_outlook(content: bytes, warnings: list[str]) -> bytes:
    """Convert Outlook's `.msg` to a mail."""
    from oxmsg import Message

    mail = EmailMessage()
    try:
        saved = Message.load(BytesIO(content))
        headers = {name.lower(): value for name, value in saved.message_headers.items()}
        headers = {name: value for name, value in headers.items() if _KEPT_OF_OUTLOOKS.fullmatch(name)}
        headers |= {"from": saved.sender or "", "subject": saved.subject}
        if _AUTOMATIC.match(saved.message_class):
            headers["auto-submitted"] = "auto-replied"
        for name, value in headers.items():
            mail[name] = one_line(str(value)[:1000])
        plain, html = saved.body, saved.html_body
        files = [(file.file_name or "attachment", file.file_bytes) for file in saved.attachments]
    except Exception:  # the library has no error of its own for a file that it cannot read
        raise BadInput(
            "It is an older Office file, or a damaged Outlook one. Save it as .xlsx or .eml."
        ) from None
    mail.set_content(plain or "", cte="base64")
    if html:
        mail.add_alternative(html, subtype="html", cte="base64")
    elif not plain:
        warnings.append("Outlook saved it with no text, or with rich text only, which is not read.")
    for name, data in files:
        if data is None:
            warnings.append("An Outlook item or a linked file is attached to it, and was not read.")
        else:
            mail.add_attachment(data, "application", "octet-stream", filename=one_line(name[-200:]))
    return mail.as_bytes()


def tidy(content: bytes) -> bytes:
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    return content if b"\n" in content else content.replace(b"\r", b"\n")


def looks_like_mail(content: bytes) -> bool:
    start = tidy(content[:100_000])
    separator = _SEPARATOR.match(start)
    return _are_mail_headers(start[separator.end() if separator else 0 :])


def split_mailbox(content: bytes, named_so: bool) -> list[bytes]:
    """Return a mailbox's mails. A file that is neither named nor opens like one is a single mail."""
    content = tidy(content)
    if not named_so and not _SEPARATOR.match(content):
        return [content]
    cuts = [0]
    separators = within_limit(_SEPARATOR.finditer(content))
    for line, following in zip(separators, [*separators[1:], None], strict=False):
        start, end = line.span()
        if _ENCLOSING.search(content[max(start - 500, 0) : start]):
            continue  # it opens an attached mail
        below = content[end : following.start() if following else None]
        if (
            not start
            or not below
            or _DATED.match(line[0][:200])
            or (not _PROSE.match(line[0][:200]) and _are_mail_headers(below))
        ):
            cuts += [start, end]
    mails = (content[start:end] for start, end in zip(cuts[::2], [*cuts[1::2], None], strict=True))
    return [_ESCAPED.sub(b"", mail) for mail in mails if mail.strip()]


def _split_typed_lines(mail: bytes) -> tuple[bytes, bytes]:
    """Separate a mail from the lines that a person typed among its headers, such as `Problem: it failed`."""
    text = mail.decode("latin-1")  # one character for each byte, and back
    block = _HEADERS.match(text if text.endswith("\n") else text + "\n")
    if not block:
        return mail, b""
    if block[0].count("\n") > MAX_HEADER_LINES:
        raise BadInput(f"The mail has over {MAX_HEADER_LINES:,} lines of headers.")
    rest = text[block.end() :]
    if _TRANSPORT & _headers(block[0]).keys() and rest.startswith(("\n", "\r\n")):
        return mail, b""
    kept: list[str] = []
    typed: list[str] = []
    seen: set[str] = set()
    for line in re.finditer(_HEADER, block[0]):
        name = line[1].lower()
        (kept if _KNOWN.fullmatch(name) and name not in seen else typed).append(line[0])
        seen |= {name} if name in _ONCE else set()
    if not typed:
        return mail, b""
    return "".join([*kept, "\n", rest]).encode("latin-1"), "".join(typed).encode("latin-1")


def refuse_a_second_mail(text: str, sender: str, recipient: str, subject: str) -> None:
    """Refuse mails joined with no separator, which show as headers from someone else to the same address."""
    if is_forward(subject):
        return
    first_from, first_to = (sender_of(value)[1].lower() for value in (sender, recipient))
    for block in _HEADERS.finditer(text):
        headers = _headers(block[0])
        author, reader = (sender_of(headers.get(name, ""))[1].lower() for name in ("from", "to"))
        if author in ("", first_from) or reader not in ("", first_to) or "sent" in headers:
            continue
        above = text[max(block.start() - 400, 0) : block.start()].rstrip().rpartition("\n")[2]
        is_whole = (
            _TRANSPORT & headers.keys()
            or _DATED.match(one_line(above).encode())
            or (reader and "subject" in headers and not is_reply(subject))
        )
        if is_whole and not introduces_a_message(above):
            raise BadInput(
                "It seems to hold mail from two senders, with no mailbox separator between them. "
                "Save each as its own .eml file, or remove the second block of headers."
            )


def refuse_pasted_mails(text: str) -> None:
    """Refuse a text that is really a mailbox, such as one with a title above its first mail."""
    for block in _HEADERS.finditer(text):
        if {"from", "subject"} <= (first := _headers(block[0])).keys():
            refuse_a_second_mail(text[block.end() :], first["from"], first.get("to", ""), first["subject"])
            return


def _are_mail_headers(content: bytes) -> bool:
    block = _HEADERS.match(content[:100_000].decode("latin-1"))
    names = _headers(block[0]).keys() if block else set()
    return bool(names & _TRANSPORT) or (
        "from" in names and bool(names & {"subject"} or {"to", "date"} <= names)
    )


def _headers(block: str) -> dict[str, str]:
    return {name.lower(): value for name, value in re.findall(_HEADER, block)}
