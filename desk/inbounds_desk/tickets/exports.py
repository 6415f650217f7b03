"""Turn an export's records into tickets: one for each record, or one for a customer's rows with the same id."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache

from inbounds_client.state.ticket import digest
from inbounds_common.text import one_line
from inbounds_desk.tickets import conversation, records
from inbounds_desk.tickets.conversation import UNATTRIBUTED, Conversation, Post, marks_of, role_of, says_who
from inbounds_desk.tickets.incoming import (
    BadInput,
    Incoming,
    PassedOver,
    ReadOptions,
    Unreadable,
    as_text,
    read_one,
    sender_of,
    within_limit,
)
from inbounds_desk.tickets.records import BODY, SUBJECT, Fields, Row, exact_id, fold, listing, truth

_CONVERSATION = ("conversationid", "threadid", "chatid", "ticketid", "ticketnumber", "caseid", "issuekey")
_SENDER_NAME = (
    *("sendername", "requestername", "customername", "contactname", "fullname", "messageauthorname"),
    *("authorname", "requester", "reporter", "sender", "author", "from"),
)
_SENDER_ADDRESS = (
    *("senderaddress", "senderemail", "requesteremail", "customeremail", "contactemail", "reporteremail"),
    *("messageauthoremail", "authoremail", "email", "emailaddress"),
)
_COMMENTS = re.compile(r"(comments?|(comment|note)(body|text)|replies|reply|комментари[ий]|评论)\d*")
_NOTES = re.compile(rf"({'|'.join(records.NOTES)})\d*")
_BODIES = re.compile(rf"({'|'.join(BODY)})\d*")
_STATUSES = ("status", "state", "ticketstatus", "statuscategory", "статус", "状态")
_FRESHDESK_SOLVED = ("4", "5")
_SOLVED = re.compile(
    r"(solved|resolved|closed|done|completed|cancell?ed|deleted|spam|gelöst|geschlossen"
    r"|реш[её]на?|закрыта?|已解决|已关闭)\b",
    re.IGNORECASE,
)


class Clue(IntEnum):
    """The kinds of column that can tell one customer from another, the surest first."""

    WORKSPACE = 1
    ORGANIZATION = 2
    FIRM = 3
    REQUESTER = 4
    UNKNOWN = 5
    AUTHOR = 6


_ID = "(name|id|number|no|code|key|slug|domain|email|名称)?"
# What a column is, by its folded name. None is for those that describe a message, and not its customer.
_COLUMNS = {
    "(workspace|organi[sz]ation|org|company|tenant|account|client|firma?|kunden?|cliente|empresa"
    f"|организация|компания|клиент|客户|公司){_ID}": Clue.FIRM,
    f"customer{_ID}|requester(id|email)": Clue.REQUESTER,
    "(message|msg|comment|reply|post|part|note|entry|event|row|ticket|conversation|source(?=id)|id|uuid|seq"
    "|sequence|index|position|number|no|unnamed|type|role|priority|agent(name)?|assignee(name)?|assignedto|html"
    "|plain|body|text|content|word|count|length|attachments?|attributes|metadata|via|sentiment|language|public"
    r"|created|updated|modified|edited|sent|at|on|date|time|timestamp|utc|\d)*": None,
    "(message|comment|author|sender|actor|creator|poster|user|contact|requester|reporter|created|sent|written"
    "|posted|by|from|to|cc|full|first|last|name|email|address|phone|id|автор|отправитель|作者|发件人)+": Clue.AUTHOR,
}
_NOT_CLUES = (*BODY, *SUBJECT, *records.NOTES, *records.ORGANIZATION, *_STATUSES)
_TIME_OR_CHANNEL = re.compile(
    r".{0,20}(?<![a-su-z\d])\d\d?:\d\d(?!\d).{0,20}|\d{1,4}([./-])\d\d?\1\d{2,4}"
    r"|e?-?mail|web.?(form|widget)?|chat|phone|voice|api|sms|portal|whatsapp"
)
_FREE_MAIL = re.compile(
    r"(g(oogle)?mail|outlook|hotmail|live|yahoo|icloud|aol|proton(mail)?|gmx|web|yandex|mail|qq|163)\.[a-z.]{2,6}"
)
Clues = dict[tuple[Clue, str], str]  # a row's values, by the kind and the name of their columns


def read_records(
    items: Iterable[Row | Unreadable], options: ReadOptions, warnings: Sequence[str] = ()
) -> Iterator[Incoming | Unreadable]:
    """Yield tickets. A conversation's rows may be anywhere, so its ticket comes once all are read."""
    by_id: dict[str, list[Row]] = {}
    for item in within_limit(items):
        if isinstance(item, Unreadable):
            yield item
        elif (key := _conversation_id(item[1])) and not conversation.has_thread(item[1]):
            by_id.setdefault(key, []).append(item)
        else:
            yield read_one(item[0], _read_rows, [item[1]], options, warnings, {})
    for same_id in by_id.values():
        for rows, whose in _by_customer(same_id, options, {}):
            if whose is None:
                cause = "Several customers may have a ticket with its id, and it does not say whose it is."
                yield from (Unreadable(origin, cause) for origin, _ in rows)
                continue
            subjects = {_subject(row) for _, row in rows} - {""}
            is_coincidence = len(subjects) == len(rows) and not any(says_who(row) for _, row in rows)
            for own in ([row] for row in rows) if is_coincidence else [rows]:
                yield read_one(own[0][0], _read_rows, [row for _, row in own], options, warnings, whose)


