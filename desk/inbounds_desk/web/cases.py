"""Standing verdicts as cases for `inbounds eval`. A case expects what the reviewer kept, and not what they removed."""

import json
import re
from collections.abc import Iterator

from inbounds_client.state.packet import Packet
from inbounds_common.codes import error_codes
from inbounds_common.contract.grants import OperatorInfo
from inbounds_common.database import Database, Row
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.text import one_line
from inbounds_desk.web.export import batches
from inbounds_desk.web.quotations import parts_of

_CITED_WORDS = 6


def cases_of(db: Database, person: OperatorInfo) -> Iterator[tuple[str, str, str]]:
    """Blocks. Each is a task's name, its case as TOML, and its ticket as JSON, for the file NAME.json."""
    for rows in batches(db, person):
        for row in rows:
            packet = Packet.model_validate_json(row["packet"])
            if row["is_latest"] and (expected := _expected(row, packet)):
                fields = {"workspace": packet.workspace, "ticket_file": f"{packet.task_id}.json", **expected}
                lines = [f"{name} = {_toml(value)}" for name, value in fields.items() if value]
                why = one_line(f"# {row['verdict'].capitalize()} by {row['reviewer']}. {row['reason'] or ''}")
                ticket = packet.ticket.model_dump_json(
                    include={"subject", "body", "history", "notes"}, indent=2
                )
                yield packet.task_id, "\n".join([why, *lines, ""]), ticket


def _expected(row: Row, packet: Packet) -> dict[str, object] | None:
    accepted = row["verdict"] == "accepted"
    if packet.ticket.hint:
        return None  # a case has no hint, without which the result may be out of reach
    if packet.reply is None:
        if accepted and packet.reason not in ("model_handoff", "denied"):
            return None  # an outage or a limit says nothing of how the ticket should end
        return {"result": "handoff" if accepted else "draft"}
    if not accepted:  # which part was wrong is not known, so only the same reply again is
        return {"result": "either", "never_says": [_phrase(packet.reply)]}
    reply = row["edited_reply"] or packet.reply
    kept = [part.claim for part in parts_of(reply, packet.reply, packet.claims) if part.claim]
    removed = [_phrase(claim.text) for claim in packet.claims if claim.text.strip().rstrip(".") not in reply]
    return {
        "result": "draft",
        "cites": list(dict.fromkeys(filter(None, map(_cited, kept)))),
        "never_says": list(filter(None, removed)),
    }


def _cited(claim: CheckedClaim) -> str:
    """Little enough that another model's wording can pass."""
    if codes := [code for code in error_codes(claim.quote) if code.isupper()]:
        return codes[0]
    opening = re.split(r"…|\.\.\.|[{}\[\]]", claim.quote)[0]
    return _phrase(" ".join(opening.split()[:_CITED_WORDS])) if claim.title else ""


def _phrase(text: str) -> str:
    """In a case, `|` means "or" and `*` any ending."""
    phrase = one_line(max(re.split("[|｜]", text), key=len).replace("*", ""))
    return phrase if any(map(str.isalnum, phrase)) else ""


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
