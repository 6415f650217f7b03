"""Split a mailbox into its mails, so that two customers' mail never becomes one ticket."""

import re

from inbounds_common.text import one_line
from inbounds_desk.tickets.incoming import BadInput, within_limit
from inbounds_desk.tickets.quotes import introduces_a_message, is_forward, is_reply
from inbounds_desk.tickets.text import sender_of

MAX_HEADER_LINES = 10_000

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


def split_typed_lines(mail: bytes) -> tuple[bytes, bytes]:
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
