"""Read an export as tickets: one for each record, or one for a customer's rows with the same id."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache

from inbounds_client.state.ticket import digest
from inbounds_common.text import one_line
from inbounds_desk.tickets import conversation, incoming, records
from inbounds_desk.tickets.conversation import UNATTRIBUTED, Conversation, Post, marks_of, role_of, says_who
from inbounds_desk.tickets.incoming import BadInput, Incoming, PassedOver, ReadOptions, Unreadable, as_text
from inbounds_desk.tickets.records import BODY, SUBJECT, Fields, Row, Table, exact_id, fold, listing, truth

_USUAL_COLUMNS = (
    *(*BODY, *SUBJECT, *records.REFERENCE, *records.ORGANIZATION, *records.WORKSPACE),
    *("requester", "assignee", "priority", "status"),
)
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
_KINDS = {
    "(workspace|organi[sz]ation|org|company|tenant|account|client|firma?|kunden?|cliente|empresa"
    f"|организация|компания|клиент|客户|公司){_ID}": Clue.FIRM,
    f"customer{_ID}|requester(id|email)": Clue.REQUESTER,
    "(message|msg|comment|reply|post|part|note|entry|event|row|ticket|conversation|source(?=id)|id|uuid|seq"
    "|sequence|index|position|number|no|unnamed|type|role|priority|agent(name)?|assignee(name)?|assignedto|html"
    "|plain|body|text|content|word|count|length|attachments?|attributes|metadata|via|sentiment|language|public"
    r"|created|updated|modified|edited|sent|received|delivered|at|on|date|time|timestamp|utc|\d)*": None,
    ".*(minutes|(?<!ad)mins?|seconds|secs?|hours|hrs|time|duration|spent|logged|score|rating|csat|bytes|kb"
    "|(?<!ac)count|(message|msg|comment)(id|uuid|guid|url|link)(header)?)": None,
    "permalink|ip(address)?|useragent|assigned(group|team)": None,
    "(message|comment|author|sender|actor|creator|poster|user|contact|requester|reporter|created|sent|written"
    "|posted|by|from|to|cc|full|first|last|name|email|address|phone|id|автор|отправитель|作者|发件人)+": Clue.AUTHOR,
}
_NOT_CLUES = (*BODY, *SUBJECT, *records.NOTES, *records.ORGANIZATION, *_STATUSES)
_TIME_OR_CHANNEL = re.compile(
    r".{0,20}(?<![a-su-z\d])\d\d?:\d\d(?!\d).{0,20}|\d{1,4}([./-])([0-2]?\d|3[01])\1\d{2,4}"
    r"|((e-?mail|mail|web|form|widget|live|chat|phone|voice|call|api|sms|portal|help|cent(er|re)|agent|console"
    r"|mobile|in|app|native|messaging|whatsapp|facebook|messenger|twitter|dm|instagram|telegram|slack)[ _-]?){1,3}"
)
_FREE_MAIL = re.compile(
    r"(g(oogle)?mail|outlook|hotmail|live|yahoo|icloud|aol|proton(mail)?|gmx|web|yandex|mail|qq|163)\.[a-z.]{2,6}"
)
Column = tuple[Clue, str]  # with its name
Clues = dict[Column, str]


def read_json(name: str, text: str, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    return _read_records(records.json_records(name, text), options)


def read_table(name: str, text: str, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    return _read_records(_checked(records.find_table(text, _expected(options)), options).rows(name), options)


def read_workbook(name: str, content: bytes, options: ReadOptions) -> Iterator[Incoming | Unreadable]:
    """Read each sheet of tickets, and skip the others, such as a summary."""
    sheets, tables, faults = records.sheets_of(content), {}, {}
    for title, text in sheets.items():
        try:
            tables[title] = _checked(records.find_table(text, _expected(options), separators=","), options)
        except BadInput as error:
            faults[title] = error
    if faults and not tables:
        raise next(iter(faults.values()))
    warnings = [f"These sheets of its workbook were not read: {listing(faults)}."] if faults else []
    for title, table in tables.items():
        origin = f"{name} sheet {one_line(title)}" if len(sheets) > 1 else name
        yield from _read_records(table.rows(origin), options, warnings)


def looks_like_table(text: str, options: ReadOptions) -> bool:
    """Whether this is a table of tickets. One under a sentence counts only with a help desk's header."""
    table = records.find_table(text[:100_000], _expected(options))
    header = table.columns
    if options.body_column and header.has(options.body_column):
        return True
    if sum(map(header.has, _expected(options))) < 2:
        return False
    # A spreadsheet pads a title to the width of its table.
    if all(not any(row) or row[0].startswith("#") or (len(row) > 2 and not row[-1]) for row in table.above):
        return header.has(*BODY, *SUBJECT)
    return header.has("subject") and header.has(*BODY)


