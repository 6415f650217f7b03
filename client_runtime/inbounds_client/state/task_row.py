"""A task as the ledger lists it: how it is to be run, and where it stands."""

from dataclasses import dataclass
from typing import Literal

from inbounds_client.settings.task import Profile
from inbounds_common.contract.budget import Budget

# unassigned: a person must still pick its workspace. queued: waiting for a worker, with no clock running.
Status = Literal["unassigned", "queued", "running", "done"]


@dataclass(frozen=True)
class Setup:
    """How a task is to be run. It is fixed when the task is added."""

    model: str
    profile_name: str
    profile: Profile
    skills: tuple[str, ...] = ()


@dataclass(frozen=True)
class TaskRow:
    id: str
    number: int
    status: Status
    workspace: str | None
    candidates: tuple[str, ...]  # the workspaces that the lookup offers for an unassigned task
    subject: str
    reference: str | None
    setup: Setup
    created_at: float
    started_at: float | None
    deadline: float | None
    finished_at: float | None
    epoch: int
    attempts_used: int
    result: str | None
    reason: str | None
    thread: str = ""  # the id of the first task on this ticket in this workspace
    parent: str | None = None  # the task that it follows, repeats or was moved from, such as T-17
    replaced_by: str | None = None  # the later task that makes its result stale
    requested_by: str | None = None  # the person who asked for it
    helpdesk_ticket: str | None = None  # set only if the help desk itself delivered the ticket
    posts_note: bool = False
    not_before: float | None = None  # a worker waits for the end of a burst, or for a limit to allow it
    holder: str | None = None  # the process that leased it last
    free_at: float = 0  # when that lease runs out or, with no holder, when a worker may try again
    dismissed: bool = False
    waits_for: str | None = None  # what keeps it from starting or, if it is done, the outage that ended it
    retries: int = 0  # how many of its message's tasks code has opened after an outage

    @property
    def name(self) -> str:
        return f"T-{self.number}"

    @property
    def unspent_budget(self) -> Budget:
        return Budget(self.setup.profile.attempts, self.setup.profile.seconds, deadline=self.deadline)


@dataclass(frozen=True)
class Only:
    """Which tasks to list. The ages are in seconds."""

    status: str | None = None  # or a result: draft or handoff
    reason: str | None = None
    newer_than: float | None = None
    older_than: float | None = None