def _by_customer(
    rows: list[Row], options: ReadOptions, whose: Clues
) -> Iterator[tuple[list[Row], Clues | None]]:
    """Split rows with one id, since some firms number tickets for each customer.

    Each group comes with the values that set it apart, or with None if it belongs to no one customer.
    """
    if not (telling := len(rows) > 1 and _telling_columns([row for _, row in rows], options)):
        yield rows, whose
        return
    groups: dict[str, list[Row]] = {}
    for row in rows:
        clues = _clues(row[1], options)
        groups.setdefault("\n".join(clues.get(name, "") for name in telling), []).append(row)
    has_questions = any(_is_customers(row) for _, row in rows)
    owned = {
        values: own
        for values, own in groups.items()
        if values.strip() and (not has_questions or any(_is_customers(row) for _, row in own))
    }
    yield from ((own, None) for values, own in groups.items() if values not in owned)
    for values, own in owned.items():
        yield from _by_customer(own, options, whose | dict(zip(telling, values.split("\n"), strict=True)))


def _telling_columns(rows: list[Fields], options: ReadOptions) -> list[tuple[Clue, str]]:
    """Return the columns of the surest kind in which the rows differ."""
    first: Clues = {}
    differing, filled_by_customers, all_are_named = set(), set[tuple[Clue, str]](), True
    for row in rows:
        clues = _clues(row, options)
        differing |= {name for name, value in clues.items() if first.setdefault(name, value) != value}
        if _is_customers(row):
            filled_by_customers.update(clues)
            all_are_named &= any(kind < Clue.UNKNOWN for kind, _ in clues)
    # Rows that name the same customer may differ in anything else, as when another firm is copied in.
    doubtful = set() if all_are_named else filled_by_customers
    telling = sorted(name for name in differing if name[0] < Clue.UNKNOWN or name in doubtful)
    return [name for name in telling if name[0] == telling[0][0]]


def _clues(row: Fields, options: ReadOptions) -> Clues:
    """Return whatever on a row could tell its customer from another. Any column can, unless we know better."""
    is_customers, domain = _is_customers(row), sender_of(_sender(row))[1].rpartition("@")[2].lower()
    clues = {
        (Clue.WORKSPACE, ""): options.workspace_column and row.at(options.workspace_column),
        (Clue.ORGANIZATION, ""): _organization(row),
    }
    for name, value in row.raw.items():
        kind = _kind_of(name, options.body_column)
        if value in (None, "") or not kind or (kind == Clue.AUTHOR and not is_customers):
            continue
        text = (isinstance(value, dict) and Fields(value).text("id")) or str(value).casefold()
        if kind == Clue.AUTHOR and domain and not _FREE_MAIL.fullmatch(domain):
            text = domain  # colleagues share a ticket
        if not (_TIME_OR_CHANNEL.fullmatch(text) or (text.isalpha() and truth(text) is not None)):
            clues[kind, name] = text
    return {name: one_line(text) for name, text in clues.items() if text}


