"""Write and read the audit log's exports and checkpoints, which are kept outside the store."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from pydantic import BaseModel, ConfigDict, Field

from inbounds_common.database import Database, Row
from inbounds_common.errors import InboundsError
from inbounds_common.times import to_iso
from inbounds_server.audit.sealing import catch_up
from inbounds_server.core.audit_log import COLUMNS, head

LONGEST_LINE = 4_000_000  # characters
LARGEST_CHECKPOINT_FILE = 64_000_000
_NO_VALUES: Row = dict.fromkeys(COLUMNS)
_PADDING = "\ufeff \t\r\n"  # files joined end to end can have a byte order mark in the middle
_encode = json.JSONEncoder(default=repr).encode
_decode = json.JSONDecoder(object_pairs_hook=tuple).decode


class Checkpoint(BaseModel):
    model_config = ConfigDict(frozen=True)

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
