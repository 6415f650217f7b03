"""Which tasks a person may see: one rule, for a single task and for a query."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from inbounds_common.contract.grants import EVERY_WORKSPACE, OperatorInfo
from inbounds_common.database import Transaction


@dataclass(frozen=True)
class Condition:
    sql: str
    values: Sequence[object] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) and ({other.sql})", (*self.values, *other.values))


EVERYTHING = Condition("true")


def may_see(person: OperatorInfo, workspace: str | None, candidates: Sequence[str]) -> bool:
    """A ticket with no workspace yet could be any candidate's and, with no candidates, anyone's."""
    possible = [workspace] if workspace else candidates or [EVERY_WORKSPACE]
    return all(map(person.covers, possible))


def visible(tx: Transaction, person: OperatorInfo) -> Condition:
    if person.covers(EVERY_WORKSPACE):
        return EVERYTHING
    waiting = tx.all("select distinct candidates from tasks where status = 'unassigned'")
    theirs = [row["candidates"] for row in waiting if may_see(person, None, json.loads(row["candidates"]))]
    own, offered = _one_of("workspace", person.workspaces), _one_of("candidates", theirs)
    return Condition(f"{own} or (workspace is null and {offered})", (*person.workspaces, *theirs))


def narrowed(person: OperatorInfo, to: OperatorInfo) -> OperatorInfo:
    """With only the workspaces that both have."""
    shared = to.workspaces if person.covers(EVERY_WORKSPACE) else tuple(filter(to.covers, person.workspaces))
    return person.model_copy(update={"workspaces": shared})


def has_tasks(tx: Transaction, workspace: str) -> bool:
    return tx.one("select 1 from tasks where workspace = ? limit 1", workspace) is not None


def workspaces_of(tx: Transaction, person: OperatorInfo) -> list[str]:
    """For a person with every workspace, the first 500 that have a task."""
    if not person.covers(EVERY_WORKSPACE):
        return sorted(set(person.workspaces))
    # It hops along the index, where `select distinct` would read every task.
    rows = tx.all(
        """with recursive seen (workspace) as (
            select min(workspace) from tasks
            union all
            select (select min(workspace) from tasks where workspace > seen.workspace)
            from seen where seen.workspace is not null
        ) select workspace from seen where workspace is not null limit 500"""
    )
    return [row["workspace"] for row in rows]


def _one_of(column: str, values: Sequence[str]) -> str:
    return f"{column} in ({', '.join('?' * len(values))})" if values else "false"
