"""Read a mail as a ticket.

A sender can write any header, so none names an organisation or a workspace. Headers only ever keep text out
of a reply.
"""

import mimetypes
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email import errors
from itertools import islice

from inbounds_common.html_tags import declared_charset
from inbounds_desk.tickets import incoming, mime, quotes
from inbounds_desk.tickets.incoming import BadInput, Incoming, PassedOver, ReadOptions, paragraphs, sender_of
from inbounds_desk.tickets.mime import Part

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
_HELP = r"(?:support|help|helpdesk|service|customercare|hilfe|soporte)@"
_HELP_RECIPIENT = re.compile(rf"(?im)^(?:delivered-)?to:.{{0,100}}?(?<![\w.-]){_HELP}([\w.-]+)".encode())
_VIA = re.compile(r"'?(.*?)'? via .*")
_SHARED_LABELS = ("co", "com", "org", "net", "ac", "gov", "edu", "mail", "support", "help")
_MOST_FORWARDS = 10


@dataclass
class _Contents:
    text: str = ""  # what its reader sees
    files: list[Part] = field(default_factory=list)
    aside: str = ""  # another version of the text, if that says something else


def firms_domains(content: bytes) -> set[str]:
    """The domains of the support addresses to which a file's mails, or the mails that they quote, were sent."""
    return {domain.decode().lower() for domain in _HELP_RECIPIENT.findall(content)}


def read_mail(origin: str, content: bytes, options: ReadOptions, firm: Collection[str] = ()) -> Incoming:
    """Read one mail. `firm` holds the domains that the rest of its file shows to be the firm's own."""
    try:
        mail, typed = mime.Parser(options.encoding).open(content)
        if not options.solved and _is_our_own(mail, firm):
            raise PassedOver("It is mail that your firm sent.")
        return _read(origin, mail, typed)
    except (errors.MessageError, ValueError, LookupError, AttributeError, TypeError, RecursionError):
        # The standard parser raises each of these on some broken header or other.
        raise BadInput("The mail is malformed. Save it again from the mail client.") from None


def _read(origin: str, mail: Part, typed: bytes) -> Incoming:
    subject, warnings, automatic = mail.header("subject"), mail.parser.warnings, _is_automatic(mail)
    if not automatic:  # a bounce quotes the mail that it returns
        below = (mail.epilogue or "") if mail.is_multipart() else str(mail.get_payload())
        mime.refuse_a_second_mail(below, mail.header("from"), mail.header("to"), subject)
    contents = _contents(mail)
    text = incoming.clean(mail.parser.text(typed, mail.get_content_charset()) + contents.text)
    mails = list(_enclosed_mails(contents.files))
    enclosed = paragraphs(*(words for _, words in mails))
    remark, sender, text = _without_remark(mail, subject, text, mails[0][0] if mails else None)
    reply = quotes.is_reply(subject) or "in-reply-to" in mail or "references" in mail
    body, history = quotes.split_history(text, "Fwd:" if remark else subject, reply and not remark)
    if history and not (reply or quotes.is_forward(subject)):
        warnings.append("It quotes a mail, but is no reply. The question may be in its history.")
    if quotes.is_forward(subject) or not body:
        body = paragraphs(body, enclosed)
    else:
        history = paragraphs(history, enclosed)
    if remark:  # the other version may hold the remark too
        remark = paragraphs(remark, contents.aside)
    else:
        history = paragraphs(history, contents.aside)
    files = [(_file_name(part), part.content) for part in contents.files]
    if files and not body.strip():
        warnings.append("It has attachments, but no text that could be read.")
    if any(isinstance(defect, _CUT) for part in mail.walk() for defect in part.defects):
        warnings.append("The mail is damaged or cut short, so part of it may be missing.")
    ticket = incoming.make_ticket(
        subject,
        body,
        history,
        origin,
        notes=[remark],
        sent_at=incoming.iso_time(mail.header("date").strip()),
        files=files,
        sender=sender,
        warnings=warnings,
        automatic=automatic,
    )
    own = _mail_ids(mail.header("message-id"))
    before = _mail_ids(f"{mail.header('references')} {mail.header('in-reply-to')}")
    # The first names the thread, and the last ones are the likeliest to be known.
    replies_to = tuple(dict.fromkeys((*before[:1], *before[-20:])))
    return Incoming(ticket, origin, message_id=own[0] if own else None, replies_to=replies_to)


