"""Make a restored store safe, since it lacks every revocation and purge made after its backup."""

import json
from dataclasses import dataclass, field

from inbounds_common.contract.grants import PurgeRequest
from inbounds_common.contract.tools import Json
from inbounds_common.database import Row, Transaction
from inbounds_common.times import from_iso
from inbounds_server.audit.log import Checkpoint
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor, head, record


@dataclass(frozen=True)
class Replaced:
    """What could still be read from the store that the backup replaces."""

    knows_all: bool = False  # whether it went on from the backup, and so saw all that happened since
    head: Row | None = None
    keys: list[Row] = field(default_factory=list)
    leavers: list[Row] = field(default_factory=list)
    purges: list[PurgeRequest] = field(default_factory=list)
    in_doubt: set[str] = field(default_factory=set)  # keys that an earlier restore revoked only to be safe

    @classmethod
    def read(cls, tx: Transaction, backup: Checkpoint | None) -> "Replaced":
        sql = "select 1 from audit where seq = ? and hash = ?"
        restores = tx.all("select detail from audit where event = 'store.restore'")
        return cls(
            in_doubt={key for row in restores for key in json.loads(row["detail"]).get("in_doubt", ())},
            knows_all=bool(backup and tx.one(sql, backup.seq, backup.hash)),
            head=head(tx),
            keys=tx.all("select * from keys where kind != 'grant'"),
            leavers=tx.all("select * from leavers") if "leavers" in tx.tables() else [],
            purges=[_request_of(row) for row in tx.all("select * from audit where event = 'purge'")],
        )


def make_safe(
    tx: Transaction, actor: Actor, replaced: Replaced, backup: Json, *, keep_keys: bool
) -> tuple[int, int]:
    """Close the open grants. Revoke the keys that had been revoked and those that may have been, and count each."""
    live = {key["id"] for key in tx.all("select id from keys where revoked_at is null and kind != 'grant'")}
    certain = live & {key["id"] for key in replaced.keys if key["revoked_at"] is not None} - replaced.in_doubt
    in_doubt = set() if keep_keys else live & replaced.in_doubt if replaced.knows_all else live - certain
    detail = {"backup": backup, "replaced": replaced.head, "in_doubt": sorted(in_doubt)}
    record(tx, "store.restore", actor, tx.now(), detail=detail)
    # Their attempts may have been spent since, or a denial met.
    close_open_grants(tx, actor, "the store was restored from a backup")
    for key_id in sorted(certain | in_doubt):
        keys.revoke(tx, actor, key_id)
    ends = [(key["expires_at"], key["id"]) for key in replaced.keys if key.get("expires_at")]
    tx.execute_many("update keys set expires_at = ? where id = ?", ends)  # a rotation brings them forward
    for leaver in replaced.leavers:
        keys.end_logins(tx, leaver["name"], max(leaver["left_at"], keys.left_at(tx, leaver["name"]) or 0))
    return len(certain), len(in_doubt)


def close_open_grants(
    tx: Transaction, actor: Actor, why: str, condition: str = "true", *values: object
) -> None:
    sql = (
        f"select * from grants where standing = 'open' and coalesce(deadline, lapses_at) > ? and {condition}"
    )
    for row in tx.all(sql, tx.now(), *values):
        grants.close(tx, actor, grants.from_row(row), why)


def _request_of(purge: Row) -> PurgeRequest:
    terms = json.loads(purge["detail"])
    before, asked_at = (
        terms["before"] and from_iso(terms["before"]),
        terms.get("asked_at") or from_iso(purge["at"]),
    )
    return PurgeRequest(
        workspace=purge["workspace"], before=before, grant=purge["grant_id"], asked_at=asked_at
    )
