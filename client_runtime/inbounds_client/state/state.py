"""A task's row in the ledger, and its state, which is built from its events alone so that it survives a resume."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from inbounds_client.settings import Profile
from inbounds_client.state import events
from inbounds_client.state.events import (
    OK,
    STAFF_TEXT,
    UNKNOWN,
    Call,
    Event,
    ToolSpec,
    Turn,
    Usage,
    UserMessage,
)
from inbounds_client.state.ticket import Ticket
from inbounds_client.state.visible import Visible
from inbounds_common.contract.budget import Budget
from inbounds_common.contract.skills import MAIN_FILE, SkillRef
from inbounds_common.contract.tools import Code, Json, Record
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import REREAD_TOOL, Evidence, Grounds
from inbounds_common.times import to_iso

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


# The source could not say. Nothing is known either way, and the loop goes on.
FAILED_CHECKS = (Code.UNAVAILABLE, Code.TIMEOUT, Code.RATE_LIMITED, UNKNOWN)


class Attempt(Record):
    number: int
    tool: str
    arguments: Any
    sent: bool
    started_at: str
    outcome: str = UNKNOWN
    ended_at: str | None = None
    message: str | None = None
    evidence: str | None = None
    data: Json | None = None
    """What came back but is not evidence, such as a late result."""
    not_configured: bool = False
    """The server has no such source, so asking again is no use."""


@dataclass
class Conversation:
    tools: tuple[ToolSpec, ...] = ()
    messages: list[UserMessage | Turn] = field(default_factory=list)
    tokens: int = 0  # estimated, as of the last request


@dataclass
class State:
    ticket: Ticket
    profile: Profile
    budget: Budget
    started: events.Started | None = None
    attempts: list[Attempt] = field(default_factory=list)
    open_attempt: Attempt | None = None
    refused: list[events.Refused] = field(default_factory=list)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    hypotheses: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skill_files: dict[str, events.SkillLoaded] = field(default_factory=dict)  # by `skill/path`
    rejected_drafts: int = 0

    conversation: Conversation = field(default_factory=Conversation)
    pending: deque[Call] = field(default_factory=deque)  # proposed, and not yet acted on
    unsent: list[tuple[Call, Attempt | events.Answered]] = field(default_factory=list)  # for the model
    last_model_event: events.Asked | events.Replied | events.ModelFailed | None = None
    turns: int = 0  # requests made
    answers: int = 0  # requests that ended, in a reply or a fault
    fruitless_turns: int = 0  # in a row
    outages: int = 0  # requests that met a passing fault. The clock limits these, not the turns
    outages_in_a_row: int = 0
    overflowed_at: int | None = None  # the smallest estimate that the provider refused
    pictures_refused: bool = False
    has_read_staff_text: bool = False  # from then on the model may not write to the customer
    is_last_turn: bool = False
    slowest_reply: float = 0  # in seconds
    slowest_attempt: float = 0
    compactions: int = 0
    resumes: int = 0
    usage: Usage = field(default_factory=Usage)
    _waiting_since: float = 0  # for the model's reply, or for an attempt's result
    _visible: Visible | None = None

    @property
    def skills(self) -> dict[str, events.SkillLoaded]:
        return {file.skill.name: file for file in self.skill_files.values() if file.path == MAIN_FILE}

    @property
    def loadable_skills(self) -> tuple[SkillRef, ...]:
        return (*self.started.left_out, *self.started.offered, *self.started.forced) if self.started else ()

    @property
    def turns_left(self) -> int:
        return self.profile.max_turns - (self.turns - self.outages)

    @property
    def visible(self) -> Visible:
        """The ticket as a model or a judge may see it."""
        self._visible = self._visible or Visible(self.ticket, self.started)
        return self._visible

    @property
    def pictures(self) -> list[str]:
        """The names of the pictures that the model is shown."""
        return [] if self.pictures_refused else list(self.visible.pictures)

    @property
    def grounds(self) -> Grounds:
        ticket = self.visible.ticket
        return Grounds(
            self.evidence,
            ticket.customer_text,
            ticket.body,
            staff_notes=ticket.notes,
            skill_texts=[file.text for file in self.skill_files.values()],
            customer_address=ticket.sender_address,
            hint=ticket.hint,
            attached_texts=self.visible.texts,
            pictures=self.pictures,
        )

    def apply(self, at: float, event: Event) -> None:
        match event:
            case events.Started():
                self.started, self._visible = event, None
            case events.Resumed():
                self.resumes += 1
            case events.Asked() | events.Replied() | events.ModelFailed():
                self._converse(at, event)
            case events.Attempted(call=call, sent=sent):
                if event.preloaded:
                    self.pending.appendleft(call)
                self._waiting_since = at
                self.budget = replace(self.budget, used=self.budget.used + 1)
                self.open_attempt = Attempt(
                    number=self.budget.used,
                    tool=call.name,
                    arguments=call.arguments,
                    sent=sent,
                    started_at=to_iso(at),
                )
                self.attempts.append(self.open_attempt)
            case events.Settled():
                self._settle(at, event)
            case events.Refused():
                self.refused.append(event)
                refusal = events.Answered(call=event.call, is_error=True, text=f"Not sent: {event.code}.")
                self.unsent.append((self.pending.popleft(), refusal))
            case events.SkillLoaded():
                self.skill_files[f"{event.skill.name}/{event.path}"] = event
            case events.Noted(topic=topic, text=text):
                doubts = {"hypothesis": self.hypotheses, "open_question": self.open_questions}
                if text not in (kept := doubts.get(topic, self.notes)):
                    kept.append(text)
            case events.AttachmentRead(name=name, offset=offset, text=text, more=more):
                data = {"name": name, "text": text, "continues_at": offset + len(text) if more else None}
                self._keep(REREAD_TOOL, {"id": name, "offset": offset}, to_iso(at), data)
            case events.Judged(usage=usage):
                self.usage += usage
            case events.Answered():
                self.has_read_staff_text |= event.original == STAFF_TEXT
                self.rejected_drafts += event.call.name == Draft.tool
                self.unsent.append((self.pending.popleft(), event))

    def _converse(self, at: float, event: events.Asked | events.Replied | events.ModelFailed) -> None:
        self.last_model_event = event
        self.answers += not isinstance(event, events.Asked)
        match event:
            case events.Asked():
                self.turns += 1
                self.is_last_turn |= event.is_last
                self._waiting_since = at
                if event.fresh:
                    self.compactions += event.fresh in ("near_limit", "overflow")
                    self.conversation = Conversation(event.tools)
                if event.message:
                    self.conversation.messages.append(event.message)
                self.conversation.tokens = event.estimated_tokens
            case events.Replied(turn=turn):
                self.usage += turn.usage
                self.slowest_reply = max(self.slowest_reply, at - self._waiting_since)
                self.outages_in_a_row = 0
                if turn.calls and not turn.cut_short:
                    self.fruitless_turns = 0
                    self.unsent.clear()
                    self.pending.extend(turn.calls)
                else:
                    self.fruitless_turns += 1
                # A reply that was cut short is left out, since its calls could never have their results.
                if (turn.calls or turn.text) and not turn.cut_short:
                    self.conversation.messages.append(turn)
            case events.ModelFailed(fault=fault) if fault.kind == "passing":
                self.outages += 1
                self.outages_in_a_row += 1
            case events.ModelFailed(fault=fault):
                self.fruitless_turns += 1
                if fault.kind == "overflow":
                    self.overflowed_at = self.conversation.tokens
                self.pictures_refused |= fault.pictures_refused

    def _settle(self, at: float, event: events.Settled) -> None:
        attempt = self.attempts[-1]
        if event.outcome != UNKNOWN:  # otherwise the time went on noticing a crash
            self.slowest_attempt = max(self.slowest_attempt, at - self._waiting_since)
        ending: Json = {"outcome": event.outcome, "ended_at": to_iso(at), "message": event.message}
        if event.outcome == OK:
            observed_at = event.observed_at or to_iso(at)
            ending["evidence"] = self._keep(attempt.tool, attempt.arguments, observed_at, event.data or {})
        else:
            ending |= {"data": event.data, "not_configured": event.not_configured}
        self.attempts[-1], self.open_attempt = attempt.model_copy(update=ending), None
        self.unsent.append((self.pending.popleft(), self.attempts[-1]))

    def _keep(self, tool: str, arguments: Json, observed_at: str, data: Json) -> str:
        id = f"E{len(self.evidence) + 1}"
        self.evidence[id] = Evidence(
            id=id, tool=tool, arguments=arguments, observed_at=observed_at, data=data
        )
        return id
