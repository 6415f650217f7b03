"""Turn JSON objects and table rows into tickets: one each, or one for a whole conversation."""

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from inbounds_client.state.ticket import Attachment
from inbounds_common.text import one_line
from inbounds_desk.tickets import fields
from inbounds_desk.tickets.conversation import Conversation, Post
from inbounds_desk.tickets.exports import (
    UNATTRIBUTED,
    has_thread,
    is_intercom,
    is_solved,
    marked_posts,
    marks_of,
    oldest_first,
    posts_of,
    role_of,
    says_who,
)
from inbounds_desk.tickets.fields import Fields, exact_id, fold, listing, truth
from inbounds_desk.tickets.incoming import (
    BadInput,
    Incoming,
    PassedOver,
    ReadOptions,
    Unreadable,
    name_safely,
    read_one,
    within_limit,
)
from inbounds_desk.tickets.text import as_text, sender_of, text_of

Row = tuple[str, Fields]  # with where it was found
MAX_WRAPPERS = 8
MAX_VALUES, MAX_OBJECTS = 5_000_000, 1_000_000

_FORMATTED_NUMBER = re.compile(r"(\d+|\d{1,3}(?:[,. '\u202f]\d{3})+)(?:[.,]00?)?")
_CONVERSATION = ("conversationid", "threadid", "chatid", "ticketid", "ticketnumber", "caseid", "issuekey")
_CUSTOMER = re.compile(
    "(workspace|organi[sz]ation|org|company|tenant|account|customer|client|firma?|kunden?|cliente|empresa"
    "|организация|компания|клиент|客户|公司)(name|id|number|no|code|key|slug|domain|email|名称)?|requester(id|email)"
)
_COMMENTS = re.compile(r"(comments?|(comment|note)(body|text)|replies|reply|комментари[ий]|评论)\d*")
_NOTES = re.compile(rf"({'|'.join(fields.NOTES)})\d*")
_BODIES = re.compile(rf"({'|'.join(fields.BODY)})\d*")
_DECODER = json.JSONDecoder(strict=False)  # typed JSON has real line breaks in its strings
_WRAPPERS = (
    *("ticket", "tickets", "helpdesk_ticket", "freshdesk_webhook", "request", "requests"),
    *("conversation", "conversations", "results", "data", "item", "items", "detail", "payload"),
)
_VISIBLE = re.compile(r"[^\s,]")
_NEXT_VALUE = re.compile(r"\n(?=\{)|(?<=\})[ \t]*\n(?=\s*\{)")
_OPENING = re.compile(r'\s*((//|#).*\n\s*)?(\[\s*)?\{\s*"|\s*(\[\s*\]|\{\s*\})\s*$')
_TICKET_KEY = re.compile(r'"(subject|body|description|tickets?|comments|conversations)"\s*:', re.IGNORECASE)


def read_records(
    records: Iterable[Row | Unreadable], options: ReadOptions
) -> Iterator[Incoming | Unreadable]:
    """Yield tickets. A conversation's rows may be anywhere, so its ticket comes once all are read."""
    conversations: dict[str, list[Row]] = {}
    for item in within_limit(records):
        if isinstance(item, Unreadable):
            yield item
        elif (key := _conversation(item[1])) and not (is_intercom(item[1]) or has_thread(item[1])):
            conversations.setdefault(key, []).append(item)
        else:
            yield read_one(item[0], read_rows, [item[1]], options)
    for rows in conversations.values():
        by_customer = _by_customer(rows, options)
        if len(by_customer) > 1:
            cause = "Several customers have a ticket with its id, and it does not say whose it is."
            yield from (Unreadable(origin, cause) for origin, _ in by_customer.pop("", ()))
        for own in by_customer.values():
            subjects = {_subject(row) for _, row in own}
            is_coincidence = len(subjects - {""}) == len(own) and not any(says_who(row) for _, row in own)
            for ticket in ([row] for row in own) if is_coincidence else [own]:
                yield read_one(ticket[0][0], read_rows, [row for _, row in ticket], options)


