"""What both sides know of a skill: its versions, its files' addresses, its upload and its requirements."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, Field

from inbounds_common.contract.tools import Label
from inbounds_common.errors import InboundsError
from inbounds_common.text import decode

MAIN_FILE = "SKILL.md"
MAX_FILES = 512
MAX_BYTES = 16 * 1024 * 1024
MAX_UPLOAD = MAX_BYTES * 3 // 2  # a zip that could not be compressed, in base64
VERSION_META = "inbounds/version"  # the `_meta` key of a skill's entry: {"number", "private"}
REFUSED = 4030  # the JSON-RPC error code for a credential that may not read skills now

Choice = int | Literal["latest"] | None  # None is the default version

_NAME = "[a-z0-9]+(?:-[a-z0-9]+)*"
_CHOICE = "[0-9]{1,9}|latest"
_NAME_AND_VERSION = re.compile(f"({_NAME})(?:@v?({_CHOICE}))?")
# No skill's name has a dot, so the two forms cannot be confused.
_URI = re.compile(rf"skill://(?:(shared|private)\.({_CHOICE})/)?({_NAME})(?:/(.+))?")


class SkillError(InboundsError):
    """A skill that cannot be added, found or trusted."""


class SkillRef(BaseModel):
    """One immutable version of a skill."""

    model_config = ConfigDict(frozen=True)

    name: str
    version: int
    digest: str
    """Covers every path and its content."""
    description: str
    private: bool
    """Whether it belongs to one workspace, or is shared."""
    files: dict[str, str]
    """The digest of each file, by its path within the skill."""

    @property
    def has_scripts(self) -> bool:
        return has_scripts(self.files)


@dataclass(frozen=True)
class Address:
    """The URI of a skill's file. `skill://NAME/PATH` follows the default, and `skill://shared.3/NAME/PATH`
    never changes. An address names no workspace: `private` means the workspace of whoever asks."""

    name: str
    version: Choice = None
    private: bool = False  # counts only beside a version
    path: str = MAIN_FILE  # empty for the skill's folder

    @classmethod
    def parse(cls, uri: str) -> Self | None:
        if not (match := _URI.fullmatch(uri)):
            return None
        shelf, version, name, path = match.groups("")
        return cls(name, _choice(version), shelf == "private", unquote(path))

    @property
    def uri(self) -> str:
        shelf = "" if self.version is None else f"{'private' if self.private else 'shared'}.{self.version}/"
        # Hosts also build URIs from the links in SKILL.md, so only what must be escaped is.
        path = quote(self.path, safe="/!$&'()*+,;=:@")
        return f"skill://{shelf}{self.name}/{path}".removesuffix("/")

    def at(self, path: str) -> Self:
        return replace(self, path=path)


class Upload(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    zip: bytes
    workspace: Label | None = None
    keep_default: bool = False


class Rollout(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Label
    version: Annotated[int, Field(ge=0, lt=10**9)] | Literal["latest"]
    workspace: Label | None = None


def split_version(text: str) -> tuple[str, Choice] | None:
    """Split `name`, `name@3` or `name@latest` into name and version, or return None for anything else."""
    match = _NAME_AND_VERSION.fullmatch(text.strip().lower())
    return (match[1], _choice(match[2])) if match else None


def has_scripts(paths: Iterable[str]) -> bool:
    return any(path.startswith("scripts/") for path in paths)


def as_text(content: bytes) -> str | None:
    """Return a file's text, or None if it is not UTF-8 text."""
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def file_digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def skill_digest(file_digests: Mapping[str, str]) -> str:
    return file_digest(json.dumps(sorted(file_digests.items())).encode())


def digest_of_files(files: Mapping[str, bytes]) -> str:
    return skill_digest({path: file_digest(content) for path, content in files.items()})


def _choice(version: str | None) -> Choice:
    return None if not version else "latest" if version == "latest" else int(version)


def requirements_of(files: dict[str, bytes]) -> list[str]:
    """Read a skill's requirements. Options, paths and URLs are refused, as they can reach elsewhere."""
    try:
        text = decode(files.get("requirements.txt", b""))
    except UnicodeDecodeError:
        raise InboundsError("requirements.txt is not UTF-8. Save it as UTF-8.") from None
    lines = (" ".join(line.partition("#")[0].split()) for line in text.replace("\\\n", " ").splitlines())
    requirements = [line for line in lines if line]
    for line in requirements:
        if not _names_a_package(re.sub(r" --hash[= ]\w+:[0-9a-f]+", "", line)):
            raise InboundsError(
                f"requirements.txt: `{line[:100]}` is not a package and its versions, such as `pygal>=3,<4`. "
                "Options, paths and URLs are not allowed."
            )
    return requirements


def _names_a_package(line: str) -> bool:
    from packaging.requirements import Requirement  # slow to import

    try:
        wanted = Requirement(line)
    except (ValueError, RecursionError):
        return False
    return wanted.url is None and not wanted.name.lower().endswith((".whl", ".zip", ".gz"))
