"""Make the model that a name stands for."""

from pathlib import Path

from inbounds_client.model.openai import OpenAiCompatible
from inbounds_client.model.playbook.plan import Playbook
from inbounds_client.model.protocol import Model, RemoteModel
from inbounds_client.model.scripted import ScriptedModel
from inbounds_client.settings import RuntimeSettings
from inbounds_client.state.messages import Fault
from inbounds_common.errors import InboundsError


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
