"""Parse a mail into a tree of parts, within limits. Outlook's `.msg` is first converted to a mail."""

import email
import itertools
import quopri
import re
from collections.abc import Iterator
from email import policy
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import EmailMessage
from functools import cache
from io import BytesIO
from typing import Any, cast

from inbounds_common.text import decode, one_line
from inbounds_desk.tickets.incoming import BadInput
from inbounds_desk.tickets.text import check_length, encoding_called

MAX_PARTS = 500
MAX_DEPTH = 20
MAX_LINES = 2_000_000
MAX_HEADER = 4000
MAX_PART_HEADERS = 300_000  # characters in all the headers that describe parts, where long ones count more

_UNDECODED = (
    "Some of its bytes are not text in its character set, and are shown as \ufffd. "
    "If the mail names none, give one with --encoding."
)
_KEPT_HEADERS = (
    "to",
    "date",
    "x-original-from",
    "x-original-sender",
    "message-id",
    "in-reply-to",
    "reply-to",
    "auto-submitted",
    "return-path",
    "x-autoreply",
)
_AUTOMATIC = re.compile(r"REPORT\.|IPM\.Note\.Rules\.", re.IGNORECASE)  # bounces, and out-of-office replies


class Part(EmailMessage):
    depth = 0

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


class Mime:
    """The parser of one mail. The mails attached to it share its limits and its warnings."""

    def __init__(self, encoding: str | None) -> None:
        self.warnings: list[str] = []
        self._encoding = encoding
        self._parts = itertools.count()
        self._lines = self._characters = self._described = 0

    def parse(self, content: bytes, depth: int = 0) -> Part:
        _check_depth(depth)
        self._lines += content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
        if self._lines > MAX_LINES:
            raise BadInput(f"The mail has over {MAX_LINES:,} lines.")

        def new_part(policy: Any) -> Part:
            if next(self._parts) > MAX_PARTS:
                raise BadInput(f"The mail has over {MAX_PARTS} parts.")
            part = Part(policy)
            part.depth = depth
            return part

        bounded = policy.default.clone(
            message_factory=new_part, header_factory=cache(self._parsed_header), refold_source="none"
        )
        return cast(Part, email.message_from_bytes(content, policy=bounded))

    def header(self, mail: Part, name: str) -> str:
        """Decode a header. Raw bytes are UTF-8 by RFC 6532, though older programs use the body's charset."""
        raw = next((value for key, value in mail.raw_items() if key.lower() == name), "")
        if len(raw) > MAX_HEADER and name == "subject":
            self.warnings.append(f"Only the first {MAX_HEADER:,} characters of its subject were read.")
        value = re.sub("[\r\n]", "", raw[:MAX_HEADER]).encode("ascii", "surrogateescape")
        is_utf_8 = value.decode(errors="ignore").encode() == value
        own = "utf-8" if is_utf_8 else next(filter(None, mail.get_charsets()), None)
        try:
            words = decode_header(value.decode("latin-1"))
        except HeaderParseError:
            words = [(value, None)]
        return "".join(
            self._decoded(word if isinstance(word, bytes) else value, (label or own or "").partition("*")[0])
            for word, label in words
        )

    def text(self, content: bytes, label: str | None) -> str:
        text = self._decoded(content, label)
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

    def _decoded(self, content: bytes, label: str | None) -> str:
        # Programs put `us-ascii` on any text, so it says nothing.
        declared = encoding_called(label) if label and label not in ("us-ascii", "ascii") else None
        text = decode(content, declared or encoding_called(self._encoding) or "utf-8", "replace")
        if text.count("\ufffd") > content.count("\ufffd".encode()):
            self.warnings.append(_UNDECODED)
        return text


def unflowed(text: str, delete_space: bool) -> Iterator[str]:
    """Join the lines that RFC 3676 wraps: those that end in a space, at the same quotation depth."""
    open_depth = None
    for line in text.split("\n"):
        words = line.lstrip(">")
        depth = len(line) - len(words)
        words = words.removeprefix(" ")
        if depth != open_depth:
            yield "\n" + "> " * depth
        open_depth = depth if words.endswith(" ") and words != "-- " else None
        yield words[:-1] if delete_space and open_depth is not None else words


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadInput(f"The mail's parts are nested over {MAX_DEPTH} deep.")


def as_mail(content: bytes) -> tuple[bytes, list[str]]:
    """Convert Outlook's `.msg` to a mail, and list what was left out."""
    from oxmsg import Message

    try:
        saved = Message.load(BytesIO(content))
        headers = {name.lower(): value for name, value in saved.message_headers.items()}
        headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        headers |= {"from": saved.sender or "", "subject": saved.subject}
        if _AUTOMATIC.match(saved.message_class):
            headers["auto-submitted"] = "auto-replied"
        plain, html = saved.body, saved.html_body
        files = [(file.file_name, file.file_bytes) for file in saved.attachments]
        mail = EmailMessage()
        for name, value in headers.items():
            mail[name] = one_line(str(value)[:1000])
    except Exception:  # the library has no error of its own for a file that it cannot read
        raise BadInput(
            "It is an older Office file, or a damaged Outlook one. Save it as .xlsx or .eml."
        ) from None
    mail.set_content(plain or "", cte="base64")
    if html:
        mail.add_alternative(html, subtype="html", cte="base64")
    for file_name, data in files:
        if data is not None:
            mail.add_attachment(
                data, "application", "octet-stream", filename=one_line((file_name or "attachment")[-200:])
            )
    warnings = (
        [] if plain or html else ["Outlook saved it with no text, or with rich text only, which is not read."]
    )
    if any(data is None for _, data in files):
        warnings.append("An Outlook item or a linked file is attached to it, and was not read.")
    return mail.as_bytes(), warnings
