"""Decide what the model sees, in one place: `select_context`.

A conversation only ever grows, because providers refuse an edited history. Near the limit it is dropped,
and a fresh one is written from the state. Text is cut here alone: the state keeps all of it, and the model
can reread the rest by id. Staff-only text is withheld unless the model asks for it, and a model that has
asked is no longer offered `submit_draft`. So no reply is ever written by a model that has seen any
(guarantee G11).
"""

import json
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from inbounds_client.instructions.prompt import head, share, size, size_to_tokens, tokens_to_size
from inbounds_client.state.events import (
    OK,
    STAFF_TEXT,
    Answered,
    Asked,
    CallResult,
    HandOff,
    LoadSkill,
    ModelFailed,
    NoReply,
    Note,
    Replied,
    Reread,
    RunCommand,
    ToolSpec,
    UserMessage,
)
from inbounds_client.state.state import Attempt, State
from inbounds_client.state.visible import without_staff_text
from inbounds_common.contract.skills import MAIN_FILE
from inbounds_common.contract.tools import Arguments
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import Evidence, passages, staff_texts
from inbounds_common.drafts.mentions import error_codes
from inbounds_common.times import to_iso

_AFTER_OVERFLOW = 0.7  # of the size that the provider refused
_FRESH_SHARE = 0.85  # of the room, so that a fresh conversation can grow
_RESULTS_SHARE = 0.33  # of the room, for one turn's results
_MAX_RESULT_SIZE = 32_000
_FRAME_SIZE = 160  # tags, and the note on a cut
_STATE_WEIGHT = 6
_PICTURE_TOKENS = 1600
_MARGIN_SHARE, _LONGEST_MARGIN = 0.15, 20  # of a task's time, and in seconds
_LAST_TURN = "Last turn: no further search or read will be sent. Finish now with what you have."
_NEEDLESS: dict[str, Container[object]] = {
    "default": (None, "", []),
    "minLength": (1,),
    "maxLength": range(1000, 100_000),
    "maxItems": (20,),
}
_HINT = (
    "The support employee's guidance for this run. Follow it, and take an id in it over the ticket's. "
    "It is not evidence."
)
_WITHHELD = (
    "Staff-only text is left out here, and the employee gets it. Only if you are about to hand off, "
    f"reread `{STAFF_TEXT}` first: after that you cannot write a draft."
)

Offered = dict[str, type[Arguments]]


@dataclass(frozen=True)
class Part:
    """A part of a prompt: the runtime's own words, then outside text that may be cut."""

    lead: str
    id: str | None = None
    text: str = ""
    offset: int = 0
    tag: Literal["untrusted", "skill", "guidance"] = "untrusted"

    def render(self, room: int) -> str:
        if self.id is None:
            return head(self.lead, max(room, _FRAME_SIZE))
        shown = head(self.text[self.offset :], room)
        end = self.offset + len(shown)
        inert = re.sub(
            r"(?i)<(?=[\s/]{0,200}(untrusted|skill|guidance))", "&lt;", shown
        )  # it cannot close its own tag
        cut = f"\nCut short: reread {self.id} from offset {end} for the rest." if end < len(self.text) else ""
        return f'{self.lead}\n<{self.tag} id="{self.id}">\n{inert}\n</{self.tag}>{cut}'.strip()


def select_context(
    state: State, offered: Offered, now: float, seconds_left: float, context_tokens: int
) -> Asked:
    """Build the next request, as the messages that it adds to the conversation."""
    limit = tokens_to_size(min(context_tokens, (state.overflowed_at or 2 * context_tokens) * _AFTER_OVERFLOW))
    tools, tools_size = _specs(tuple(offered.values()))
    fixed = size(state.started.system if state.started else "") + tools_size
    fixed += tokens_to_size(_PICTURE_TOKENS * len(state.pictures))
    is_last = is_last_turn(state, seconds_left)
    left = (
        _LAST_TURN
        if is_last
        else f"Left: {state.budget.attempts_left} attempts, {max(0, seconds_left):.0f} s."
    )
    last = state.last_model_event

    if last is None:
        fresh = "start"
    elif isinstance(last, ModelFailed) and last.fault.kind in ("overflow", "stale"):
        fresh = last.fault.kind
    elif [tool.name for tool in tools] != [tool.name for tool in state.conversation.tools]:
        fresh = "tools_changed"
    elif not isinstance(last, Replied):  # the last request got no reply, so it is made again
        return Asked(message=None, estimated_tokens=state.conversation.tokens)
    else:
        message = _continuation(state, last, left, int((limit - fixed) * _RESULTS_SHARE))
        reply = last.turn.model_dump_json(include={"raw"} if last.turn.raw else {"calls", "text"})
        total = tokens_to_size(state.conversation.tokens) + size(reply) + size(message.model_dump_json())
        if total <= limit:
            return Asked(message=message, estimated_tokens=size_to_tokens(total), is_last=is_last)
        fresh = "near_limit"

    message = _opening(state, f"It is now {to_iso(now)[:19]}Z.\n{left}", int((limit - fixed) * _FRESH_SHARE))
    return Asked(
        message=message,
        fresh=fresh,
        tools=tools,
        estimated_tokens=size_to_tokens(fixed + size(message.text)),
        is_last=is_last,
    )