def _expected(options: ReadOptions) -> set[str]:
    return {fold(name) for name in (*_USUAL_COLUMNS, options.body_column, options.workspace_column) if name}


def _checked(table: Table, options: ReadOptions) -> Table:
    check_is_ticket(table.columns, options, noun="column")
    if options.workspace_column and not options.has_workspace:
        table.require(options.workspace_column)
    return table


def _read_records(
    items: Iterable[Row | Unreadable], options: ReadOptions, warnings: Sequence[str] = ()
) -> Iterator[Incoming | Unreadable]:
    """Yield tickets. A conversation's rows may be anywhere, so its ticket comes once all are read."""
    by_id: dict[str, list[Row]] = {}
    for item in incoming.within_limit(items):
        if isinstance(item, Unreadable):
            yield item
        elif (key := _conversation_id(item[1])) and not conversation.has_thread(item[1]):
            by_id.setdefault(key, []).append(item)
        else:
            yield incoming.read_one(item[0], _read_rows, [item[1]], options, warnings, {})
    for same_id in by_id.values():
        for rows, whose in _by_customer(same_id, options, {}):
            if whose is None:
                cause = "Several customers may have a ticket with its id, and it does not say whose it is."
                yield from (Unreadable(origin, cause) for origin, _ in rows)
                continue
            subjects = {_subject(row) for _, row in rows} - {""}
            is_coincidence = len(subjects) == len(rows) and not any(says_who(row) for _, row in rows)
            for own in ([row] for row in rows) if is_coincidence else [rows]:
                yield incoming.read_one(
                    own[0][0], _read_rows, [row for _, row in own], options, warnings, whose
                )


def _by_customer(
    rows: list[Row], options: ReadOptions, whose: Clues
) -> Iterator[tuple[list[Row], Clues | None]]:
    """Split rows with one id, since some firms number tickets for each customer.

    Each group comes with the values that set it apart, or with None if it belongs to no one customer.
    """
    if not (telling := len(rows) > 1 and _telling_columns([row for _, row in rows], options)):
        yield rows, whose
        return
    groups: dict[tuple[tuple[Column, str], ...], list[Row]] = {}
    for row in rows:  # only its own cells count, since in JSON each row can bring new columns
        own_clues = sorted(clue for clue in _clues(row[1], options).items() if clue[0] in telling)
        groups.setdefault(tuple(own_clues), []).append(row)
    has_questions = any(_is_customers(row) for _, row in rows)
    owned = {
        values: own
        for values, own in groups.items()
        if values and (not has_questions or any(_is_customers(row) for _, row in own))
    }
    yield from ((own, None) for values, own in groups.items() if values not in owned)
    for values, own in owned.items():
        yield from _by_customer(own, options, whose | dict(values))


def _telling_columns(rows: list[Fields], options: ReadOptions) -> set[Column]:
    """Return the columns of the surest kind in which the rows differ."""
    first: Clues = {}
    differing: set[Column] = set()
    customers_columns: set[Column] = set()
    named_by = Clue.WORKSPACE  # the surest kind that every row from a customer has
    for row in rows:
        clues = _clues(row, options)
        for column, value in clues.items():
            if first.setdefault(column, value) != value and not _are_alike(column, first[column], value):
                differing.add(column)
        if _is_customers(row):
            customers_columns.update(clues)
            named_by = max(named_by, min((kind for kind, _ in clues), default=Clue.AUTHOR))
    # One customer's rows may differ in many ways, as when someone from another firm is copied in.
    is_needed = {Clue.UNKNOWN: named_by > Clue.ORGANIZATION, Clue.AUTHOR: named_by > Clue.REQUESTER}
    telling = sorted(
        c for c in differing if c[0] not in is_needed or (is_needed[c[0]] and c in customers_columns)
    )
    return {column for column in telling if column[0] == telling[0][0]}


def _are_alike(column: Column, *values: str) -> bool:
    """Whether they are yes and no, or else times or channels in a column that does not name a customer."""
    if column[0] >= Clue.UNKNOWN and all(map(_TIME_OR_CHANNEL.fullmatch, values)):
        return True
    return all(value.isalpha() and truth(value) is not None for value in values)


