"""Read the messages in a help desk's export: who wrote each, and whether the customer may see it."""

import html
import re
from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache
from itertools import chain
from typing import Literal
from urllib.parse import unquote

from inbounds_common.times import DAY, from_iso, to_iso
from inbounds_desk.tickets.conversation import Post, Role
from inbounds_desk.tickets.fields import BODY, NOTES, Fields, fold, listing, truth
from inbounds_desk.tickets.incoming import BadInput
from inbounds_desk.tickets.text import as_text, html_to_text

Mark = Role | Literal["Public"]

_WHO = "author|sender|actor|creator|createdby|sentby|poster|from"
_STAFF = "agent|staff|admin|support|operator|teammate|employee"
_PRIVATE = "private|internal|confidential|hidden|restricted|внутренний|内部"
# A field that holds yes or no: what each means.
_FLAGS: dict[str, tuple[Mark, Mark]] = {
    rf"(is)?({_PRIVATE}|({_STAFF})only)(note|comment|message|only|flag)?|isnote": ("Note", "Public"),
    r"(is|jsd)?public(comment|reply|flag)?|(is)?(visibleto(customer|client|requester)|(customer|client)visible)": (
        "Public",
        "Note",
    ),
    rf"({_WHO})?(is|by|from)({_STAFF})|(is)?(outgoing|outbound)": ("Support", "Customer"),
    r"(is)?(from|by)(customer|client)|(is)?(incoming|inbound)": ("Customer", "Support"),
}
_SAYS_WHO = re.compile(rf"(message|comment)?(({_WHO})(type|role|kind)|direction|visibility|privacy)")
_SAYS_READERS = ("visibleto", "sharedwith", "restrictedto")
_SAYS_KIND = re.compile("(message|part|comment|entry|thread|event)?(type|kind)")
_BOTS = ("bot", "agentbot", "captainassistant", "system", "team")
_WORDS: dict[str, Mark] = {
    **dict.fromkeys(("user", "enduser", "customer", "client", "contact", "lead", "visitor"), "Customer"),
    **dict.fromkeys(("requester", "incoming", "inbound", "in"), "Customer"),
    **dict.fromkeys((*_STAFF.split("|"), *_BOTS, "template", "outgoing", "outbound", "out"), "Support"),
    **dict.fromkeys(
        ("note", "internal", "private", "internalnote", "privatenote", "whisper", "activity"), "Note"
    ),
    **dict.fromkeys(("public", "external", "publicreply", "publiccomment"), "Public"),
}
_CHATWOOT: dict[str, Mark] = {"0": "Customer", "1": "Support", "2": "Note", "3": "Support"}
_INTERCOM_PUBLIC = ("comment", "open", "close", "assignment", "assign_and_reopen", "quick_reply")
_FRESHDESK_OUTBOUND = "10"
_ZENDESK_MACHINE_MADE = 4  # one of a comment's flags
_FRESHDESK_SOLVED = ("4", "5")
_STATUSES = ("status", "state", "ticketstatus", "statuscategory", "статус", "状态")
_SOLVED = re.compile(
    r"(solved|resolved|closed|done|completed|cancell?ed|deleted|spam|gelöst|geschlossen"
    r"|реш[её]на?|закрыта?|已解决|已关闭)\b",
    re.IGNORECASE,
)
_TYPED_DATE = re.compile(r"(\d{1,4})([./])(\d\d?)\2(\d{1,4})")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d)?)(?:\s?([AP])M)?", re.IGNORECASE)
_EXCEL_DAYS = re.compile(r"[3-6]\d{4}([.,]\d+)?")  # since the end of 1899
# Where Intercom and Freshdesk keep a pasted picture. One on any other host is a logo or a tracker.
_PASTED = re.compile(
    r"""<img\s[^<>]*?src=["'](https://(?:[\w.-]+\.intercomcdn\.(?:com|eu)/i/o/"""
    r"""|[\w-]*attachment\.freshdesk\.com/inline/)[^"'<>]+)"""
)
_TIMES = ("sent_at", "message_created_at", "created_at", "created", "created_time", "timestamp", "date")
_THREADS = ("messages", "threads", "replies", "articles")
UNATTRIBUTED = (
    "Some comments do not say who wrote them, or who may see them. They are kept as internal notes."
)