@lru_cache(maxsize=4096)
def _kind_of(name: str, body_column: str | None) -> Clue | None:
    kinds = (kind for pattern, kind in _COLUMNS.items() if re.fullmatch(pattern, fold(name[:60])))
    kind = next(kinds, None if conversation.may_mark(name) else Clue.UNKNOWN)
    return None if fold(name) in (*_NOT_CLUES, fold((body_column or "").partition(".")[0])) else kind


def _is_customers(row: Fields) -> bool:
    with suppress(BadInput):  # reading the row reports it
        return role_of(marks_of(row)) == "Customer"
    return False


def _read_rows(
    origin: str, rows: list[Fields], options: ReadOptions, warnings: Sequence[str], whose: Clues
) -> Incoming:
    check_is_ticket(rows[0], options)
    rows = (
        list({digest(row.raw): row for row in rows}.values()) if rows[1:] else rows
    )  # joined exports repeat
    if len(rows) > 1:
        exact_id(_conversation_id(rows[0]))  # or strangers' rows would share it
    if not options.solved and is_solved(conversation.oldest_first(rows)[-1]):
        raise PassedOver("It is solved already.")
    if guessed := [name for kind, name in whose if kind >= Clue.UNKNOWN]:
        cause = f"Other rows with its id differ in {listing(guessed)}, so they may be another customer's."
        warnings = [*warnings, f"{cause} To join them, add a column organization_id."]
    found = conversation_in(*rows, body_column=options.body_column, warnings=warnings)
    are_messages = len(rows) > 1 or ("Support" in marks_of(rows[0]) and not conversation.has_thread(rows[0]))
    if are_messages and not any(post.role == "Customer" for post in found.posts):
        if UNATTRIBUTED not in found.warnings:
            raise BadInput("It has no message from the customer. What staff wrote is never read as one.")
        raise BadInput(
            f"{len(rows)} rows have the id {listing([_conversation_id(rows[0])])}, and none says that the "
            "customer wrote it. To make them one ticket, add a column author_type that holds customer or agent."
        )
    read = incoming_of(found, found.request(), reference_of(found.fields), origin, options.workspace_column)
    # A workspace or an organisation keeps its tickets apart from now on. The other columns are not stored.
    return replace(
        read, customer="".join(f"\n{text}" for name, text in whose.items() if name[0] >= Clue.FIRM)
    )


def conversation_in(
    *rows: Fields, body_column: str | None = None, warnings: Sequence[str] = ()
) -> Conversation:
    """Read one ticket: a record that holds its messages, or else a row for each message."""
    ticket, asker, warnings = rows[0], rows[0], list(warnings)
    if len(rows) > 1:
        posts = conversation.marked_posts(list(rows), body_column, warnings)
        asker = next(filter(_is_customers, rows), asker)
        filled = (
            cell for row in (*rows[::-1], asker) for cell in row.raw.items() if cell[1] not in (None, "")
        )
        ticket = Fields(dict(filled))
    else:
        posts = conversation.posts_of(ticket, ticket.at(body_column) if body_column else None, warnings)
    notes = [note for row in rows for note in _notes(row, body_column, warnings)]
    organizations = list(filter(None, [_organization(ticket)]))
    return Conversation(
        _subject(ticket),
        posts,
        organizations,
        _sender(asker),
        ticket,
        warnings,
        is_solved(ticket),
        notes,
        asker.text("history"),
    )


def incoming_of(
    found: Conversation, new: Sequence[Post], reference: str, origin: str, column: str | None
) -> Incoming:
    """Make a ticket of the `new` posts. `column` is the field in which the operator keeps the workspace."""
    _check_workspace_column(column)
    ticket, organization = found.as_ticket(new, reference or origin), next(iter(found.organizations), None)
    workspace = (column and exact_id(one_line(found.fields.at(column)))) or None
    mentioned = one_line(found.fields.text(*records.WORKSPACE)[:200])
    return Incoming(ticket, origin, organization, workspace, (organization, workspace or mentioned or None))


