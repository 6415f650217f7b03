"""A restored store has forgotten all that happened since its backup. This keeps that from giving anyone access."""

from dataclasses import dataclass, field

from inbounds_common.contract.tools import Json
from inbounds_common.database import Row, Transaction
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor, head, record


@dataclass(frozen=True)
class Replaced:
    """What could still be read from the store that the backup replaces."""

    head: Row | None = None
    revoked_keys: set[str] = field(default_factory=set)
    leavers: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, tx: Transaction) -> "Replaced":
        revoked = {key["id"] for key in tx.all("select id from keys where revoked_at is not null")}
        return cls(head(tx), revoked, tx.all("select * from leavers") if "leavers" in tx.tables() else [])


def make_safe(tx: Transaction, actor: Actor, replaced: Replaced, backup: Json) -> int:
    """Returns how many keys were revoked again."""
    now = tx.now()
    record(tx, "store.restore", actor, now, detail={"backup": backup, "replaced": replaced.head})
    # Their attempts may have been spent since, or a denial met.
    for row in tx.all(
        "select * from grants where standing = 'open' and coalesce(deadline, lapses_at) > ?", now
    ):
        grants.close(tx, actor, grants.from_row(row), "the store was restored from a backup")
    again = replaced.revoked_keys & {
        key["id"] for key in tx.all("select id from keys where revoked_at is null")
    }
    for key_id in sorted(again):
        keys.revoke(tx, actor, key_id)
    for leaver in replaced.leavers:
        keys.end_logins(tx, leaver["name"], leaver["left_at"])
    return len(again)