def _by_customer(rows: list[Row], options: ReadOptions) -> dict[str, list[Row]]:
    """Group rows with one id by customer, since some firms number tickets for each customer."""
    if len(rows) == 1:
        return {"": rows}
    named = [
        name
        for name in {name: None for _, row in rows for name in row.raw}
        if _CUSTOMER.fullmatch(fold(name))
    ]
    named.sort(
        key=lambda name: fold(name).startswith(("customer", "requester"))
    )  # these may be only a person
    columns = list(zip(*(_customer_names(row, named, options) for _, row in rows), strict=True))
    if all(any(names) for *names, domain in zip(*columns, strict=True) if domain):
        columns.pop()  # the rows name their customer, so people from other firms are only copied in
    telling = [column for column in columns if len(set(column) - {""}) > 1]
    groups: dict[str, list[Row]] = {}
    for at, row in enumerate(rows):
        groups.setdefault(telling[0][at] if telling else "", []).append(row)
    return groups


def _customer_names(row: Fields, columns: list[str], options: ReadOptions) -> list[str]:
    """Whatever on a row could tell its customer from another, ending with the domain of its author."""
    domain = ""
    with suppress(BadInput):  # reading the row reports it
        if role_of(marks_of(row)) == "Customer":
            domain = sender_of(_sender(row))[1].rpartition("@")[2]
    workspace = row.at(options.workspace_column) if options.workspace_column else ""
    names = [workspace, _organization(row), *map(row.text, columns), domain]
    return ["" if name.isalpha() and truth(name) is not None else name.casefold() for name in names]


def _conversation(record: Fields) -> str:
    return record.child("conversation").text("id") or record.text(*_CONVERSATION)


def read_rows(origin: str, rows: list[Fields], options: ReadOptions) -> Incoming:
    check_is_ticket(rows[0], options)
    rows = list({repr(row.raw): row for row in rows}.values())  # joined exports repeat a ticket
    if len(rows) > 1:
        exact_id(_conversation(rows[0]))  # or strangers' rows would share it
    if not options.solved and is_solved(oldest_first(rows)[-1]):
        raise PassedOver("It is solved already.")
    warnings: list[str] = []
    posts = _posts(rows, options, warnings)
    posts += [Post("Note", note) for row in rows for note in _notes(row, options, warnings)]
    first = next((row for row in rows if len(rows) > 1 and role_of(marks_of(row)) == "Customer"), rows[0])
    subject = _first(map(_subject, rows))
    conversation = Conversation(
        subject, posts, sender=_sender(first), warnings=warnings, attachments=_attachments(rows)
    )
    reference = first.child("conversation").text("id") or first.text(*fields.REFERENCE, *_CONVERSATION)
    ticket = conversation.as_ticket(_request(conversation, first), reference or origin, first.text("history"))
    organization = _first(map(_organization, rows)) or None
    workspace = _first(workspace_in(row, options.workspace_column) for row in rows) or None
    mentioned = one_line(_first(row.text(*fields.WORKSPACE) for row in rows)[:200])
    return Incoming(ticket, origin, organization, workspace, (organization, workspace or mentioned or None))


def conversation_in(record: Fields) -> Conversation:
    """A ticket with its messages, as a help desk's API gives it."""
    warnings: list[str] = []
    posts = posts_of(record, None, warnings)
    organizations = list(filter(None, [_organization(record)]))
    files = _attachments([record, *record.children("messages")])
    return Conversation(
        _subject(record), posts, organizations, _sender(record), record, warnings, is_solved(record), files
    )


def _first(texts: Iterable[str | None]) -> str:
    return next(filter(None, texts), "")


def _organization(record: Fields) -> str:
    nested = record.child("organization").text("id") or record.child("company").text("id")
    return organization_id(record.text(*fields.ORGANIZATION) or nested)


def workspace_in(record: Fields, column: str | None) -> str | None:
    """The workspace in the column that the operator named."""
    if column and fold(column) in (*fields.BODY, *fields.SUBJECT):
        raise BadInput(f"{column!r} is the customer's text, which never names a workspace.")
    return (column and exact_id(one_line(record.at(column)))) or None


def _posts(rows: list[Fields], options: ReadOptions, warnings: list[str]) -> list[Post]:
    column, first = options.body_column, rows[0]
    if len(rows) == 1 and (is_intercom(first) or has_thread(first) or "Support" not in marks_of(first)):
        return posts_of(first, first.at(column) if column else None, warnings)
    posts = marked_posts(rows, column, warnings)
    if any(post.role == "Customer" for post in posts):
        return posts
    if UNATTRIBUTED in warnings:
        raise BadInput(
            f"{len(rows)} rows have the id {listing([_conversation(first)])}, and none says that the customer "
            "wrote it. To make them one ticket, add a column author_type that holds customer or agent."
        )
    raise BadInput("It has no message from the customer. What staff wrote is never read as one.")


