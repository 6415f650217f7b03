"""The queue's index: a card for each task, with its standing verdict and the words that find it.

Other processes add tasks and know nothing of cards, so the desk writes the missing ones before it lists.
A search reads the cards of the few tasks that hold its rarest word or, if every word is common, all cards in order.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, zip_longest

from pydantic_core import from_json

from inbounds_client.state.state import TaskRow
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.text import normalize, one_line
from inbounds_desk.web.store import EVERYTHING, STANDING, Condition, among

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
    """Yield the index's terms as bytes, which both databases sort alike. Chinese goes in pairs."""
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
    return condition & Condition(f"desk_cards.number {among(fewest)}")


def _holders(tx: Transaction, term: bytes) -> list[int]:
    # No UTF-8 holds the byte FF, so the range is every term that begins with this one.
    sql = f"select number from desk_terms where term >= ? and term < ? order by term limit {RARE + 1}"
    return [row["number"] for row in tx.all(sql, term, term + b"\xff")]


def catch_up(db: Database) -> None:
    """Write the missing cards. Pages that open together wait for one of them to do the work."""
    with _CATCHING_UP:
        batches, total = defaultdict(list), 0
        with db.reading() as tx:
            for row in _due(tx):
                total += row["size"] or 0
                batches[total // _BATCH_CHARACTERS].append(row["number"])
        for numbers in batches.values():
            _write(db, numbers)


def update_cards(tx: Transaction, tasks: list[TaskRow]) -> None:
    """Update these tasks' cards after a verdict."""
    tx.lock("desk cards")  # or a card that is being written could miss the verdict
    tx.execute_many(_RESTATE, [(task.number,) for task in tasks])


def _due(tx: Transaction) -> list[Row]:
    """List the tasks with missing or old cards, by counting, as PostgreSQL commits out of order."""
    [count] = tx.all("select (select count(*) from tasks) - (select count(*) from desk_cards) as missing")
    sized = "select number, (select length(ticket) from tickets where task_id = id) as size from tasks"
    new = f"{sized} where not exists (select 1 from desk_cards where number = tasks.number)"
    started = f"{sized} where number in (select number from desk_cards where may_grow = 1) and not {_WAITING}"
    return tx.all(f"{new} order by number desc limit ?", max(0, count["missing"])) + tx.all(started)


def _write(db: Database, numbers: list[int]) -> None:
    with db.reading() as tx:
        sql = f"""select number, parent, ticket, {_WAITING} as may_grow from tasks join tickets on task_id = id
            where number {among(numbers)}"""
        rows = tx.all(sql)
    cards, terms = [], list[tuple[int, bytes]]()
    for row in rows:
        ticket = from_json(row["ticket"])
        preview = (
            one_line(ticket["body"][:1000]) if ticket["subject"].strip() not in ("", ticket["body"]) else ""
        )
        sender = one_line(ticket.get("sender_name") or ticket.get("sender_address", ""))
        texts = [*(ticket.get(name) or "" for name in _SEARCHED), *ticket["notes"]]
        words = words_of(" ".join(texts)[:SEARCHED_CHARACTERS])
        cards.append(
            (preview[:160], sender[:200], f" {' '.join(words)} ", int(row["may_grow"]), row["number"])
        )
        terms += [(row["number"], term) for term in set(terms_of(words))]
    with db.writing("desk cards") as tx:
        tx.execute_many(_PUT, cards)
        tx.execute_many(_RESTATE, [(int(row["parent"][2:]),) for row in rows if row["parent"]])
        for first in range(0, len(terms), _TERMS_AT_ONCE):
            _add_terms(tx, terms[first : first + _TERMS_AT_ONCE])


def _add_terms(tx: Transaction, terms: list[tuple[int, bytes]]) -> None:
    """Store the terms, except those of a task that was purged after it was read."""
    sql = f"""insert into desk_terms select * from (values {", ".join(["(?, ?)"] * len(terms))}) as given
        where exists (select 1 from desk_cards where number = column1) on conflict do nothing"""
    tx.execute(sql, *chain.from_iterable(terms))