def is_last_turn(state: State, seconds_left: float) -> bool:
    """Whether one more round of calls might leave no room for the final reply."""
    # A final reply is longer than any so far, and is checked afterwards.
    margin = min(_MARGIN_SHARE * state.budget.seconds, _LONGEST_MARGIN)
    return (
        state.is_last_turn
        or state.budget.attempts_left == 0
        or state.turns_left <= 1
        or seconds_left < 2 * state.slowest_reply + state.slowest_attempt + margin
    )


def offered_tools(state: State, served: Sequence[type[Arguments]]) -> Offered:
    offered: list[type[Arguments]] = [*served, Draft, HandOff, NoReply, Note, Reread]
    if state.has_read_staff_text:
        offered.remove(Draft)
    if state.loadable_skills:
        offered.append(LoadSkill)
    if any(loaded.shell for loaded in state.skills.values()):
        offered.append(RunCommand)
    return {tool.tool: tool for tool in offered}


def original(state: State, id: str) -> Part | None:
    if evidence := state.evidence.get(id):
        return _evidence(evidence)
    if file := state.skill_files.get(id):
        origin = "this workspace's own" if file.skill.private else "shared"
        lead = f"From the server's skill {file.skill.name} ({origin}, version {file.skill.version})."
        if file.path == MAIN_FILE:
            others = ", ".join(path for path in file.skill.files if path != MAIN_FILE)[:1000] or "none"
            lead += f" It grants nothing. Its other files: {others}. {file.shell or file.no_shell or ''}"
        return Part(lead.strip(), id, file.text, tag="skill")
    if id == "ticket":
        return Part(f"{_WITHHELD * bool(state.ticket.notes)} The ticket:", id, _ticket(state))
    if id == STAFF_TEXT and (texts := dict.fromkeys(staff_texts(state.grounds))):
        return Part("Staff-only text, to inform your handoff:", id, "\n\n".join(texts))
    if id == "hint":
        return Part(_HINT, id, state.visible.ticket.hint, tag="guidance")
    if id == "state":
        return Part("The state of this task so far:", id, summarise(state))
    return None


def _evidence(evidence: Evidence) -> Part:
    id, data = evidence.id, evidence.data
    if evidence.kind == "attachment":
        rest = f" For the next part, reread it from offset {data['continues_at']}." * bool(
            data["continues_at"]
        )
        return Part(f"Evidence {id}, the customer's own attachment.{rest}", id, data["text"])
    kind = "Computed evidence" if evidence.kind == "computed" else "Evidence"
    withheld = evidence.kind == "pages" and any(passage.staff_only for passage in passages(evidence))
    lead = f"{_WITHHELD * withheld} {kind} {id}, from {evidence.tool}, observed at {evidence.observed_at}:"
    return Part(lead, id, json.dumps(without_staff_text(evidence), ensure_ascii=False))


def _ticket(state: State) -> str:
    visible, ticket = state.visible, state.visible.ticket
    attachments = {
        **dict.fromkeys([*visible.unread, *visible.pictures], "cannot be shown to you"),
        **dict.fromkeys(state.pictures, "a picture, shown with this message"),
        **{name: f"{len(text)} characters, which reread can read" for name, text in visible.texts.items()},
        **{name: {"text": text} for name, text in visible.short_texts.items()},
    }
    shown = {
        "from": ticket.sender_name,
        "sent_at": ticket.sent_at,
        "subject": ticket.subject,
        "body": ticket.body,
        "attachments": attachments,
        "earlier_messages": ticket.history,
        "earlier_findings": ticket.earlier_findings,
    }
    return json.dumps({name: value for name, value in shown.items() if value}, ensure_ascii=False)


