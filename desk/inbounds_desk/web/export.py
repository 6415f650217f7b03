"""Verdicts as JSON Lines. A dismissal says nothing of the result, so it is left out, as is whatever was undone."""

import json
from collections.abc import Iterator

from inbounds_client.state.packet import Packet
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.times import to_iso
from inbounds_desk.web.access import visible

_BATCH = 100
# JSON allows these as they are, but a terminal obeys them, or a reader takes them for the end of a line.
_ESCAPES = {c: f"\\u{c:04x}" for c in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))}


def judged_workspaces(tx: Transaction, person: OperatorInfo) -> list[str]:
    theirs = visible(tx, person)
    sql = f"select distinct workspace from desk_verdicts join tasks on id = task_id where {theirs.sql}"
    return sorted(row["workspace"] for row in tx.all(sql, *theirs.values) if row["workspace"])


def batches(db: Database, person: OperatorInfo) -> Iterator[list[Row]]:
    """Blocks. The oldest first, each with its task's `packet` and whether it `is_latest`."""
    last = 0
    while True:
        with db.reading() as tx:
            theirs = visible(tx, person)
            rows = tx.all(
                f"""select given.*, packet, not exists (
                    select 1 from desk_verdicts later
                    where later.task_id = given.task_id and later.number > given.number and later.undone_at is null
                ) as is_latest
                from desk_verdicts given cross join tasks cross join packets
                where tasks.id = given.task_id and packets.task_id = given.task_id
                and given.undone_at is null and given.verdict != 'dismissed'
                and given.number > ? and ({theirs.sql}) order by given.number limit {_BATCH}""",
                last,
                *theirs.values,
            )
        if not rows:
            return
        yield rows
        last = rows[-1]["number"]


def json_lines(db: Database, person: OperatorInfo) -> Iterator[bytes]:
    return ("".join(map(_line, rows)).encode() for rows in batches(db, person))


def _line(row: Row) -> str:
    packet = Packet.model_validate_json(row["packet"])
    line = {
        "task_id": packet.task_id,
        "uuid": packet.uuid,
        "workspace": packet.workspace,
        "verdict": row["verdict"],
        "reason": row["reason"],
        "reviewer": row["reviewer"],
        "reviewed_at": to_iso(row["at"]),
        "latest": bool(row["is_latest"]),
        "ticket": packet.ticket.model_dump(include={"subject", "body", "reference"}),
        "result": packet.result,
        "handoff_reason": packet.reason,
        "reply": packet.reply,
        "edited_reply": row["edited_reply"],
        "model": packet.model,
        "profile": packet.profile,
        "skills": [skill.model_dump() for skill in packet.skills],
    }
    return json.dumps(line, ensure_ascii=False).translate(_ESCAPES) + "\n"
