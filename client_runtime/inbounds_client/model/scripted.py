"""A model that follows a script, for tests: ours and yours."""

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from pathlib import Path
from typing import Any, Self

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from inbounds_client.model.protocol import Context
from inbounds_client.state.messages import Call, Fault, Turn
from inbounds_common.errors import InboundsError, explain
from inbounds_common.text import decode

Reply = Call | Sequence[Call] | Turn | Fault
Step = Reply | Callable[[Context], Reply | Awaitable[Reply]]


def call(tool: str, /, **arguments: Any) -> Call:
    return Call(name=tool, arguments=arguments)


class _WrittenTurn(BaseModel):
    model_config = ConfigDict(extra="forbid")

    calls: list[Call] = []
    wait: float = Field(default=0, ge=0)

    async def __call__(self, context: Context) -> Reply:
        await anyio.sleep(self.wait)
        return self.calls


class _Script(BaseModel):
    model_config = ConfigDict(extra="forbid")

    turns: list[_WrittenTurn] = Field(min_length=1)
    repeat: bool = False


class ScriptedModel:
    """A model that gives one scripted step a turn. It reads its place from the task, so it survives a
    resume and serves many tasks. With `repeat`, the last step is given for ever."""

    def __init__(self, steps: Sequence[Step], *, repeat: bool = False, name: str = "scripted") -> None:
        self.name = name
        self._steps = steps
        self._repeat = repeat

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read `{"turns": [{"calls": [{"name": "…", "arguments": {}}], "wait": 0}], "repeat": false}`."""
        try:
            script = _Script.model_validate_json(decode(path.read_bytes(), errors="replace"))
        except ValidationError as error:
            raise InboundsError(f"{path} is not a script: {explain(error)}") from None
        except OSError as error:
            raise InboundsError(f"Cannot read the script {path}: {error.strerror}") from None
        return cls(script.turns, repeat=script.repeat, name=f"scripted:{path}")

    async def propose(self, context: Context) -> Turn | Fault:
        place = context.state.answers
        if place >= len(self._steps) and not self._repeat:
            return Fault(kind="fatal", message="The script has no more turns.")
        step = self._steps[min(place, len(self._steps) - 1)]
        given = step(context) if callable(step) else step
        reply = await given if isawaitable(given) else given
        if isinstance(reply, Turn | Fault):
            return reply
        calls = [reply] if isinstance(reply, Call) else reply
        return Turn(calls=[c.model_copy(update={"id": f"call_{place}_{n}"}) for n, c in enumerate(calls)])
