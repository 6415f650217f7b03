"""The queue's index: a card for each task, with its standing verdict and the words that find it.

Other processes add tasks and know nothing of cards, so the desk writes the missing ones before it lists.
A search reads the cards of the few tasks that hold its rarest word or, if every word is common, all cards in order.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from pydantic_core import from_json

from inbounds_client.state.task_row import TaskRow
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.text import normalize, one_line
from inbounds_desk.web.store import EVERYTHING, STANDING, Condition

MOST_PHRASES = 10
RARE = 1000  # tasks
_TERM_BYTES = 40
_NOTHING = Condition("false")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # in Thai, Japanese and Chinese, each letter is a word
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|(?=\w)[{_UNSPACED}]")
_NO_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | str.maketrans("øłđı", "oldi")
_PHRASE = re.compile(r'["“„«][^"“”«»]+["“”»]|\S+')

SEARCHED_CHARACTERS = 200_000
_SEARCHED = ("reference", "sender_name", "sender_address", "subject", "body", "history")
_CATCHING_UP = threading.Lock()
_BATCH = 500
_TERMS_AT_ONCE = 400  # in one statement, since a statement for each is slow on PostgreSQL
_BATCH_CHARACTERS = 500_000  # of stored tickets, so that no write holds up the tasks for long

_WAITING = "status in ('queued', 'unassigned')"
_PUT = f"""insert into desk_cards (number, task_id, standing, preview, sender, words, may_grow)
    select number, id, {STANDING}, ?, ?, ?, ? from tasks where number = ? on conflict (number)
    do update set preview = excluded.preview, words = excluded.words, may_grow = excluded.may_grow"""
_RESTATE = f"""update desk_cards set standing = (select {STANDING} from tasks where id = desk_cards.task_id)
    where number = ?"""


def words_of(text: str) -> list[str]:
    """Return a text's words, in lower case and without accents."""
    bare = normalize("NFKD", text).casefold().translate(_NO_ACCENTS)
    return _WORD.findall(normalize("NFC", bare))


def terms_of(words: list[str]) -> Iterator[bytes]:
    """Yield the index's terms, as bytes so that both databases sort them alike. Chinese letters go in pairs."""
    for word, following in zip_longest(words, words[1:], fillvalue=""):
        paired = len(word) == 1 and re.fullmatch(f"[{_UNSPACED}]{{2}}", word + following)
        yield (word + following if paired else word).encode()[:_TERM_BYTES]


def matching(tx: Transaction, search: str) -> Condition:
    if not search:
        return EVERYTHING
    if name := re.fullmatch(r"#?t ?-?([0-9]{1,17})", normalize("NFKC", search), re.IGNORECASE):
        return Condition("desk_cards.number = ?", [int(name[1])])
    phrases = [(typed, words) for typed in _PHRASE.findall(search) if (words := words_of(typed))]
    del phrases[MOST_PHRASES:]
    condition = EVERYTHING if phrases else _NOTHING
    for typed, words in phrases:
        # "export" finds "exports", but J-4 must not find J-42, nor a phrase in quotation marks anything longer.
        ending = "%" if typed[-1].isalpha() else " %"
        condition &= Condition("words like ?", [f"% {' '.join(words)}{ending}"])
    holders = [_holders(tx, term) for term in {term for _, words in phrases for term in terms_of(words)}]
    if not holders or len(fewest := min(holders, key=len)) > RARE:
        return condition
    return condition & Condition(f"desk_cards.number in ({', '.join(fewest)})") if fewest else _NOTHING


def _holders(tx: Transaction, term: bytes) -> list[str]:
    # No UTF-8 holds the byte FF, so the range is every term that begins with this one.
    sql = f"select number from desk_terms where term >= ? and term < ? order by term limit {RARE + 1}"
    return [str(row["number"]) for row in tx.all(sql, term, term + b"\xff")]


@dataclass(frozen=True)
class _Card:
    number: int
    parent: str | None
    may_grow: bool
    preview: str
    sender: str
    words: str
    terms: set[bytes]


def catch_up(db: Database) -> None:
    """Write the missing cards. Pages that open together wait for one of them to do the work."""
    with db.reading() as tx:
        is_behind = bool(_due(tx))
    if is_behind:
        with _CATCHING_UP:
            _write_due(db)


def _write_due(db: Database) -> None:
    with db.reading() as tx:
        numbers = _due(tx)
    for first in range(0, len(numbers), _BATCH):
        with db.reading() as tx:
            sql = f"""select number, length(ticket) as size from tasks join tickets on task_id = id
                where number in ({", ".join(map(str, numbers[first : first + _BATCH]))})"""
            sizes = tx.all(sql)
        batches, total = defaultdict(list), 0
        for row in sizes:
            total += row["size"]
            batches[total // _BATCH_CHARACTERS].append(row["number"])
        for batch in batches.values():
            _write(db, batch)


def restate(tx: Transaction, tasks: list[TaskRow]) -> None:
    """Update these tasks' cards after a verdict."""
    tx.lock("desk cards")  # or a card that is being written could miss the verdict
    tx.execute_many(_RESTATE, [(task.number,) for task in tasks])


def _due(tx: Transaction) -> list[int]:
    """List the tasks whose cards are missing or old. It counts, since PostgreSQL commits numbers out of order."""
    [count] = tx.all("select (select count(*) from tasks) - (select count(*) from desk_cards) as missing")
    new = tx.all(
        """select number from tasks where not exists (select 1 from desk_cards where number = tasks.number)
        order by number desc limit ?""",
        max(0, count["missing"]),
    )
    started = tx.all(
        f"""select number from desk_cards where may_grow = 1
        and not (select {_WAITING} from tasks where number = desk_cards.number)"""
    )
    return [row["number"] for row in new + started]


def _write(db: Database, numbers: list[int]) -> None:
    with db.reading() as tx:
        sql = f"""select number, parent, ticket, {_WAITING} as may_grow from tasks join tickets on task_id = id
            where number in ({", ".join(map(str, numbers))})"""
        rows = tx.all(sql)
    made = list(map(_card, rows))
    terms = [(card.number, term) for card in made for term in card.terms]
    with db.writing("desk cards") as tx:
        tx.execute_many(_PUT, [(c.preview, c.sender, c.words, int(c.may_grow), c.number) for c in made])
        tx.execute_many(_RESTATE, [(int(card.parent[2:]),) for card in made if card.parent])
        for first in range(0, len(terms), _TERMS_AT_ONCE):
            _add_terms(tx, terms[first : first + _TERMS_AT_ONCE])


def _add_terms(tx: Transaction, terms: list[tuple[int, bytes]]) -> None:
    """Store the terms, except those of a task that was purged after it was read."""
    sql = f"""insert into desk_terms select * from (values {", ".join(["(?, ?)"] * len(terms))}) as given
        where exists (select 1 from desk_cards where number = column1) on conflict do nothing"""
    tx.execute(sql, *chain.from_iterable(terms))


def _card(row: Row) -> _Card:
    ticket = from_json(row["ticket"])
    subject, body = ticket["subject"], ticket["body"]
    preview = one_line(body[:1000])[:160] if subject.strip() not in ("", body) else ""
    sender = one_line(ticket.get("sender_name") or ticket.get("sender_address", ""))[:200]
    texts = [*(ticket.get(name) or "" for name in _SEARCHED), *ticket["notes"]]
    words = words_of(" ".join(texts)[:SEARCHED_CHARACTERS])
    spaced, terms = f" {' '.join(words)} ", set(terms_of(words))
    return _Card(row["number"], row["parent"], row["may_grow"], preview, sender, spaced, terms)