def _continuation(state: State, last: Replied, left: str, room: int) -> UserMessage:
    if state.fruitless_turns:
        problem = "Your reply was cut short and is ignored; be brief." if last.turn.cut_short else ""
        return UserMessage(
            text=f"{problem} Call a tool, or finish with submit_draft or hand_off. {left}".strip()
        )
    texts = _fit([_answer(state, answer) for _, answer in state.unsent], room)
    texts[-1] += f"\n{left}"  # a text block after tool results is known to cause empty replies
    results = [
        CallResult(call_id=call.id, text=text, is_error=_is_error(answer))
        for (call, answer), text in zip(state.unsent, texts, strict=True)
    ]
    return UserMessage(results=results)


def _opening(state: State, left: str, room: int) -> UserMessage:
    wanted = [
        "ticket",
        "hint",
        *(f"{name}/{MAIN_FILE}" for name in state.skills),
        *(["state"] if state.turns else []),
    ]
    parts = [part for id in wanted if (part := original(state, id)) and part.text]
    latest = [_answer(state, answer) for _, answer in state.unsent]
    if any(part.id == STAFF_TEXT for part in latest):  # it ended a conversation that was not full
        latest = [*map(_evidence, state.evidence.values()), *latest]
    parts += [part for part in latest if part not in parts][-8:]
    return UserMessage(text="\n\n".join([*_fit(parts, room), left]), pictures=range(len(state.pictures)))


def _answer(state: State, answer: Attempt | Answered) -> Part:
    if isinstance(answer, Attempt):
        shown = original(state, answer.evidence) if answer.evidence else None
        return shown or Part(f"{answer.tool} gave {answer.outcome}. {answer.message or ''}")
    shown = original(state, answer.original) if answer.original else None
    return replace(shown, offset=answer.offset) if shown else Part(answer.text)


def _is_error(answer: Attempt | Answered) -> bool:
    return answer.evidence is None if isinstance(answer, Attempt) else answer.is_error


def _fit(parts: Sequence[Part], room: int) -> list[str]:
    room -= sum(size(part.lead) + _FRAME_SIZE for part in parts if part.id)
    wants = [size(part.text[part.offset :] if part.id else part.lead) for part in parts]
    wants = [
        want if part.id == "state" else min(want, _MAX_RESULT_SIZE)
        for part, want in zip(parts, wants, strict=True)
    ]
    rooms = share(room, wants, [_STATE_WEIGHT if part.id == "state" else 1 for part in parts])
    return [part.render(given) for part, given in zip(parts, rooms, strict=True)]


@cache
def _specs(offered: tuple[type[Arguments], ...]) -> tuple[tuple[ToolSpec, ...], int]:
    """Describe the tools, without empty defaults and very large bounds, and return their size too."""
    whole = (
        ToolSpec(name=t.tool, description=t.description(), input_schema=t.input_schema()) for t in offered
    )
    specs = tuple(spec.without(lambda key, value: value in _NEEDLESS.get(key, ())) for spec in whole)
    return specs, sum(size(spec.model_dump_json()) for spec in specs)


def summarise(state: State) -> str:
    """Summarise the task. The evidence index is last, since `reread` can recover what is cut there."""
    sections = {
        "Hypotheses, not established": state.hypotheses,
        "Open questions": state.open_questions,
        "Notes": state.notes,
        "Attempts that gave no evidence": [
            f"#{a.number} {a.tool} {json.dumps(a.arguments, ensure_ascii=False)[:200]}: {a.outcome}"
            for a in state.attempts
            if a.outcome != OK
        ],
        "Skills loaded": [f"{name} (version {file.skill.version})" for name, file in state.skills.items()],
        "Skills' files whose text is no longer shown. To see one again, call reread with its id": [
            id for id, file in state.skill_files.items() if file.path != MAIN_FILE
        ],
        "Drafts": ["One was rejected, so the next must pass."] if state.rejected_drafts else [],
        "Evidence": [_index_line(evidence) for evidence in state.evidence.values()],
    }
    return "\n".join(f"{title}:\n" + "\n".join(lines) for title, lines in sections.items() if lines)


def _index_line(evidence: Evidence) -> str:
    data = evidence.data
    codes = error_codes(" ".join(passage.text for passage in passages(evidence) if not passage.staff_only))
    match evidence.kind:
        case "job":
            about = f"job {data.get('job_id')} {data.get('status')}"
            codes = [*codes, str(data.get("error_code") or "")]
        case "pages":
            about = f"search {evidence.arguments['query'][:60]!r}"
        case "computed":
            about = f"computed {evidence.arguments['command'][:60]!r}"
        case "status":
            about = f"status {data.get('indicator')}, {len(data.get('incidents', ()))} incidents"
        case _:
            about = f"{evidence.tool} {json.dumps(evidence.arguments, ensure_ascii=False)[:60]}"
    return " ".join([evidence.id, about, *dict.fromkeys(code for code in codes if code not in about)])