def _mail_ids(header: str) -> list[str]:
    return re.findall(r"<([^<>\s]{1,300})>", header) or header.split()[:1]


def _is_automatic(mail: Part) -> bool:
    """Whether a program sent it, by RFC 3834 and older habits. A contact form with a reply address is not."""
    submitted = mail.header("auto-submitted").strip().lower()
    if submitted.startswith("auto-generated") and "reply-to" in mail:
        mail.parser.warnings.append(
            "A program sent this mail, perhaps for a person: it gives an address to reply to."
        )
        return False
    return (
        submitted.startswith("auto-")
        or any(name in mail for name in ("x-autoreply", "x-autorespond", "x-failed-recipients"))
        or mail.header("precedence").strip().lower() == "auto_reply"
        or mail.header("return-path").strip() == "<>"
        or mail.get_content_type() == "multipart/report"
        or sender_of(mail.header("from"))[1].lower().startswith("mailer-daemon@")
    )


def _is_our_own(mail: Part, firm: Collection[str]) -> bool:
    """Whether the firm sent it to a customer, as a mailbox's Sent folder would show."""
    address, recipients = sender_of(_author(mail))[1].lower(), mail.header("to").lower()
    if "@" not in recipients or _is_colleague(address, recipients) or re.search(_HELP, recipients):
        return False
    if "sent" in mail.header("x-gmail-labels").lower().split(",") or address.rpartition("@")[2] in firm:
        return True
    return bool(re.match(_HELP, address)) and not (mail.header("delivered-to") or mail.header("received"))


def _author(mail: Part) -> str:
    """Return the real author, whom a group or a contact form names in another header than From."""
    name, address = sender_of(mail.header("from"))
    via = _VIA.fullmatch(name)
    if via or _is_colleague(address, mail.header("to")):
        for other in ("x-original-from", "reply-to", "x-original-sender"):
            own_name, own = sender_of(mail.header(other))
            if own and own != address and own.lower() not in mail.header("to").lower():
                return f"{own_name or (via[1] if via else name)} <{own}>"
    return mail.header("from")


def _without_remark(mail: Part, subject: str, text: str, enclosed_from: str | None) -> tuple[str, str, str]:
    """Take off what a colleague wrote above a customer's mail. Returns that, the customer, and the rest."""
    sender, to = _author(mail), mail.header("to")
    by_colleague = _is_colleague(sender, to)
    found = (
        list(islice(quotes.forwarded_messages(text), _MOST_FORWARDS))
        if quotes.is_forward(subject, text)
        else []
    )
    outsiders = [one for one in found if "@" in one.sender and not _is_colleague(one.sender, sender)]
    if forwarded := next(iter(outsiders or found), None):
        is_third_party = not _is_colleague(forwarded.sender, f"{to}, {sender}")
        # One of the staff got it, and may pass it on from an address of any domain.
        recipient = sender_of(forwarded.recipients)[1].lower()
        if by_colleague or (is_third_party and recipient not in to.lower() and _is_colleague(recipient, to)):
            return forwarded.remark, forwarded.sender, forwarded.text
        if forwarded.remark and is_third_party:
            mail.parser.warnings.append(
                "It forwards a third party's mail. The remark above that may be a colleague's."
            )
    return (text, enclosed_from, "") if by_colleague and enclosed_from is not None else ("", sender, text)


