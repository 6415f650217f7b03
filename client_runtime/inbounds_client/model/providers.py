"""Make the model that a name stands for, including the scripted one for tests."""

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from pathlib import Path
from typing import Any, Self

import anyio
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from inbounds_client.model.openai import OpenAiCompatible
from inbounds_client.model.playbook.plan import Playbook
from inbounds_client.model.protocol import Context, Model, RemoteModel
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.events import Call, Fault, Turn
from inbounds_common.errors import InboundsError, explain
from inbounds_common.text import decode

Reply = Call | Sequence[Call] | Turn | Fault
Step = Reply | Callable[[Context], Reply | Awaitable[Reply]]


def call(tool: str, /, **arguments: Any) -> Call:
    return Call(name=tool, arguments=arguments)


class _WrittenTurn(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    calls: list[Call] = []
    wait: float = Field(default=0, ge=0)

    async def __call__(self, context: Context) -> Reply:
        await anyio.sleep(self.wait)
        return self.calls


class _Script(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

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


class Models:
    """Makes each model once, so that tasks share its connections."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self._settings = settings
        self._made: dict[str, Model] = {}

    def get(self, name: str | None = None) -> Model:
        """Return the model with this name. Its own `name` gives the same model again, from any folder."""
        folder = Path.cwd() if name else self._settings.folder
        name = name or self._settings.model.name
        if name.startswith("scripted:"):
            name = f"scripted:{folder / name.removeprefix('scripted:')}"
        if name not in self._made:
            made = self._make(name)
            self._made[name] = self._made.setdefault(made.name, made)  # `claude` stands for an id
        return self._made[name]

    async def health(self, name: str, *, in_doubt: bool = False) -> Fault | None:
        """Why no task should start on this model now: its provider is down (`passing`) or `blocked`.

        It answers at once while all is well. During trouble, or `in_doubt`, it may wait for a small request of its own.
        """
        model = self._made.get(name)
        return await model.health(in_doubt) if isinstance(model, RemoteModel) else None

    async def aclose(self) -> None:
        for model in self._made.values():
            if isinstance(model, RemoteModel):
                await model.aclose()

    def _make(self, name: str) -> Model:
        if name == "playbook":
            return Playbook(self._settings.drafts)
        if name.startswith("scripted:"):
            return ScriptedModel.from_file(Path(name.removeprefix("scripted:")))
        if name == "scripted":
            raise InboundsError("The scripted model needs its script: write scripted:FILE.")
        if name.startswith("python:"):
            raise InboundsError(
                "This task was run with a model object. Resume it from Python, with `model=`."
            )
        if name.startswith("openai:"):
            return OpenAiCompatible(name, self._settings.model)
        from inbounds_client.model.claude import Claude  # importing anthropic takes over a second

        return Claude(name, self._settings.model)