def _clues(row: Fields, options: ReadOptions) -> Clues:
    """Return whatever on a row could tell its customer from another. Any column can, unless we know better."""
    workspace = row.at(options.workspace_column) if options.workspace_column else ""
    clues = {(Clue.WORKSPACE, ""): workspace, (Clue.ORGANIZATION, ""): _organization(row)}
    is_customers = _is_customers(row)
    domain = incoming.sender_of(_sender(row))[1].rpartition("@")[2].lower()
    for name, value in row.raw.items():
        if value in (None, "") or not (kind := _kind_of(name, options.body_column)):
            continue
        text = str(value.get("id", value) if isinstance(value, dict) else value).casefold()
        if kind < Clue.AUTHOR:
            clues[kind, name] = text
        elif is_customers:  # colleagues share a ticket
            clues[kind, name] = domain if domain and not _FREE_MAIL.fullmatch(domain) else text
    return {column: one_line(text) for column, text in clues.items() if text}


@lru_cache(maxsize=4096)
def _kind_of(name: str, body_column: str | None) -> Clue | None:
    kinds = (kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, fold(name[:60])))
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
    if len(rows) > 1:  # joined exports repeat a row
        rows = list({digest(row.raw): row for row in rows}.values())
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
    customer = "".join(f"\n{fold(name)} {text}" for (kind, name), text in whose.items() if kind >= Clue.FIRM)
    return replace(read, customer=customer)


def conversation_in(
    *rows: Fields, body_column: str | None = None, warnings: Sequence[str] = ()
) -> Conversation:
    """Read one ticket: a record that holds its messages, or else a row for each message."""
    ticket, asker, warnings = rows[0], rows[0], list(warnings)
    if len(rows) > 1:
        posts = conversation.marked_posts(list(rows), body_column, warnings)
        asker = next(filter(_is_customers, rows), asker)
        cells = (cell for row in (*rows[::-1], asker) for cell in row.raw.items())  # the last one wins
        ticket = Fields({name: value for name, value in cells if value not in (None, "")})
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
        is_comment = record.has("part_type", "author_id", "incoming")
        is_comment |= record.has("ticket_id") and record.has("public")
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
    in_words = any(_SOLVED.match(record.text(name)) for name in _STATUSES)
    return in_words or bool(by_freshdesk and record.has("requester_id"))


def _conversation_id(record: Fields) -> str:
    return record.child("conversation").text("id") or record.text(*_CONVERSATION)


def _organization(record: Fields) -> str:
    nested = record.child("organization").text("id") or record.child("company").text("id")
    return records.organization_id(record.text(*records.ORGANIZATION) or nested)


def _subject(record: Fields) -> str:
    title = record.child("ticket_attributes").text("default_title")  # Intercom's, as is `source`
    return as_text(record.child("source").text("subject") or title or record.text(*SUBJECT), [])


def _sender(record: Fields) -> str:
    people = (record.child("requester"), record.child("sender"), record.child("source").child("author"))
    name = record.text(*_SENDER_NAME) or next(filter(None, (who.text("name") for who in people)), "")
    address = record.text(*_SENDER_ADDRESS) or next(filter(None, (who.text("email") for who in people)), "")
    return name if address in name else f"{name} <{address}>"


@lru_cache(maxsize=4096)
def _holds_text(name: str) -> bool:
    return any(pattern.fullmatch(fold(name)) for pattern in (_BODIES, _COMMENTS, _NOTES))


def _notes(record: Fields, body_column: str | None, warnings: list[str]) -> Iterator[str]:
    """Notes, and any other text that cannot be given to the customer or to staff with certainty."""
    body = record.at(body_column) if body_column else record.text(*BODY)
    for name in filter(_holds_text, record.raw):
        key, value = fold(name), record.raw[name]
        doubt = [UNATTRIBUTED] if _COMMENTS.fullmatch(key) else []
        if _BODIES.fullmatch(key):
            doubt = [f"Its text under {listing([name])} is not the body, and is kept as an internal note."]
        if key.startswith("description") and record.has("description_text"):
            continue
        if isinstance(value, str) and (truth(value) is not None if key.endswith("note") else value.isdigit()):
            continue  # a flag, or a count
        for text in incoming.within_limit(value) if isinstance(value, list) else [value]:
            if isinstance(text, str) and text.strip() not in ("", body):
                warnings += doubt
                yield as_text(text, warnings)
