"""The building blocks of inbounds.toml, and the sections that both sides read."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from inbounds_common.errors import InboundsError, explain
from inbounds_common.text import decode

MAX_TOML_BYTES = 10_000_000


class Section(BaseModel):
    """A table of the config. An attribute's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


S = TypeVar("S", bound=Section)


def read_toml(path: Path, model: type[S]) -> S:
    """Read a file that a person wrote. The paths in it are relative to the file."""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise InboundsError(f"{path} is over {MAX_TOML_BYTES // 1_000_000} MB.")
        tables = tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise InboundsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InboundsError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InboundsError(
            f'{path} is not valid TOML: {error}. Write key = "text", in straight quotes.'
        ) from None
    return read_tables(tables, model, path.absolute().parent, str(path))


def read_tables(tables: dict[str, object], model: type[S], folder: Path, origin: str) -> S:
    """Check settings against their model. Paths are relative to `folder`, and errors name `origin`."""
    keys = [name for name, field in model.model_fields.items() if not field.exclude]
    if unknown := [key for key in tables if key not in keys]:
        raise InboundsError(f"{origin}: {unknown[0][:80]}: unknown key. The keys are: {', '.join(keys)}.")
    try:
        return model.model_validate(tables, context={"folder": folder})
    except ValidationError as error:
        raise InboundsError(f"{origin}: {explain(error)}") from None


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]


def secret(name: str) -> str | None:
    """The environment variable `name`, or else the text of the file that `name_FILE` points to."""
    if value := os.environ.get(name, "").strip():
        return value
    if not (path := os.environ.get(f"{name}_FILE")):
        return None
    try:
        return decode(Path(path).read_bytes(), errors="replace").strip() or None
    except OSError as error:
        raise InboundsError(f"{name}_FILE names {path}, which cannot be read: {error.strerror}.") from None


def reveal(text: str) -> str:
    """Fill each `${NAME}` from the environment. Called at the point of use, so settings hold no secrets."""

    def value(match: re.Match[str]) -> str:
        if found := secret(match[1]):
            return found
        raise InboundsError(f"The config needs the environment variable {match[1]}, which is not set.")

    return re.sub(r"\$\{(\w+)\}", value, text)


class TaskLimits(Section):
    attempts: int = Field(default=6, ge=1)
    """Tool calls for one ticket. Failed and malformed calls count."""
    seconds: float = Field(default=45, gt=0, allow_inf_nan=False)
    """Time for one ticket, model waits included."""


class Limits(TaskLimits):
    tokens_per_day: int | None = Field(default=None, ge=1)
    """The tokens that all tasks and their judges may use in 24 hours. Past it, tasks wait. Default: no limit."""
    workspace_tokens_per_day: int | None = Field(default=None, ge=1)
    """The same, for one workspace."""


class Storage(Section):
    url: str | None = None
    """A `postgresql://` URL, which may hold `${NAME}`. Without it, SQLite files in `path`."""
    runtime_url: str | None = None
    """A separate PostgreSQL database for the runtime's tasks. Defaults to `url`."""
    path: ConfigPath = Field(default=Path(".inbounds"), validate_default=True)
    """The data folder."""
    connections: int = Field(default=8, ge=1)
    """The most PostgreSQL connections that a process keeps to each store."""


class Retention(Section):
    days: float | None = Field(default=None, gt=0, le=36_500)
    """A running server, desk or worker purges what is older than this, once a day. Without it, nothing is deleted."""


class SharedSettings(Section):
    folder: ConfigPath = Field(default=Path(), validate_default=True, exclude=True)
    """What relative paths are relative to: the folder of the config file."""
    limits: Limits = Limits()
    retention: Retention = Retention()
    storage: Storage = Field(default={}, validate_default=True)


def is_loopback(host: str | None) -> bool:
    """Whether `host` is this machine. It may have a port, as in a Host header."""
    return re.fullmatch(r"::1|(localhost|\[::1\]|127(\.\d+){3})(:\d+)?", host or "") is not None


def is_in_the_clear(url: str) -> bool:
    """Whether a request to this address would cross a network unencrypted."""
    parts = urlsplit(url)
    return parts.scheme == "http" and not is_loopback(parts.hostname)


def origin_of(url: str) -> str:
    """Return a URL's origin as a browser writes it: in lower case, without the default port."""
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc.removesuffix(':443' if parts.scheme == 'https' else ':80')}"
