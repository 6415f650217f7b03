"""Tickets whose conversation is still to be fetched. A help desk waits only seconds for its webhook's answer.

A row holds no customer's words, only the ticket's id.
"""

from dataclasses import dataclass

from inbounds_common.database import Transaction

LOCK = "inbox"
LEASE_SECONDS = 15  # two desks that fetch one ticket still make one task


@dataclass(frozen=True)
class Signal:
    ticket: str  # such as zendesk:35436
    signals: int
    tries: int
    due: float
    problem: str | None


def add(tx: Transaction, ticket: str) -> None:
    sql = (
        "insert into inbox (ticket) values (?) on conflict (ticket) do update set signals = inbox.signals + 1"
    )
    tx.execute(sql, ticket)


def due(tx: Transaction, kind: str) -> Signal | None:
    sql = "select * from inbox where due <= ? and ticket like ? order by due limit 1"
    row = tx.one(sql, tx.now(), f"{kind}:%")
    return Signal(**row) if row else None


def put_off(tx: Transaction, signal: Signal, seconds: float, problem: str | None) -> None:
    sql = "update inbox set tries = ?, due = ?, problem = ? where ticket = ?"
    tx.execute(sql, signal.tries + 1, tx.now() + seconds, problem, signal.ticket)


def remove(tx: Transaction, signal: Signal) -> None:
    """If another webhook came during the fetch, the ticket is fetched once more."""
    tx.execute("delete from inbox where ticket = ? and signals = ?", signal.ticket, signal.signals)
    tx.execute("update inbox set tries = 0, due = 0, problem = null where ticket = ?", signal.ticket)


def stuck(tx: Transaction) -> list[Signal]:
    return [Signal(**row) for row in tx.all("select * from inbox where problem is not null order by ticket")]


def forget(tx: Transaction, ticket: str) -> bool:
    return bool(tx.execute("delete from inbox where ticket = ?", ticket))
