"""Read a ticket's messages, from a file or a help desk: who wrote each, and whether the customer may see it."""

import html
import re
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Literal
from urllib.parse import unquote

from inbounds_client.state.ticket import Ticket
from inbounds_common.times import from_iso
from inbounds_desk.tickets.incoming import BadInput, as_text, html_to_text, iso_time, make_ticket, paragraphs
from inbounds_desk.tickets.quotes import split_history
from inbounds_desk.tickets.records import BODY, NOTES, Fields, fold, is_intercom, listing, truth

Role = Literal["Customer", "Support", "Note"]
Mark = Role | Literal["Public"]

_WHO = "author|sender|actor|creator|createdby|sentby|poster|from"
_STAFF = "agent|staff|admin|administrator|support|operator|teammate|employee"
_PRIVATE = "private|internal|confidential|hidden|restricted|внутренний|内部"
_PUBLIC = "(is|jsd)?public(comment|reply|flag)?"
_VISIBLE = "(is)?(visibleto(customer|client|requester)|(customer|client)visible)"
# The fields that hold yes or no, and what each answer means.
_FLAGS: dict[str, tuple[Mark, Mark]] = {
    f"(is)?({_PRIVATE}|({_STAFF})only)(note|comment|message|only|flag)?|isnote": ("Note", "Public"),
    f"{_PUBLIC}|{_VISIBLE}": ("Public", "Note"),
    f"({_WHO})?(is|by|from)({_STAFF})|staff|(is)?(outgoing|outbound)": ("Support", "Customer"),
    "(is)?(from|by)(customer|client)|(is)?(incoming|inbound)": ("Customer", "Support"),
}
_SAYS_WHO = re.compile(rf"(message|comment)?(({_WHO})(type|role|kind)|direction|visibility|privacy)")
_SAYS_KIND = re.compile("(message|part|comment|entry|thread|event)?(type|kind)")
_SAYS_READERS = ("visibleto", "sharedwith", "restrictedto")
_BOTS = ("bot", "agentbot", "captainassistant", "system", "team")
WORDS: dict[str, Mark] = {
    **dict.fromkeys(("user", "enduser", "customer", "client", "contact", "lead", "visitor"), "Customer"),
    **dict.fromkeys(("requester", "incoming", "inbound", "in"), "Customer"),
    **dict.fromkeys((*_STAFF.split("|"), *_BOTS, "template", "outgoing", "outbound", "out"), "Support"),
    **dict.fromkeys(("note", "internalnote", "privatenote", "whisper"), "Note"),
    **dict.fromkeys(("internal", "private", "activity"), "Note"),
    **dict.fromkeys(("public", "external", "publicreply", "publiccomment"), "Public"),
}
_CHATWOOT: dict[str, Mark] = {"0": "Customer", "1": "Support", "2": "Note", "3": "Support"}
_INTERCOM_PUBLIC = ("comment", "open", "close", "assignment", "assign_and_reopen", "quick_reply")
_FRESHDESK_OUTBOUND = "10"
_ZENDESK_MACHINE_MADE = 4  # one of a comment's flags
# Where Intercom and Freshdesk keep a pasted picture. One on any other host is a logo or a tracker.
_PASTED = re.compile(
    r"""<img\s[^<>]*?src=["'](https://(?:[\w.-]+\.intercomcdn\.(?:com|eu)/i/o/"""
    r"""|[\w-]*attachment\.freshdesk\.com/inline/)[^"'<>]+)"""
)
_TIMES = ("sent_at", "message_created_at", "created_at", "created", "created_time", "timestamp", "date")
_COMMENT_TEXT = ("body", "plain_body", "value")
_THREADS = ("messages", "threads", "replies", "articles")
UNATTRIBUTED = (
    "Some comments do not say who wrote them, or who may see them. They are kept as internal notes."
)


@dataclass
class File:
    name: str
    url: str = ""
    content: bytes | None = None  # None while it stays in the help desk


@dataclass(frozen=True)
class Post:
    """One message of a conversation."""

    role: Role  # `Support` is a reply that the customer can see. All else that staff wrote is a `Note`
    text: str
    id: str = ""
    files: Sequence[File] = ()
    automatic: bool = False  # a program wrote it, so it neither asks nor answers anything
    sent_at: str = ""  # in ISO 8601

    def is_by(self, role: Role) -> bool:
        """Whether a person in this role said something in it."""
        return self.role == role and not self.automatic and bool(self.text or self.files)