def _is_colleague(sender: str, recipients: str) -> bool:
    """Whether they share a firm's name, as sam@firm.com and support@firm.zendesk.com do."""
    return any(name in _firm_names(recipients) for name in _firm_names(sender_of(sender)[1])[-1:])


def _firm_names(addresses: str) -> list[str]:
    domains = re.findall(r"@([\w.-]+)", addresses.lower())
    return [label for domain in domains for label in domain.split(".")[:-1] if label not in _SHARED_LABELS]


def _contents(part: Part) -> _Contents:
    kind, warnings = part.get_content_type(), part.parser.warnings
    if kind.startswith("multipart/"):
        return _joined(part)
    if kind in _SIGNED and (inner := _signed_content(part)):
        return _contents(part.parser.parse(inner, part.depth + 1))
    if kind in _SEALED:
        warnings.append(_SEALED[kind])
    if kind not in ("text/plain", "text/html") or part.is_attachment() or part.get_filename():
        return _Contents(files=[part])
    charset, is_untyped = part.get_content_charset(), "content-type" not in part
    if charset in (None, "us-ascii") and (kind == "text/html" or is_untyped):
        charset = declared_charset(part.content)
    text = part.parser.text(part.content, charset)
    if kind == "text/html" or is_untyped:
        text = incoming.as_text(text, warnings) if is_untyped else incoming.html_to_text(text, warnings)
    incoming.check_length(len(text))  # before it is split into lines or words
    if kind == "text/plain" and str(part.get_param("format")).lower() == "flowed":
        text = "".join(_unflowed(text, str(part.get_param("delsp")).lower() == "yes"))
    return _Contents(text)


def _joined(part: Part) -> _Contents:
    if not part.is_multipart():
        raise BadInput("The mail's parts are missing. Save it again from the mail client.")
    if mime.looks_like_mail((part.epilogue or "").encode(errors="replace")):
        part.parser.warnings.append("Another mail follows its last part, and was not read.")
    parts = list(map(_contents, part.parts))
    texts = [inner.text for inner in parts if inner.text.strip()]
    asides = [inner.aside for inner in parts]
    if part.get_content_subtype() == "alternative" and len(texts) > 1:
        text, other = _fuller(texts[0], texts[-1])  # the plainest comes first
        texts = [text]
        if other:
            asides.append(f"Only in the mail's other version:\n{other}")
            part.parser.warnings.append(
                "Its plain and HTML versions differ. What only one says is in the history."
            )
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


def _unflowed(text: str, delete_space: bool) -> Iterator[str]:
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


def _signed_content(part: Part) -> bytes:
    """Unwrap what S/MIME signed. The signature is not checked, since the sender decides nothing."""
    from asn1crypto.cms import ContentInfo

    with suppress(ValueError, TypeError, KeyError):
        if isinstance(
            inner := ContentInfo.load(part.content)["content"]["encap_content_info"]["content"].native, bytes
        ):
            return inner
    part.parser.warnings.append("It is encrypted or damaged, so its text could not be read.")
    return b""


def _enclosed_mails(files: list[Part]) -> Iterator[tuple[str, str]]:
    """Yield the sender and the text of each attached mail, however deep. Only one is held at a time."""
    waiting = files[::-1]
    while waiting:
        part = waiting.pop()
        is_mail = part.get_content_type() in ("message/rfc822", "message/global")
        if is_mail or (_file_name(part).lower().endswith(".eml") and mime.looks_like_mail(part.content)):
            mail = part.parser.parse(mime.tidy(part.content), part.depth + 1)
            inner = _contents(mail)
            waiting += inner.files[::-1]
            title = f"Attached message: {mail.header('subject')}"
            yield mail.header("from"), paragraphs(f"{title}\n{inner.text}", inner.aside)


def _file_name(part: Part) -> str:
    return part.get_filename() or "attachment" + (mimetypes.guess_extension(part.get_content_type()) or "")
