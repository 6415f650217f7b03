"""What has stopped and why, for every process to see."""

from typing import Literal

from inbounds_common.database import Transaction

What = Literal["tasks", "notes"]


def begin(tx: Transaction, what: What, why: str, seconds: float | None = None) -> None:
    """With `seconds` it lapses, so that a process that died leaves no notice behind."""
    sql = """insert into pauses (name, why, ends_at) values (?, ?, ?)
        on conflict (name) do update set why = excluded.why, ends_at = excluded.ends_at"""
    tx.execute(sql, what, why, seconds and tx.now() + seconds)


def end(tx: Transaction, what: What) -> None:
    tx.execute("delete from pauses where name = ?", what)


def why(tx: Transaction, what: What) -> str | None:
    row = tx.one("select why from pauses where name = ? and (ends_at is null or ends_at > ?)", what, tx.now())
    return row["why"] if row else None
