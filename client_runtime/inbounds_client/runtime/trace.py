"""A task's events as a timeline, with nothing left out."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from inbounds_client.runtime.task import replay
from inbounds_client.runtime.turn import context_of
from inbounds_client.state import events, ledger
from inbounds_client.state.events import Call, Event
from inbounds_client.state.state import State, TaskRow
from inbounds_common.contract.skills import SkillRef
from inbounds_common.contract.tools import Json
from inbounds_common.database import Transaction
from inbounds_common.text import count_of
from inbounds_common.times import to_iso

_FRESH = {
    "start": "",
    "near_limit": ", compacted because it neared the limit",
    "overflow": ", compacted after an overflow",
    "tools_changed": ", begun again because the tools changed",
    "stale": ", begun again because the provider refused its history",
}


@dataclass(frozen=True)
class Entry:
    at: str
    seconds: float  # since the task started
    kind: str
    headline: str
    texts: tuple[tuple[str, str], ...]  # (label, exact text) of what this event adds
    data: Json  # the event; for a model call, also the whole `request`

    def as_json(self, brief: bool) -> Json:
        heading = {"at": self.at, "seconds": self.seconds, "kind": self.kind, "headline": self.headline}
        return heading | ({} if brief else to_jsonable_python(self.data))


def trace(tx: Transaction, row: TaskRow) -> Iterator[Entry]:
    state = replay(row, ledger.ticket_of(tx, row), [])
    for at, event in ledger.events_of(tx, row):
        state.apply(at, event)
        data = event.model_dump(mode="json", exclude={"kind"})
        if isinstance(event, events.Asked):
            context = context_of(state)
            data["request"] = {"system": context.system, "tools": context.tools, "messages": context.messages}
        seconds = round(at - (row.started_at or at), 3)
        yield Entry(to_iso(at), seconds, event.kind, _headline(event, state), tuple(_texts(event)), data)


def _headline(event: Event, state: State) -> str:
    match event:
        case events.Started():
            offered = count_of(len(event.offered), "skill")
            return f"Started, with {offered} offered and {len(event.left_out)} left out"
        case events.Resumed():
            return "Resumed"
        case events.Asked():
            sent = f"{count_of(len(state.conversation.messages), 'message')}, about {event.estimated_tokens} tokens"
            return f"Model call {state.turns}: {sent}{_FRESH[event.fresh] if event.fresh else ''}"
        case events.Replied(turn=turn):
            used = turn.usage
            tokens = f"{used.input_tokens} in, {used.cache_read_tokens} cached, {used.output_tokens} out"
            if turn.cut_short:
                return f"The model was cut short by {turn.cut_short} (tokens: {tokens})"
            return f"The model proposed {count_of(len(turn.calls), 'call')} (tokens: {tokens})"
        case events.ModelFailed(fault=fault):
            return f"The model call failed ({fault.kind}): {fault.message}"
        case events.Attempted(call=call):
            verdict = "sent" if event.sent else "not sent"
            return f"Attempt {state.budget.used} of {state.budget.attempts}: {call.name}, {verdict}"
        case events.Settled():
            attempt = state.attempts[-1]
            return f"Attempt {attempt.number}: {event.outcome}. {attempt.evidence or event.message or ''}".strip()
        case events.Refused():
            return f"Refused {event.call.name}: {event.code}"
        case events.SkillLoaded():
            return f"Loaded {event.path} of {_named(event.skill)}, chosen by the {event.chosen_by}"
        case events.Noted():
            return f"Kept as {event.topic.replace('_', ' ')}: {event.text}"
        case events.AttachmentRead():
            return f"Read {event.name} from character {event.offset}"
        case events.Answered():
            return f"{'Refused' if event.is_error else 'Answered'} {event.call.name}. {event.text}".strip()
        case events.Judged(usage=used):
            return f"The judge read the draft (tokens: {used.input_tokens} in, {used.output_tokens} out)"
        case events.Finished(handoff=handoff) if handoff:
            return f"Handed off: {handoff.reason}. {handoff.detail}".strip()
        case events.Finished():
            return "The draft passed its checks"


def _texts(event: Event) -> Iterator[tuple[str, str]]:
    match event:
        case events.Started():
            yield "system prompt", event.system
            for which in ("offered", "left_out", "forced"):
                if skills := getattr(event, which):
                    yield f"skills {which.replace('_', ' ')}", "\n".join(map(_named, skills))
        case events.Asked():
            for tool in event.tools:
                yield f"tool {tool.name}", f"{tool.description}\n{json.dumps(tool.input_schema)}"
            if event.message:
                yield from ((f"result of {result.call_id}", result.text) for result in event.message.results)
                yield "message", event.message.text
        case events.Replied(turn=turn):
            if turn.text:
                yield "text", turn.text
            yield from ((f"proposal {call.id}", _written(call)) for call in turn.calls)
        case events.Settled(data=data) if data and data.get("network"):
            yield "network", "\n".join(json.dumps(decision) for decision in data["network"])


def _named(skill: SkillRef) -> str:
    return f"{skill.name}@{skill.version} ({skill.digest})"


def _written(call: Call) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
