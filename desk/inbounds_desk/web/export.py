"""Export verdicts as JSON Lines or as eval cases, leaving out dismissals and undone verdicts."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from inbounds_client.state.packet import Packet
from inbounds_common.codes import error_codes
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Row
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.errors import InboundsError
from inbounds_common.text import one_line
from inbounds_common.times import to_iso
from inbounds_desk.web.rendering import places_of_claims
from inbounds_desk.web.reviews import as_typed
from inbounds_desk.web.store import verdict_batches

_CITED_WORDS = 6
# JSON allows these as they are, but a terminal obeys them, or a reader takes them for the end of a line.
_ESCAPES = {c: f"\\u{c:04x}" for c in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))}


def json_lines(db: Database, person: OperatorInfo) -> Iterator[bytes]:
    return ("".join(map(_line, rows)).encode() for rows in verdict_batches(db, person))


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
        **({"suggested_reply": packet.suggested_reply} if packet.suggested_reply else {}),
        "edited_reply": None
        if row["edited_reply"] == as_typed(packet.suggested_reply or "")
        else row["edited_reply"],
        "model": packet.model,
        "profile": packet.profile,
        "skills": [skill.model_dump() for skill in packet.skills],
    }
    return json.dumps(line, ensure_ascii=False).translate(_ESCAPES) + "\n"


def write_cases(db: Database, person: OperatorInfo, folder: Path) -> tuple[list[Path], list[Path]]:
    """Write each standing verdict as a case. Return the files written, and those that were already there."""
    written, kept = [], []
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for row in chain.from_iterable(verdict_batches(db, person)):
            packet = Packet.model_validate_json(row["packet"])
            if not (row["is_latest"] and (expected := _expected(row, packet))):
                continue
            if (path := folder / f"{packet.task_id}.toml").exists():
                kept.append(path)
            else:
                _write_case(path, row, packet, expected)
                written.append(path)
    except OSError as error:
        raise InboundsError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return written, kept


def _write_case(path: Path, row: Row, packet: Packet, expected: dict[str, object]) -> None:
    ticket = packet.ticket.model_dump_json(include={"subject", "body", "history", "notes"}, indent=2)
    path.with_suffix(".json").write_text(ticket, encoding="utf-8")
    fields = {"workspace": packet.workspace, "ticket_file": f"{packet.task_id}.json", **expected}
    lines = [f"{name} = {_toml(value)}" for name, value in fields.items() if value]
    why = one_line(f"# {row['verdict'].capitalize()} by {row['reviewer']}. {row['reason'] or ''}")
    path.write_text("\n".join([why, *lines, ""]), encoding="utf-8")


def _expected(row: Row, packet: Packet) -> dict[str, object] | None:
    """Return what a case expects: what the reviewer kept, and not what they removed."""
    accepted = row["verdict"] == "accepted"
    if packet.ticket.hint:
        return None  # a case has no hint, without which the result may be out of reach
    if packet.reply is None:
        if accepted and packet.reason not in ("model_handoff", "denied"):
            return None  # an outage or a limit says nothing of how the ticket should end
        return {"result": "handoff" if accepted else "draft"}
    if not accepted:  # we cannot tell which part was wrong, so only the same reply fails
        return {"result": "either", "never_says": [_phrase(packet.reply)]}
    reply = row["edited_reply"] or packet.reply
    kept = places_of_claims(reply, packet.reply, packet.claims).values()
    removed = [_phrase(claim.text) for claim in packet.claims if claim.text.strip().rstrip(".") not in reply]
    return {
        "result": "draft",
        "cites": list(dict.fromkeys(filter(None, map(_cited, kept)))),
        "never_says": list(filter(None, removed)),
    }


def _cited(claim: CheckedClaim) -> str:
    """Pick the words that a case must cite, few enough that another model's wording can pass."""
    if codes := [code for code in error_codes(claim.quote) if code.isupper()]:
        return codes[0]
    opening = re.split(r"…|\.\.\.|[{}\[\]]", claim.quote)[0]
    return _phrase(" ".join(opening.split()[:_CITED_WORDS])) if claim.title else ""


def _phrase(text: str) -> str:
    """Return a text without `|` and `*`, which in a case mean "or" and any ending."""
    phrase = one_line(max(re.split("[|｜]", text), key=len).replace("*", ""))
    return phrase if any(map(str.isalnum, phrase)) else ""


def _toml(value: object) -> str:
    """Write a string or a list as TOML, which spells them as JSON does."""
    return json.dumps(value, ensure_ascii=False)