@dataclass(frozen=True)
class Conversation:
    subject: str
    posts: Sequence[Post]  # the oldest first
    organizations: Sequence[str] = ()  # the help desk's ids for the customer, the most exact first
    sender: str = ""  # as in `Ann Lee <ann@example.com>`
    fields: Fields = field(default_factory=lambda: Fields(None))  # the ticket's own
    warnings: Sequence[str] = ()
    solved: bool = False
    notes: Sequence[str] = ()  # those beside the posts, as in a column of their own
    history: str = ""  # the same for earlier messages
    hold: str = ""  # why a person must look at it before it runs

    def unanswered(self) -> list[Post]:
        """What the customer has written since a person last replied in public."""
        answered = max((at for at, post in enumerate(self.posts, 1) if post.is_by("Support")), default=0)
        return [post for post in self.posts[answered:] if post.is_by("Customer")]

    def request(self) -> list[Post]:
        """The posts to answer in a ticket that was handed to us, even if it has been answered already."""
        written = [post for post in self.posts if post.role == "Customer"]
        questions = [post for post in written if post.is_by("Customer")]
        # An event carries its own comment and the ticket's first, and none of the replies between them.
        waiting = [] if self.fields.child("comment").raw else self.unanswered()
        opened_by_staff = [post for post in self.posts[:1] if post.role == "Support" and post.text]
        if new := waiting or questions[-1:] or written[-1:] or opened_by_staff:
            return new
        raise BadInput("It has no message from the customer. Internal notes are never read as one.")

    def as_ticket(self, new: Sequence[Post], reference: str) -> Ticket:
        """Make a ticket whose body is the `new` posts. The others become its history and its notes."""
        seen, chosen = [post for post in self.posts if post.role != "Note"], set(map(id, new))
        asked = [self._own_words(post) for post in new]
        body = paragraphs(*(words for words, _ in asked))
        earlier = [f"{post.role}:\n{post.text}" for post in seen if post.text and id(post) not in chosen]
        files, warnings = [file for post in seen for file in post.files], list(self.warnings)
        if linked := [file.name for file in files if file.content is None]:
            earlier.append(f"Attached in the help desk, and not fetched: {listing(linked)}")
            warnings.append(f"Its attachments stay in the help desk, and were not read: {listing(linked)}.")
        if not (body or self.subject or files):
            raise BadInput("Its body is empty.")
        return make_ticket(
            self.subject,
            body or self.subject or "(The customer sent only files.)",
            paragraphs(self.history, *earlier, *(quoted for _, quoted in asked)),
            reference,
            notes=[*(post.text for post in self.posts if post.role == "Note"), *self.notes],
            files=[(file.name, file.content) for file in files if file.content is not None],
            sender=self.sender,
            warnings=warnings,
            sent_at=new[-1].sent_at,
            automatic=all(post.automatic for post in new),
        )

    def _own_words(self, post: Post) -> tuple[str, str]:
        """What the post says, and the history that it quotes."""
        if post.role == "Support":  # opened for the customer, say after a call
            return f"Support opened this ticket and wrote:\n{post.text}", ""
        is_first = post is self.posts[0]
        return split_history(post.text, self.subject if is_first else "", reply=not is_first)


def marks_of(record: Fields) -> set[Mark]:
    """Read what a record's fields say of its author and privacy. Raises BadInput for unknown words."""
    fields = ((name, value) for name, value in record.raw.items() if may_mark(name))
    return {
        mark for name, value in fields if value not in (None, "") and (mark := _mark(record, name, value))
    }


@lru_cache(maxsize=4096)
def may_mark(name: str) -> bool:
    patterns = (_WHO, *_SAYS_READERS, _SAYS_WHO.pattern, _SAYS_KIND.pattern, *_FLAGS)
    return any(re.fullmatch(pattern, fold(name)) for pattern in patterns)


def says_who(record: Fields) -> bool:
    """Whether a record says who wrote it, going by field names alone so that it works on a table's header."""
    return any(_SAYS_WHO.fullmatch(fold(name)) for name in record.raw)


def role_of(marks: set[Mark]) -> Role | None:
    """Return the author's role, or None if it is unknown. What staff wrote is a note unless marked public."""
    if "Note" in marks or ("Support" in marks and "Public" not in marks):
        return "Note"
    return "Support" if "Support" in marks else "Customer" if "Customer" in marks else None