def check_is_ticket(record: Fields, options: ReadOptions, noun: str = "field") -> None:
    """Refuse a record that is no ticket. Only names count, so a table is checked once, by its header."""
    _check_workspace_column(options.workspace_column, options.body_column)
    if records.is_intercom(record):
        return
    if options.body_column:
        if record.has(options.body_column) or record.at(options.body_column):
            return
        raise BadInput(f"It has no {noun} {options.body_column!r}. Its {noun}s are: {listing(record.raw)}.")
    if not record.has(*SUBJECT):
        is_message = record.has(*_CONVERSATION) and says_who(record)
        is_comment = record.has("part_type", "author_id", "incoming") or all(
            map(record.has, ("ticket_id", "public"))
        )
        if is_comment and not is_message:
            raise BadInput("It holds comments without their ticket. Export the tickets with their comments.")
        if record.has("error", "errors", "code") and not record.has("body", *records.REFERENCE):
            raise BadInput(f"It is an API's error, not a ticket: {listing([record.text(*BODY)])}.")
        if record.has("domains", "domain_names"):
            raise BadInput("It describes an organisation, not a ticket.")
    if record.has("folder_id", "section_id") and not record.has("subject"):
        raise BadInput("It is a help article, not a ticket.")
    if not record.has(*BODY) and not conversation.has_thread(record):
        raise BadInput(
            f"It has no body {noun}. Its {noun}s are: {listing(record.raw)}. Name the one with the "
            "customer's message by --body-column, or export the tickets with their descriptions."
        )


def _check_workspace_column(column: str | None, body_column: str | None = None) -> None:
    if column and fold(column) in (*BODY, *SUBJECT, fold(body_column or "")):
        raise BadInput(f"{column!r} is the customer's text, which never names a workspace.")


def reference_of(record: Fields) -> str:
    return record.child("conversation").text("id") or record.text(*records.REFERENCE, *_CONVERSATION)


def is_solved(record: Fields) -> bool:
    by_freshdesk = record.text("status") in _FRESHDESK_SOLVED or record.flag("deleted") or record.flag("spam")
    return bool(by_freshdesk and record.has("requester_id")) or any(
        map(_SOLVED.match, map(record.text, _STATUSES))
    )


def _conversation_id(record: Fields) -> str:
    return record.child("conversation").text("id") or record.text(*_CONVERSATION)


def _organization(record: Fields) -> str:
    nested = record.child("organization").text("id") or record.child("company").text("id")
    return records.organization_id(record.text(*records.ORGANIZATION) or nested)


def _subject(record: Fields) -> str:
    intercoms = record.child("source").text("subject") or record.child("ticket_attributes").text(
        "default_title"
    )
    return as_text(intercoms or record.text(*SUBJECT), [])


def _sender(record: Fields) -> str:
    people = (record.child("requester"), record.child("sender"), record.child("source").child("author"))
    name = record.text(*_SENDER_NAME) or next(filter(None, (who.text("name") for who in people)), "")
    address = record.text(*_SENDER_ADDRESS) or next(filter(None, (who.text("email") for who in people)), "")
    return name if address in name else f"{name} <{address}>"


def _notes(record: Fields, body_column: str | None, warnings: list[str]) -> Iterator[str]:
    """Notes, and any other text that cannot be given to the customer or to staff with certainty."""
    body = record.at(body_column) if body_column else record.text(*BODY)
    for name, value in record.raw.items():
        key = fold(name)
        if _BODIES.fullmatch(key) and not (key.startswith("description") and record.has("description_text")):
            doubt = [f"Its text under {listing([name])} is not the body, and is kept as an internal note."]
        elif _COMMENTS.fullmatch(key) or _NOTES.fullmatch(key):
            doubt = [] if _NOTES.fullmatch(key) else [UNATTRIBUTED]
        else:
            continue
        if isinstance(value, str) and (truth(value) is not None if key.endswith("note") else value.isdigit()):
            continue  # a flag, or a count
        for text in within_limit(value) if isinstance(value, list) else [value]:
            if isinstance(text, str) and text.strip() not in ("", body):
                warnings += doubt
                yield as_text(text, warnings)