def marks_of(record: Fields) -> set[Mark]:
    """Read what a record's fields say of its author and privacy. Raises BadInput for unknown words."""
    return {mark for name, value in record.raw.items() if (mark := _mark(record, name, value))}


def says_who(record: Fields) -> bool:
    """Whether a record says who wrote it, going by field names alone so that it works on a table's header."""
    return any(_SAYS_WHO.fullmatch(fold(name)) for name in record.raw)


def role_of(marks: set[Mark]) -> Role | None:
    """Return the author's role, or None if it is unknown. What staff wrote is a note unless marked public."""
    if "Note" in marks or ("Support" in marks and "Public" not in marks):
        return "Note"
    return "Support" if "Support" in marks else "Customer" if "Customer" in marks else None


def _mark(record: Fields, name: str, value: object) -> Mark | None:
    key = fold(name)
    if isinstance(value, dict) and re.fullmatch(_WHO, key):
        role = Fields(value).text("role", "type")
        if (key, role) == ("createdby", "user"):  # Help Scout's `user` is an agent, and Intercom's a customer
            return "Support"
        return _word(name, role) if role else None
    if key in _SAYS_READERS and re.search(f"{_STAFF}|{_PRIVATE}", fold(str(value)[:100])):
        return "Note"
    if not _may_mark(key) or value is None or value == "":
        return None
    if _SAYS_KIND.fullmatch(key):
        return _kind(key, fold(str(value)[:100]), record)
    if not _SAYS_WHO.fullmatch(key) and (flag := truth(value)) is not None:
        yes, no = next(meanings for pattern, meanings in _FLAGS.items() if re.fullmatch(pattern, key))
        return yes if flag else no
    return None if key in NOTES else _word(name, value)  # a `private_note` may hold a note's text


def _kind(key: str, word: str, record: Fields) -> Mark | None:
    mark = (_CHATWOOT.get(word) if key == "messagetype" else None) or _WORDS.get(word)
    if key in ("type", "kind"):  # a ticket's own is a category, such as Support or Internal
        return mark if mark == "Note" and word not in ("internal", "private", "activity") else None
    # Only to Intercom, which calls its agents admins, is a comment always public.
    by_admin = record.text("author_type", "message_author_type").lower() == "admin"
    if word == "comment" and (key == "parttype" or (key == "messagetype" and by_admin)):
        return "Public"
    return "Note" if word.startswith("note") else mark


@lru_cache(maxsize=4096)
def _may_mark(key: str) -> bool:
    return any(re.fullmatch(pattern, key) for pattern in (_SAYS_WHO.pattern, _SAYS_KIND.pattern, *_FLAGS))


def _word(name: str, value: object) -> Mark:
    word = str(value)[:100]
    if mark := _WORDS.get(fold(word)):
        return mark
    raise BadInput(
        f"Its field {listing([name])} says {listing([word])}, and it is not known whether that means the "
        "customer, staff or an internal note. Export only the customer's messages, without that field."
    )


def is_intercom(record: Fields) -> bool:
    return record.has("conversation_parts", "ticket_attributes") or record.child("source").has("body")


def has_thread(record: Fields) -> bool:
    return bool(_comments(record)) or any(map(record.children, ("conversations", *_THREADS)))


def _comments(record: Fields) -> list[Fields]:
    """Return a ticket's comments. A webhook has only the one that set it off."""
    return record.children("comments") + ([latest] if (latest := record.child("comment")).raw else [])


