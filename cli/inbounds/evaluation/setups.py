"""A set-up is the config, with what a small file of its own changes in `[model]` and `[skills]`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from inbounds_client.model.protocol import Model
from inbounds_client.settings import RuntimeSettings
from inbounds_client.settings.task import ModelSettings, SkillSettings
from inbounds_common.settings import Section, read_toml

Table = TypeVar("Table", bound=Section)


class SetupFile(Section):
    profile: str | None = None
    model: ModelSettings = ModelSettings()
    skills: SkillSettings = SkillSettings()


@dataclass(frozen=True)
class EvalSetup:
    name: str
    settings: RuntimeSettings
    profile: str = "triage"
    model: Model | str | None = None  # instead of the one that the settings name


def read_setup(
    name: str, config: RuntimeSettings, path: Path | None, model: str | None, profile: str
) -> EvalSetup:
    """The file outranks the command's options, which outrank the config."""
    written = read_toml(path, SetupFile) if path else SetupFile()
    streamed = ModelSettings(stream=True)  # it times the first token, so only a stated `false` turns it off
    changes: dict[str, object] = {
        "model": _overlaid(streamed, config.model, written.model),
        "skills": _overlaid(config.skills, written.skills),
    }
    if path and "name" in written.model.model_fields_set:
        model, changes["folder"] = None, path.absolute().parent  # where its `scripted:FILE` is
    return EvalSetup(name, config.model_copy(update=changes), written.profile or profile, model)


def _overlaid(base: Table, *layers: Table) -> Table:
    return base.model_copy(
        update={key: getattr(layer, key) for layer in layers for key in layer.model_fields_set}
    )