def _sender(record: Fields) -> str:
    people = (record.child("requester"), record.child("sender"), record.child("source").child("author"))
    name = _first([record.text(*fields.SENDER_NAME), *(who.text("name") for who in people)])
    address = _first([record.text(*fields.SENDER_ADDRESS), *(who.text("email") for who in people)])
    return name if address in name else f"{name} <{address}>"


def organization_id(text: str) -> str:
    """Undo a spreadsheet's formatting of an organisation's number, such as 1,234,567 or 1234567.0."""
    text = one_line(text)
    number = _FORMATTED_NUMBER.fullmatch(text)
    return re.sub(r"\D", "", number[1]) if number else text


def check_is_ticket(record: Fields, options: ReadOptions, noun: str = "field") -> None:
    """Refuse a record that is no ticket. Only names count, so a table is checked once, by its header."""
    text_names = (*fields.BODY, *fields.SUBJECT, fold(options.body_column or ""))
    if options.workspace_column and fold(options.workspace_column) in text_names:
        raise BadInput(f"{options.workspace_column!r} is the customer's text, which never names a workspace.")
    if is_intercom(record):
        return
    if options.body_column:
        if record.has(options.body_column) or record.at(options.body_column):
            return
        raise BadInput(f"It has no {noun} {options.body_column!r}. Its {noun}s are: {listing(record.raw)}.")
    if not record.has(*fields.SUBJECT):
        is_message = record.has(*_CONVERSATION) and says_who(record)
        if not is_message and (
            record.has("part_type", "author_id", "incoming")
            or (record.has("ticket_id") and record.has("public"))
        ):
            raise BadInput("It holds comments without their ticket. Export the tickets with their comments.")
        if record.has("error", "errors", "code") and not record.has("body", *fields.REFERENCE):
            raise BadInput(f"It is an API's error, not a ticket: {listing([record.text(*fields.BODY)])}.")
        if record.has("domains", "domain_names"):
            raise BadInput("It describes an organisation, not a ticket.")
    if record.has("folder_id", "section_id") and not record.has("subject"):
        raise BadInput("It is a help article, not a ticket.")
    if not record.has(*fields.BODY) and not has_thread(record):
        raise BadInput(
            f"It has no body {noun}. Its {noun}s are: {listing(record.raw)}. Name the one with the "
            "customer's message by --body-column, or export the tickets with their descriptions."
        )


def _subject(record: Fields) -> str:
    intercoms = record.child("source").text("subject") or record.child("ticket_attributes").text(
        "default_title"
    )
    return as_text(intercoms or record.text(*fields.SUBJECT), [])


def _request(conversation: Conversation, record: Fields) -> list[Post]:
    """The posts to answer. A person chose this file, so one that was answered already still runs."""
    posts = conversation.posts
    written = [post for post in posts if post.role == "Customer"]
    # An event carries its own comment and the ticket's first, and none of the replies between them.
    waiting = [] if record.child("comment").raw else conversation.unanswered()
    if new := waiting or conversation.questions()[-1:] or written[-1:]:
        return new
    if posts and posts[0].role == "Support" and posts[0].text:
        return [posts[0]]
    raise BadInput("It has no message from the customer. Internal notes are never read as one.")


def _notes(record: Fields, options: ReadOptions, warnings: list[str]) -> Iterator[str]:
    """Notes, and any other text that cannot be given to the customer or to staff with certainty."""
    body = record.at(options.body_column) if options.body_column else record.text(*fields.BODY)
    for name, value in record.raw.items():
        key = fold(name)
        is_other_body = _BODIES.fullmatch(key) and not (
            key.startswith("description") and record.has("description_text")
        )
        if not (_NOTES.fullmatch(key) or _COMMENTS.fullmatch(key) or is_other_body):
            continue
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str) or text.strip() in ("", body):
                continue
            if text is value and (truth(text) is not None if key.endswith("note") else text.isdigit()):
                continue  # a flag, or a count
            if is_other_body:
                warnings.append(
                    f"Its text under {listing([name])} is not the body, and is kept as an internal note."
                )
            elif not _NOTES.fullmatch(key):
                warnings.append(UNATTRIBUTED)
            yield as_text(text, warnings)