def posts_of(record: Fields, body: str | None, warnings: list[str]) -> list[Post]:
    """A ticket's messages, the oldest first. `body` replaces the opening text if the operator named its field."""
    if is_intercom(record):
        return _intercom(record, body, warnings)
    text = as_text(record.text(*BODY) if body is None else body, warnings)
    comments = oldest_first(_comments(record))
    # Freshdesk's first API called its conversations notes, and wrapped each one.
    conversations = record.children("conversations") or [
        note.child("note") if note.has("note") else note for note in record.children("notes")
    ]
    repeated = bool(comments) and _repeats_a_comment(record, text, comments)
    thread = [item for name in _THREADS for item in record.children(name)]
    replies = [
        *_zendesk(record, comments, repeated, warnings),
        *(_freshdesk(record, item, warnings) for item in oldest_first(conversations)),
        *marked_posts(thread, None, warnings),
    ]
    if repeated or (thread and not text):
        return replies
    outbound = record.text("source") == _FRESHDESK_OUTBOUND
    role = role_of(marks_of(record)) or ("Support" if outbound else "Customer")
    return [_post(record, role, text), *replies]


def marked_posts(items: list[Fields], body_column: str | None, warnings: list[str]) -> list[Post]:
    """Read any help desk's messages by their marks. One with no mark is never taken for the customer's."""
    posts = []
    for item in oldest_first(items):
        text = as_text(item.at(body_column) if body_column else item.text(*BODY), warnings)
        if (role := role_of(marks_of(item))) is None and text:
            warnings.append(UNATTRIBUTED)
        posts.append(_post(item, role or "Note", text))
    return posts


def _post(item: Fields, role: Role, text: str) -> Post:
    if item.flag("redacted") or item.child("content_attributes").flag("deleted"):
        return Post("Note", "", item.text("id"))
    if role == "Support" and (
        item.text("status") == "failed" or item.child("delivery_details").get("failed_emails")
    ):
        role = "Note"  # the customer never got it
    return Post(role, text, item.text("id"), _files(item), _is_automatic(item), time_in(item))


def _is_automatic(item: Fields) -> bool:
    """Whether a program wrote a message, going by the marks that help desks and our own JSON use."""
    flags, attributes = item.child("metadata").get("flags"), item.child("content_attributes")
    authors = (item.child("sender").text("type"), item.child("author").text("type"), item.text("author_type"))
    return bool(
        item.flag("automatic", "auto_response")
        or any(fold(author) in _BOTS for author in authors)
        or item.child("author").flag("from_ai_agent")
        or item.child("via").text("channel") in ("rule", "system")
        or (isinstance(flags, list) and _ZENDESK_MACHINE_MADE in flags)
        or item.text("message_type") in ("template", "3")
        or attributes.has("automation_rule_id")
        or attributes.child("email").flag("auto_reply")
    )


def _zendesk(ticket: Fields, comments: list[Fields], from_the_first: bool, warnings: list[str]) -> list[Post]:
    users = {user.text("id"): user for user in ticket.children("users")}
    authors = [_person(comment, "author") for comment in comments]
    requester = _person(ticket, "requester") or (authors[0] if from_the_first else "")
    posts = []
    for comment, author in zip(comments, authors, strict=True):
        profile = users.get(author) or comment.child("author")
        marks = marks_of(Fields({**comment.raw, "author": None}))  # an agent's role may have any name
        if "Note" in marks:
            role: Role = "Note"
        elif "Public" in marks and (
            _is_merge(comment) or (author and author == _person(ticket, "requester"))
        ):
            role = "Customer"  # even from an agent, who may be trying a ticket of their own
        elif title := profile.text("role"):
            role = "Customer" if fold(title) in ("enduser", "customer") else "Support"
        elif (staff := profile.flag("is_staff")) is not None:
            role = "Support" if staff else "Customer"
        elif marked := role_of(marks_of(comment)):
            role = marked
        elif author and author == requester:
            role = "Customer"
        elif author and requester and "Public" in marks:
            role = "Support"
        elif not author and "Public" in marks:  # a trigger's webhook, with the one comment that fired it
            role = "Customer"
            warnings.append("A public comment does not say who wrote it. It was read as the customer's.")
        else:
            role = "Note"
            warnings.append(UNATTRIBUTED)
        if role == "Support" and "Public" not in marks:
            role = "Note"
        posts.append(_post(comment, role, _comment_text(comment, warnings)))
    return posts


