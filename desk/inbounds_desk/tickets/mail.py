"""Read a mail as a ticket. A sender can write any header, so none names an organisation or a workspace."""

import mimetypes
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from email import errors
from functools import partial

from inbounds_common.html import declared_charset
from inbounds_desk.tickets import senders
from inbounds_desk.tickets.exports import time_in
from inbounds_desk.tickets.fields import Fields
from inbounds_desk.tickets.incoming import BadInput, Incoming, PassedOver, ReadOptions, name_safely
from inbounds_desk.tickets.mailbox import looks_like_mail, refuse_a_second_mail, split_typed_lines, tidy
from inbounds_desk.tickets.mime import Mime, Part, unflowed
from inbounds_desk.tickets.quotes import is_forward, is_reply, split_history
from inbounds_desk.tickets.text import as_text, clean, html_to_text, make_ticket, paragraphs, sender_of

_WORD = re.compile(r"[^\W\u3000-\u9fff]+|\w")  # Chinese has no spaces, so each sign counts
_SIGNED = ("application/pkcs7-mime", "application/x-pkcs7-mime")
_SEALED = {
    "application/pgp-encrypted": "It is encrypted, so its text could not be read.",
    "application/ms-tnef": "Outlook packed part of it into winmail.dat, which could not be read.",
}
_CUT = (
    errors.CloseBoundaryNotFoundDefect,
    errors.InvalidBase64LengthDefect,
    errors.InvalidBase64CharactersDefect,
)


@dataclass
class _Contents:
    text: str = ""
    """What its reader sees."""
    files: list[Part] = field(default_factory=list)
    aside: str = ""
    """Another version of the text, if that says something else."""


def read_mail(origin: str, content: bytes, options: ReadOptions, firm: Collection[str] = ()) -> Incoming:
    """Read one mail. `firm` holds the domains that the rest of its file shows to be the firm's own."""
    try:
        return _read(origin, tidy(content), Mime(options.encoding), options, firm)
    except (errors.MessageError, ValueError, LookupError, AttributeError, TypeError, RecursionError):
        # The standard parser raises each of these on some broken header or other.
        raise BadInput("The mail is malformed. Save it again from the mail client.") from None


def _read(origin: str, content: bytes, mime: Mime, options: ReadOptions, firm: Collection[str]) -> Incoming:
    content, typed = split_typed_lines(content)
    mail = mime.parse(content)
    header = partial(mime.header, mail)
    subject, sender = header("subject"), senders.author_of(header)
    if not options.solved and senders.is_our_own(header, firm):
        raise PassedOver("It is mail that your firm sent.")
    automatic = _is_automatic(mail, mime)
    if not automatic:  # a bounce quotes the mail that it returns
        below = (mail.epilogue or "") if mail.is_multipart() else str(mail.get_payload())
        refuse_a_second_mail(below, header("from"), header("to"), subject)
    contents = _contents(mail, mime)
    text = mime.text(typed, mail.get_content_charset()) + contents.text
    reply = is_reply(subject) or "in-reply-to" in mail or "references" in mail
    enclosed = _enclosed_text(contents.files, mime)
    remark, aside = "", contents.aside
    forwarded = is_forward(subject, text := clean(text)) and senders.forwarded_request(text, sender)
    by_colleague = senders.is_colleague(sender, header("to"))
    is_third_party = forwarded and not senders.is_colleague(forwarded.sender, f"{header('to')}, {sender}")
    if forwarded and (by_colleague or (is_third_party and senders.went_to_staff(forwarded, header("to")))):
        remark, sender, _, text = forwarded
    elif enclosed and by_colleague:
        remark, sender, text = text, mime.header(next(_enclosed_mails(contents.files, mime)), "from"), ""
    elif forwarded and forwarded.remark and is_third_party:
        mime.warnings.append("It forwards a third party's mail. The remark above that may be a colleague's.")
    if remark:
        remark, aside = paragraphs(remark, aside), ""
    body, history = split_history(text, "Fwd:" if remark else subject, reply and not remark)
    if history and not reply and not is_forward(subject):
        mime.warnings.append("It quotes a mail, but is no reply. The question may be in its history.")
    if is_forward(subject) or not body:
        body = paragraphs(body, enclosed)
    else:
        history = paragraphs(history, enclosed)
    attachments = name_safely([(_file_name(part), part.content) for part in contents.files])
    if attachments and not body.strip():
        mime.warnings.append("It has attachments, but no text that could be read.")
    if any(isinstance(defect, _CUT) for part in mail.walk() for defect in part.defects):
        mime.warnings.append("The mail is damaged or cut short, so part of it may be missing.")
    ticket = make_ticket(
        subject,
        body,
        paragraphs(history, aside),
        origin,
        notes=[remark],
        sent_at=time_in(Fields({"date": header("date")})),
        attachments=attachments,
        sender=sender,
        warnings=mime.warnings,
        automatic=automatic,
    )
    own = _mail_ids(mime.header(mail, "message-id"))
    before = _mail_ids(f"{mime.header(mail, 'references')} {mime.header(mail, 'in-reply-to')}")
    # The first names the thread, and the last ones are the likeliest to be known.
    replies_to = tuple(dict.fromkeys((*before[:1], *before[-20:])))
    return Incoming(ticket, origin, message_id=own[0] if own else None, replies_to=replies_to)