def _mark(record: Fields, name: str, value: object) -> Mark | None:
    key, word = fold(name), fold(str(value)[:100])
    if re.fullmatch(_WHO, key):
        role = Fields(value).text("role", "type")
        if (key, role) == ("createdby", "user"):  # Help Scout's `user` is an agent, and Intercom's a customer
            return "Support"
        return _word(name, role) if role else None
    if key in _SAYS_READERS:
        return "Note" if re.search(f"{_STAFF}|{_PRIVATE}", word) else None
    if _SAYS_KIND.fullmatch(key):
        return _kind(key, word, record)
    if not _SAYS_WHO.fullmatch(key) and (flag := truth(value)) is not None:
        yes, no = next(meanings for pattern, meanings in _FLAGS.items() if re.fullmatch(pattern, key))
        return yes if flag else no
    return None if key in (*NOTES, "staff") else _word(name, value)  # these may hold a note, or a name


def _kind(key: str, word: str, record: Fields) -> Mark | None:
    mark = (_CHATWOOT.get(word) if key == "messagetype" else None) or WORDS.get(word)
    if key in ("type", "kind"):  # a ticket's own is a category, such as Support or Internal
        return mark if mark == "Note" and word not in ("internal", "private", "activity") else None
    # Only to Intercom, which calls its agents admins, is a comment always public.
    by_admin = record.text("author_type", "message_author_type").lower() == "admin"
    if word == "comment" and (key == "parttype" or (key == "messagetype" and by_admin)):
        return "Public"
    return "Note" if word.startswith("note") else mark


def _word(name: str, value: object) -> Mark:
    word = str(value)[:100]
    if mark := WORDS.get(fold(word)):
        return mark
    raise BadInput(
        f"Its field {listing([name])} says {listing([word])}, and it is not known whether that means the "
        "customer, staff or an internal note. Export only the customer's messages, without that field."
    )


def has_thread(record: Fields) -> bool:
    """Whether a record holds its ticket's messages."""
    has_list = any(map(record.children, ("conversations", *_THREADS)))
    return has_list or is_intercom(record) or bool(comments_of(record))


def comments_of(record: Fields) -> list[Fields]:
    """Return a ticket's comments. A webhook has only the one that set it off."""
    return record.children("comments") + ([latest] if (latest := record.child("comment")).raw else [])


def posts_of(record: Fields, body: str | None, warnings: list[str]) -> list[Post]:
    """A ticket's messages, the oldest first. `body` replaces the opening text if the operator named its field."""
    if is_intercom(record):
        return _intercom(record, body, warnings)
    text = as_text(record.text(*BODY) if body is None else body, warnings)
    comments = oldest_first(comments_of(record))
    # Freshdesk's first API called its conversations notes, and wrapped each one.
    notes = [note.child("note") if note.has("note") else note for note in record.children("notes")]
    conversations = record.children("conversations") or notes
    repeated = bool(comments) and _repeats_a_comment(record, text, comments)
    thread = [item for name in _THREADS for item in record.children(name)]
    replies = [
        *_zendesk(record, comments, repeated, warnings),
        *(_freshdesk(record, item, warnings) for item in oldest_first(conversations)),
        *marked_posts(thread, None, warnings),
    ]
    outbound = record.text("source") == _FRESHDESK_OUTBOUND
    role = role_of(marks_of(record)) or ("Support" if outbound else "Customer")
    opening = _post(record, role, "" if repeated else text)
    is_needless = (repeated or (thread and not text)) and not any(file.content for file in opening.files)
    return replies if is_needless else [opening, *replies]


def marked_posts(items: list[Fields], body_column: str | None, warnings: list[str]) -> list[Post]:
    """Read any help desk's messages by their marks. One with no mark is never taken for the customer's."""
    posts = []
    for item in oldest_first(items):
        text = as_text(item.at(body_column) if body_column else item.text(*BODY), warnings)
        if (role := role_of(marks_of(item))) is None and text:
            warnings.append(UNATTRIBUTED)
        posts.append(_post(item, role or "Note", text))
    return posts


def _zendesk(ticket: Fields, comments: list[Fields], from_the_first: bool, warnings: list[str]) -> list[Post]:
    users = {user.text("id"): user for user in ticket.children("users")}
    requester = _person(ticket, "requester")
    customer = requester or (_person(comments[0], "author") if from_the_first else "")

    def role(comment: Fields) -> Role:
        author = _person(comment, "author")
        profile = users.get(author) or comment.child("author")
        marks = marks_of(Fields({**comment.raw, "author": None}))  # an agent's role may have any name
        by_staff: Role = "Support" if "Public" in marks else "Note"
        is_merge = comment.child("via").child("source").text("rel") == "merge"  # another ticket's question
        if "Note" in marks:
            return "Note"
        if "Public" in marks and (is_merge or (author and author == requester)):
            return "Customer"  # even from an agent, who may be trying a ticket of their own
        if title := profile.text("role"):
            return "Customer" if fold(title) in ("enduser", "customer") else by_staff
        if (staff := profile.flag("is_staff")) is not None:
            return by_staff if staff else "Customer"
        if marked := role_of(marks_of(comment)):
            return marked
        if author and customer and (author == customer or "Public" in marks):
            return "Customer" if author == customer else "Support"
        if not author and "Public" in marks:  # a trigger's webhook, with the one comment that fired it
            warnings.append("A public comment does not say who wrote it. It was read as the customer's.")
            return "Customer"
        warnings.append(UNATTRIBUTED)
        return "Note"

    def text(comment: Fields) -> str:
        plain = as_text(comment.text(*_COMMENT_TEXT, *BODY), warnings)
        return plain or html_to_text(comment.text("html_body"), warnings)

    return [_post(comment, role(comment), text(comment)) for comment in comments]


