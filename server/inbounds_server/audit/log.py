"""Read the audit log, whole or filtered, and write and read its exports and checkpoints.

On PostgreSQL a row waits a moment before it joins the chain, so each read adds the waiting rows first.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO

from pydantic import BaseModel, ConfigDict, Field

from inbounds_common.contract.grants import EVERY_WORKSPACE
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.errors import InboundsError, StoreError
from inbounds_common.times import to_iso
from inbounds_server.core import locks
from inbounds_server.core.audit_log import COLUMNS, SEALED_AT_ONCE, SETTLES, head, seal
from inbounds_server.core.grants import VIA

log = logging.getLogger(__name__)

EVERY = 0.25  # seconds between a server's additions to the chain
PAGE = 1000
_SELECT = f"select {', '.join(COLUMNS)} from audit"
# Both names in `dana via desk`, and the user in `local:dana`, which is how a command is recorded.
_NAMES = f"'{VIA}' || replace(who, 'local:', '') || '{VIA}'"
_DATA_OF = f"""(workspace in (?, '{EVERY_WORKSPACE}') or event not in ('call.settle', 'skill.read')
    and grant_id in (select grant_id from audit where workspace = ?))"""
LONGEST_LINE = 4_000_000  # characters
LARGEST_CHECKPOINT_FILE = 64_000_000
_NO_VALUES: Row = dict.fromkeys(COLUMNS)
_PADDING = "\ufeff \t\r\n"  # files joined end to end can have a byte order mark in the middle
_encode = json.JSONEncoder(default=repr).encode
_decode = json.JSONDecoder(object_pairs_hook=tuple).decode


def catch_up(db: Database) -> None:
    """Add every committed row to the chain. If none is waiting, nothing is written."""
    with db.reading() as tx:
        newest = tx.all("select max(number) as n from audit_waiting")[0]["n"]
    while newest:
        with db.writing(locks.SEALING) as tx:
            seal(tx)
            if not tx.one("select 1 from audit_waiting where number <= ? limit 1", newest):
                return


@asynccontextmanager
async def sealing(db: Database) -> AsyncIterator[None]:
    if db.dialect == "sqlite":  # nothing waits there
        yield
        return
    task = asyncio.create_task(_keep_sealing(db))
    try:
        yield
    finally:
        task.cancel()
        with suppress(StoreError, TimeoutError):  # the next server or reader will
            await asyncio.wait_for(_seal_all(db), 1)


async def _keep_sealing(db: Database) -> None:
    failing = False
    while True:
        await asyncio.sleep(EVERY)
        try:
            await _seal_all(db)
            failing = False
        except StoreError as error:
            if not failing:
                log.error("Audit rows are waiting to be sealed: %s", error)
            failing = True


async def _seal_all(db: Database) -> None:
    more = await db.read_briefly(_any_waiting)
    while more:
        more = await db.write_briefly(seal, locks.SEALING) == SEALED_AT_ONCE


def _any_waiting(tx: Transaction) -> bool:
    return tx.one("select 1 from audit_waiting limit 1") is not None


def all_rows(db: Database, after: int | None = None) -> Iterator[Row]:
    """Yield rows in short transactions, so that a slow reader never makes the write-ahead log grow. It
    reads on to the newest row. A purge is recorded before it erases, so whoever has seen an erased row
    goes on to see the row that explains it."""
    catch_up(db)
    while True:
        condition, values = where({"seq > ?": after})
        with db.reading() as tx:
            rows = tx.all(f"{_SELECT} where {condition} order by seq limit {PAGE}", *values)
        yield from rows
        if len(rows) < PAGE:
            return
        after = rows[-1]["seq"]


@dataclass(frozen=True)
class Filter:
    """Conditions that a row must all meet. Times are in the format of `to_iso`."""

    who: str | None = None
    workspace: str | None = None
    ticket: str | None = None
    grant: str | None = None
    outcome: str | None = None
    since: str | None = None
    until: str | None = None
    workspace_or_none: str | None = None
    data_of: str | None = None  # a workspace, with rows about all, and about tasks that became its own

    def to_sql(self) -> tuple[str, list[object]]:
        conditions = {
            f"(who = ? or replace({_NAMES}, '{VIA}' || ? || '{VIA}', '') != {_NAMES})": self.who,
            "workspace = ?": self.workspace,
            # As whole words, since a task's grant has both the task's name and the help desk's id.
            "replace(' ' || ticket || ' ', ' ' || ? || ' ', '') != ' ' || ticket || ' '": self.ticket,
            "(workspace = ? or workspace is null)": self.workspace_or_none,
            _DATA_OF: self.data_of,
            "grant_id = ?": self.grant,
            "lower(?) in (lower(outcome), decision)": self.outcome,
            "at >= ?": self.since,
            "at < ?": self.until,
        }
        return where(conditions)


def where(conditions: Mapping[str, object]) -> tuple[str, list[object]]:
    """Join the SQL conditions whose value is not None, and return them with a value for each `?`."""
    given = {sql: value for sql, value in conditions.items() if value is not None}
    values = [value for sql, value in given.items() for _ in range(sql.count("?"))]
    return " and ".join(given) or "true", values


def newest(db: Database, matching: Filter, limit: int, events: str = "true") -> list[Json]:
    """Return the last `limit` matches, oldest first, with their JSON columns decoded."""
    catch_up(db)
    condition, values = matching.to_sql()
    with db.reading() as tx:
        rows = tx.all(f"{_SELECT} where {events} and {condition} order by seq desc limit ?", *values, limit)
        return [_for_people(tx, row) for row in reversed(rows)]


def _for_people(tx: Transaction, row: Row) -> Json:
    if row["event"] in SETTLES:  # whoever looks for denials wants to see what was asked for
        with suppress(LookupError, TypeError, ValueError):
            admitted_in = int(json.loads(row["detail"])["admit"])
            row |= tx.all("select arguments from audit where seq = ?", admitted_in)[0]
    for column in ("arguments", "detail"):
        with suppress(TypeError, ValueError, RecursionError):  # absent, or cut short: shown as stored
            row[column] = json.loads(row[column], parse_constant=str)
    row["purged"] = row.pop("salt") is None
    del row["content_digest"]
    return row


class Checkpoint(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    seq: int = Field(ge=0)
    hash: str = Field(pattern="^[0-9a-f]{64}$")


@dataclass(frozen=True)
class BadLine:
    why: str


def take_checkpoint(db: Database) -> Row:
    catch_up(db)
    with db.reading() as tx:
        return {**head(tx), "taken_at": to_iso(tx.now())}


def read_checkpoints(file: IO[str]) -> list[Checkpoint]:
    """Read a file of one or more checkpoints, each on one line or indented."""
    text = file.read(LARGEST_CHECKPOINT_FILE + 1)
    if len(text) > LARGEST_CHECKPOINT_FILE:
        raise InboundsError(f"The checkpoint file is over {LARGEST_CHECKPOINT_FILE:,} characters. Split it.")
    # A checkpoint is a flat object, so each ends at its first closing brace.
    pieces = text.rstrip(_PADDING).removesuffix("}").split("}")
    try:
        return [Checkpoint.model_validate_json(piece.lstrip(_PADDING) + "}") for piece in pieces]
    except ValueError:
        raise InboundsError(
            "The checkpoint file must hold what `inbounds audit checkpoint` printed, saved as UTF-8."
        ) from None


def export_line(row: Row) -> str:
    """Write a row as a line of ASCII JSON. Columns stay as stored, since the hashes cover that form."""
    return _encode(row) + "\n"


def read_export(file: IO[str]) -> Iterator[Row | BadLine]:
    is_empty = True
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=1):
        if len(line) == LONGEST_LINE:
            yield BadLine(f"Line {number} is longer than any row.")
            return
        if line := line.strip(_PADDING):
            is_empty = False
            yield _parse(line, number)
    if is_empty:  # as a failed export leaves it, which must not pass
        yield BadLine("The export is empty, so there is nothing to verify.")


def _parse(line: str, number: int) -> Row | BadLine:
    try:
        pairs = _decode(line)
    except (ValueError, RecursionError):
        pairs = None
    if not isinstance(pairs, tuple):
        return BadLine(f"Line {number} is not a JSON object. An export is JSON Lines, in UTF-8.")
    given = dict(pairs)
    row = _NO_VALUES | given  # some log stores leave nulls out
    if len(given) < len(pairs) or len(row) > len(COLUMNS):  # no hash would cover what was added
        return BadLine(f"Line {number} has a repeated field, or one that `audit export` does not write.")
    return row