def _mail_ids(header: str) -> list[str]:
    return re.findall(r"<([^<>\s]{1,300})>", header) or header.split()[:1]


def _is_automatic(mail: Part, mime: Mime) -> bool:
    """Whether a program sent it, by RFC 3834 and older habits. A contact form with a reply address is not."""
    submitted = mime.header(mail, "auto-submitted").strip().lower()
    if submitted.startswith("auto-generated") and "reply-to" in mail:
        mime.warnings.append(
            "A program sent this mail, perhaps for a person: it gives an address to reply to."
        )
        return False
    return (
        submitted.startswith("auto-")
        or any(name in mail for name in ("x-autoreply", "x-autorespond", "x-failed-recipients"))
        or mime.header(mail, "precedence").strip().lower() == "auto_reply"
        or mime.header(mail, "return-path").strip() == "<>"
        or mail.get_content_type() == "multipart/report"
        or sender_of(mime.header(mail, "from"))[1].lower().startswith("mailer-daemon@")
    )


def _contents(part: Part, mime: Mime) -> _Contents:
    kind = part.get_content_type()
    if kind.startswith("multipart/"):
        return _joined(part, mime)
    if kind in _SIGNED and (inner := _signed_content(part.content, mime)):
        return _contents(mime.parse(inner, part.depth + 1), mime)
    if kind in _SEALED:
        mime.warnings.append(_SEALED[kind])
    if kind not in ("text/plain", "text/html") or part.is_attachment() or part.get_filename():
        return _Contents(files=[part])
    charset = part.get_content_charset()
    if charset in (None, "us-ascii") and (kind == "text/html" or "content-type" not in part):
        charset = declared_charset(part.content)
    text = mime.text(part.content, charset)
    if kind == "text/html":
        return _Contents(html_to_text(text, mime.warnings))
    if str(part.get_param("format")).lower() == "flowed":
        return _Contents("".join(unflowed(text, str(part.get_param("delsp")).lower() == "yes")))
    return _Contents(text if "content-type" in part else as_text(text, mime.warnings))


def _joined(part: Part, mime: Mime) -> _Contents:
    if not part.is_multipart():
        raise BadInput("The mail's parts are missing. Save it again from the mail client.")
    if looks_like_mail((part.epilogue or "").encode(errors="replace")):
        mime.warnings.append("Another mail follows its last part, and was not read.")
    parts = [_contents(inner, mime) for inner in part.parts]
    texts = [inner.text for inner in parts if inner.text.strip()]
    asides = [inner.aside for inner in parts]
    if part.get_content_subtype() == "alternative" and len(texts) > 1:
        text, other = _fuller(texts[0], texts[-1])  # the plainest comes first
        texts = [text]
        if other:
            asides.append(f"Only in the mail's other version:\n{other}")
            mime.warnings.append("Its plain and HTML versions differ. What only one says is in the history.")
    return _Contents(
        paragraphs(*texts), [file for inner in parts for file in inner.files], paragraphs(*asides)
    )


def _fuller(plain: str, rich: str) -> tuple[str, str]:
    """The version to read, and the lines that only the other has. Either may be a stub."""
    plain_words, rich_words = set(_words(plain)), set(_words(rich))
    in_order = iter(_words(rich))
    if plain_words < rich_words and all(word in in_order for word in _words(plain)):
        return rich, ""
    is_stub = len(plain_words & rich_words) < len(plain_words) / 2 and len(plain_words) <= 4 * len(rich_words)
    text, words, other = (rich, rich_words, plain) if is_stub else (plain, plain_words, rich)
    return text, "\n".join(line for line in other.split("\n") if not words.issuperset(_words(line)))


def _words(text: str) -> list[str]:
    """Return a text's words, without those that a mail program adds."""
    return [word for word in _WORD.findall(text.casefold()) if word not in ("mailto", "image", "cid")]


def _signed_content(content: bytes, mime: Mime) -> bytes:
    """Unwrap what S/MIME signed. The signature is not checked, since the sender decides nothing."""
    from asn1crypto.cms import ContentInfo

    try:
        inner = ContentInfo.load(content)["content"]["encap_content_info"]["content"].native
    except (ValueError, TypeError, KeyError):
        inner = None
    if not isinstance(inner, bytes):
        mime.warnings.append("It is encrypted or damaged, so its text could not be read.")
        return b""
    return inner


def _enclosed_mails(files: list[Part], mime: Mime) -> Iterator[Part]:
    for part in files:
        is_mail = part.get_content_type() in ("message/rfc822", "message/global")
        if is_mail or (_file_name(part).lower().endswith(".eml") and looks_like_mail(part.content)):
            yield mime.parse(tidy(part.content), part.depth + 1)


def _enclosed_text(files: list[Part], mime: Mime) -> str:
    texts = []
    for mail in _enclosed_mails(files, mime):
        inner = _contents(mail, mime)
        title = f"Attached message: {mime.header(mail, 'subject')}\n{inner.text}"
        texts += [title, inner.aside, _enclosed_text(inner.files, mime)]
    return paragraphs(*texts)


def _file_name(part: Part) -> str:
    return part.get_filename() or "attachment" + (mimetypes.guess_extension(part.get_content_type()) or "")