def _attachments(rows: list[Fields]) -> list[Attachment]:
    seen = [row for row in rows if role_of(marks_of(row)) != "Note"]
    files = [file for row in seen for file in row.children("attachments") if file.has("content")]
    encoded = [(file.text("name", "file_name"), "".join(file.text("content").split())) for file in files]
    try:
        return name_safely([(name, b64decode(text, altchars=b"-_", validate=True)) for name, text in encoded])
    except ValueError:
        raise BadInput("An attachment's content is not base64.") from None


def looks_like_json(text: str) -> bool:
    """Whether it is an export, even a broken one that may hold notes, and not a pasted error."""
    if not _OPENING.match(text):
        return False
    _check_size(text)
    text = text.strip()
    try:
        rest = text[_DECODER.raw_decode(text)[1] :].lstrip()
    except (ValueError, RecursionError):
        return bool(_TICKET_KEY.search(text))
    return not rest or rest[0] in "{[," or bool(_TICKET_KEY.search(text))


def read_json(name: str, text: str, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    _check_size(text)
    return read_records(_values(name, text), options)


def _check_size(text: str) -> None:
    """Refuse JSON with too many values, since each takes up to a hundred times its size once parsed."""
    if text.count(",") > MAX_VALUES or text.count("{") + text.count("[") > MAX_OBJECTS:
        raise BadInput(f"It has over {MAX_VALUES:,} JSON values or {MAX_OBJECTS:,} objects. Split it.")


def _values(name: str, text: str) -> Iterator[Row | Unreadable]:
    """Parse one document, or else objects one after another, any of which may be broken."""
    try:
        yield from _records(name, _DECODER.decode(text))
        return
    except (ValueError, RecursionError):
        pieces = [text] if text.lstrip().startswith("[") else _NEXT_VALUE.split(text)
    line = 1
    for piece in pieces:
        start, position = line, 0
        try:
            while value_text := _VISIBLE.search(piece, position):
                start += piece.count("\n", position, value_text.start())
                value, position = _DECODER.raw_decode(piece, value_text.start())
                yield from _records(f"{name} line {start}", value)
                start += piece.count("\n", value_text.start(), position)
        except json.JSONDecodeError as error:
            cause = f"It is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
            yield Unreadable(f"{name} line {line + error.lineno - 1}", cause)
        except (ValueError, RecursionError):
            yield Unreadable(f"{name} line {start}", "Its JSON is nested too deeply, or has a huge number.")
        line += piece.count("\n") + 1


def json_object(content: bytes) -> Fields:
    _check_size(text := text_of(content, None))
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        raise BadInput("It is not valid JSON." if text.strip() else "It is empty.") from None
    if not isinstance(value, dict):
        raise BadInput("It must be a JSON object that holds one ticket.")
    return Fields(value)


def unwrapped(event: Fields) -> Fields:
    """The one ticket in a JSON object."""
    match list(islice(_records("", event.raw), 2)):
        case [(_, record)]:
            return record
    raise BadInput("It must hold exactly one ticket.")


def _records(origin: str, value: object, depth: int = 0) -> Iterator[Row | Unreadable]:
    if depth > MAX_WRAPPERS:
        yield Unreadable(origin, f"Its JSON has no ticket within {MAX_WRAPPERS} levels.")
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _records(f"{origin} item {number}", item, depth + 1)
    elif not isinstance(value, dict):
        yield Unreadable(origin, 'A ticket in JSON is an object, such as {"subject": "…", "body": "…"}.')
    elif (inner := _unwrap(Fields(value))) is not None:
        yield from _records(origin, inner, depth + 1)
    else:
        yield origin, Fields(value)


def _unwrap(outer: Fields) -> object:
    if outer.text("type").startswith("zen:event-type:") and outer.child("detail").raw:
        return {**outer.child("detail").raw, "comment": outer.child("event").get("comment")}
    holds_tickets = outer.child("ticket").raw or outer.children("tickets")
    if is_intercom(outer) or (outer.has(*fields.BODY, *fields.SUBJECT) and not holds_tickets):
        return None
    name = next((name for name in _WRAPPERS if isinstance(outer.get(name), dict | list)), None)
    if name is None:
        return None
    inner = outer.get(name)
    if not isinstance(inner, dict):
        return inner
    # Comments and users come from other endpoints, and are saved beside their ticket.
    return {key: value for key, value in outer.raw.items() if value is not inner} | inner