def _person(item: Fields, who: str) -> str:
    nested = item.child(who).text("id", "email", "name")
    return item.text(f"{who}_id") or nested or item.text(who, f"{who}_name")


def _repeats_a_comment(ticket: Fields, description: str, comments: list[Fields]) -> bool:
    """Whether the description copies a comment. In Zendesk only the comment says if it is private."""
    opened, first = time_in(ticket), time_in(comments[0])
    if not description or (opened and first == opened):
        return True
    copies = (as_text(comment.text(name), []) for comment in comments for name in _COMMENT_TEXT)
    pages = (html_to_text(comment.text("html_body"), []) for comment in comments)
    letters = ("".join(filter(str.isalnum, text)) for text in chain([description], copies, pages))
    return next(letters) in letters


def _freshdesk(ticket: Fields, item: Fields, warnings: list[str]) -> Post:
    own = item.flag("incoming") or item.text("user_id") == (ticket.text("requester_id") or None)
    marks = marks_of(item)
    private = "Note" in marks or not ("Public" in marks or (own and item.has("incoming")))
    text = item.text("body_text") or html_to_text(item.text("body_html", "body"), warnings)
    return _post(item, "Note" if private else "Customer" if own else "Support", text)


def _intercom(record: Fields, body: str | None, warnings: list[str]) -> list[Post]:
    source = record.child("source")
    opening = body or source.text("body") or record.child("ticket_attributes").text("default_description")
    first = {"created_at": record.get("created_at"), **source.raw, "part_type": "comment", "body": opening}
    is_shared = record.text("category").lower() not in ("back-office", "tracker") or record.flag("is_shared")
    parts = oldest_first(record.children("conversation_parts") + record.children("ticket_parts"))
    posts = []
    for part in [Fields(first), *parts]:
        # Intercom keeps adding kinds of part. One that we do not know stays with the staff.
        is_public = is_shared and part.text("part_type") in _INTERCOM_PUBLIC
        is_customers = part.child("author").text("type") in ("", "user", "lead", "contact", "visitor")
        text = part.text("body")
        if re.search("</|<br|<img", text):  # unless it was fetched with display_as=plaintext
            text = html_to_text(text, warnings)
        author: Role = "Customer" if is_customers else "Support"
        posts.append(_post(part, author if is_public else "Note", text))
    return posts


def _post(item: Fields, role: Role, text: str) -> Post:
    if item.flag("redacted") or item.child("content_attributes").flag("deleted"):
        return Post("Note", "", item.text("id"))
    has_failed = item.text("status") == "failed" or item.child("delivery_details").get("failed_emails")
    if role == "Support" and has_failed:
        role = "Note"  # the customer never got it
    files = [] if role == "Note" else _files(item)
    return Post(role, text, item.text("id"), files, _is_automatic(item), time_in(item))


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


def _files(item: Fields) -> list[File]:
    pasted = [{"url": html.unescape(url)} for url in _PASTED.findall(item.text("body", "description"))]
    files = []
    for file in [*item.children("attachments"), *map(Fields, pasted)]:
        url = file.text("content_url", "attachment_url", "data_url", "url")
        name = file.text("file_name", "name") or unquote(url.partition("?")[0].rpartition("/")[2])
        if file.has("content"):
            files.append(File(name, content=_decoded(file.text("content"))))
        elif name:
            files.append(File(name, url))
    return files


def _decoded(content: str) -> bytes:
    try:
        return b64decode(content.encode().translate(None, b" \t\r\n"), altchars=b"-_", validate=True)
    except ValueError:
        raise BadInput("An attachment's content is not base64.") from None


def time_in(item: Fields) -> str:
    return iso_time(item.text(*_TIMES))


def oldest_first(items: list[Fields]) -> list[Fields]:
    times = {item: time_in(item) for item in items}
    return sorted(items, key=lambda item: from_iso(times[item])) if all(times.values()) else items