def _is_merge(comment: Fields) -> bool:
    """Whether this is Zendesk's merge notice, which holds another ticket's question."""
    return comment.child("via").child("source").text("rel") == "merge"


def _comment_text(comment: Fields, warnings: list[str]) -> str:
    text = comment.text("body", "plain_body", "value", *BODY)
    return as_text(text, warnings) or html_to_text(comment.text("html_body"), warnings)


def _repeats_a_comment(ticket: Fields, description: str, comments: list[Fields]) -> bool:
    """Whether the description copies a comment. In Zendesk only the comment says if it is private."""
    opened, first = time_in(ticket), time_in(comments[0])
    if not description or (opened and first == opened):
        return True
    copies = (comment.text(name) for comment in comments for name in ("body", "plain_body", "value"))
    pages = (html_to_text(comment.text("html_body"), []) for comment in comments)
    return _letters(description) in map(_letters, chain((as_text(copy, []) for copy in copies), pages))


def _freshdesk(ticket: Fields, item: Fields, warnings: list[str]) -> Post:
    own = item.flag("incoming") or item.text("user_id") == (ticket.text("requester_id") or None)
    marks = marks_of(item)
    private = "Note" in marks or not ("Public" in marks or (own and item.has("incoming")))
    text = item.text("body_text") or html_to_text(item.text("body_html", "body"), warnings)
    return _post(item, "Note" if private else "Customer" if own else "Support", text)


def _intercom(record: Fields, body: str | None, warnings: list[str]) -> list[Post]:
    source = record.child("source")
    opening = body or source.text("body") or record.child("ticket_attributes").text("default_description")
    first = Fields({"created_at": record.get("created_at"), **source.raw})
    posts = [_intercom_post(first, opening, True, warnings)]
    for part in oldest_first(record.children("conversation_parts") + record.children("ticket_parts")):
        # Intercom keeps adding kinds of part. One that we do not know stays with the staff.
        is_public = part.text("part_type") in _INTERCOM_PUBLIC
        posts.append(_intercom_post(part, part.text("body"), is_public, warnings))
    if record.text("category").lower() in ("back-office", "tracker") and not record.flag("is_shared"):
        return [Post("Note", post.text) for post in posts]
    return posts


def _intercom_post(part: Fields, body: str, is_public: bool, warnings: list[str]) -> Post:
    is_customers = part.child("author").text("type") in ("", "user", "lead", "contact", "visitor")
    is_plain = not re.search("</|<br|<img", body)  # with display_as=plaintext
    role: Role = "Note" if not is_public else "Customer" if is_customers else "Support"
    return _post(part, role, body if is_plain else html_to_text(body, warnings))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def _person(item: Fields, role: str) -> str:
    return (
        item.text(f"{role}_id")
        or item.child(role).text("id", "email", "name")
        or item.text(role, f"{role}_name")
    )


def _files(item: Fields) -> list[tuple[str, str]]:
    """The name and address of each attachment whose content the help desk keeps."""
    files = [
        (file.text("file_name", "name"), file.text("content_url", "attachment_url", "data_url", "url"))
        for file in item.children("attachments")
        if not file.has("content")
    ]
    files += [("", html.unescape(url)) for url in _PASTED.findall(item.text("body", "description"))]
    named = ((name or unquote(url.partition("?")[0].rpartition("/")[2]), url) for name, url in files)
    return [(name, url) for name, url in named if name]


def time_in(item: Fields) -> str:
    """When it was written, in ISO 8601. Empty if it does not say, or if its day and month could be swapped."""
    stamp = item.text(*_TIMES)[:40]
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


def is_solved(record: Fields) -> bool:
    if record.has("requester_id") and (
        record.text("status") in _FRESHDESK_SOLVED or record.flag("deleted") or record.flag("spam")
    ):
        return True
    return any(_SOLVED.match(record.text(name)) for name in _STATUSES)


def oldest_first(items: list[Fields]) -> list[Fields]:
    is_dated = all(map(time_in, items))
    return sorted(items, key=lambda item: from_iso(time_in(item))) if is_dated else items
