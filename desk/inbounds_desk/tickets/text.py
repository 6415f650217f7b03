"""Decode and clean a ticket's text, read its HTML and restore its links."""

import codecs
import re
from collections.abc import Sequence
from urllib.parse import unquote

import webencodings

from inbounds_client.state.ticket import Attachment, Ticket
from inbounds_common.errors import InboundsError
from inbounds_common.html import visible_text
from inbounds_common.text import decode, one_line
from inbounds_desk.tickets.incoming import BadInput

MAX_CHARACTERS = 1_000_000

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


def make_ticket(
    subject: str,
    body: str,
    history: str,
    reference: str,
    *,
    notes: Sequence[str] = (),
    attachments: Sequence[Attachment] = (),
    sender: str = "",
    warnings: Sequence[str] = (),
    automatic: bool = False,
    sent_at: str = "",
) -> Ticket:
    check_length(sum(map(len, (subject, body, history, *notes))))
    subject = one_line(clean(subject))
    body = clean(body) or subject  # some people put the whole question in the subject
    if not body and not attachments:
        raise BadInput("It has no text.")
    name, address = sender_of(sender)
    return Ticket(
        subject=subject,
        body=restore_links(body),
        history=restore_links(clean(history)),
        notes=tuple(filter(None, map(clean, notes))),
        reference=one_line(reference)[:200],
        attachments=tuple(attachments),
        sender_name=name,
        sender_address=address,
        warnings=tuple(dict.fromkeys(map(one_line, warnings))),
        sent_at=sent_at or None,
        automatic=automatic or bool(_AUTOMATIC_SUBJECT.match(subject)),
    )


def is_html(text: str) -> bool:
    """Whether the text is wrapped in tags. A customer who only mentions `<div>` means it literally."""
    return bool(_OPENING.match(text)) and text.rstrip().endswith(">")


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
    return html_to_text(text, warnings) if is_html(text) else text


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
