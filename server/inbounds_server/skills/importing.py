"""Turn published skills into bundles that every host accepts, with a warning for each change.

Fixing comes before hashing, so a folder, its zip and its Windows checkout are one version.
"""

import json
import re
import textwrap
import unicodedata
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from inbounds_common.contract.skills import (
    MAIN_FILE,
    MAX_BYTES,
    Address,
    SkillError,
    as_text,
    digest_of_files,
)
from inbounds_common.contract.tools import Json
from inbounds_common.text import normalize, one_line
from inbounds_server.skills.files import Found, find_skills

MAX_HEADER = 32_000  # characters
MAX_DEPTH = 16
MAX_NAME = 64
_LENGTHS = {"description": 1024, "compatibility": 500}
_KEYS = ("name", "description", "license", "compatibility", "allowed-tools", "metadata")
_OPENING = re.compile(r"^---+[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(---+|\.\.\.)[ \t]*(\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"""^["']?(\w[\w .-]{0,80}?)["']?[ \t]*(?::(?!//)|：)""", re.MULTILINE)
_CUT_BY_HASH = re.compile(r"""\s*(?![\s"'|>#])(?:(?!\s#).)*(?<=\S) #[^\s#]""", re.DOTALL)
# Files whose line ends mean nothing. Others, such as a sample CSV or a .bat, keep their exact bytes.
_TEXT = re.compile(r"(?i)\.(md|txt|py|sh|m?js|ts|json|ya?ml|toml|html|sql)$")


@dataclass(frozen=True)
class Bundle:
    origin: str
    frontmatter: Json
    files: dict[str, bytes]
    warnings: list[str]

    @property
    def name(self) -> str:
        return str(self.frontmatter["name"])

    @cached_property
    def digest(self) -> str:
        return digest_of_files(self.files)


@dataclass(frozen=True)
class Broken:
    origin: str
    cause: str


def import_skills(*sources: Path) -> Iterator[Bundle | Broken]:
    """Import every skill in these folders and zips. A broken one does not stop the others."""
    taken: dict[str, tuple[str, str]] = {}  # the origin and digest of each name
    for found in chain.from_iterable(map(find_skills, sources)):
        try:
            if found.cause:
                raise SkillError(found.cause)
            bundle = _bundle(found, taken)
            origin, digest = taken.setdefault(bundle.name, (bundle.origin, bundle.digest))
            if digest != bundle.digest:
                raise SkillError(f"{origin} is also named {bundle.name}. Rename one of the two.")
            if origin != bundle.origin:
                bundle.warnings.append(f"It is a copy of {origin}.")
            yield bundle
        except SkillError as error:
            yield Broken(found.origin, str(error))


def _bundle(found: Found, taken: dict[str, tuple[str, str]]) -> Bundle:
    warnings = list(found.warnings)
    files = {path: _plain_text(path, content) for path, content in sorted(found.files.items())}
    if changed := [path for path in files if files[path] != found.files[path]]:
        others = f" and {len(changed) - 1} more" if changed[1:] else ""
        warnings.append(f"A BOM or CRLF line ends were removed from {changed[0]}{others}.")
    if nested := [path for path in files if path.endswith(f"/{MAIN_FILE}")]:
        warnings.append(f"{nested[0]} is kept as a plain file. If it is a skill, add its folder too.")
    if (text := as_text(files[MAIN_FILE].removeprefix(BOM_UTF8))) is None:
        raise SkillError(f"{MAIN_FILE} is not UTF-8 text, or holds a NUL. Save it as UTF-8.")

    before = len(warnings)
    header, body = split_header(text, warnings)
    fields = _parse_header(header, warnings)
    fixed = _fix_fields(fields, _name(fields.get("name", ""), found, taken, warnings), warnings)
    files[MAIN_FILE] = text.lstrip().encode()  # empty lines above the header call for no rewrite
    if _as_hosts_read(fixed["name"], files[MAIN_FILE]) != fixed:
        if len(warnings) == before:
            warnings.append("The header was rewritten as strict YAML, in which 1.10 or true needs quotes.")
        files[MAIN_FILE] = (_render(fixed) + body).encode()
    if sum(map(len, files.values())) > MAX_BYTES:
        raise SkillError(f"With its header fixed, it is over {MAX_BYTES // 2**20} MiB.")
    return Bundle(found.origin, fixed, files, warnings)


def _name(given: str, found: Found, taken: dict[str, tuple[str, str]], warnings: list[str]) -> str:
    """Choose a skill's name: the header's, unless that is unusable or belongs to a neighbouring skill."""
    own, folder = legal_name(given), legal_name(found.folder or "")
    if own and folder not in ("", own) and (own in taken or own in found.namesakes):
        warnings.append(f"Another skill here is named {own}, so this one is named {folder}, like its folder.")
        return folder
    # What is left of `PDF 工具` says less than its folder's name does.
    is_latin = all(legal_name(letter) for letter in given[:200] if letter.isalpha())
    name = own if own and is_latin else folder or own
    if not name:
        raise SkillError("It needs a name of lowercase letters, digits and hyphens in its header.")
    if name != given:
        fault = f"{given[:100]!r} is not a legal name" if given else "It has no name"
        warnings.append(f"{fault}, so it is named {name}.")
    elif found.folder not in (None, name):
        warnings.append(f"Its folder is {found.folder}, but it is named {name}, as its header says.")
    return name


def _plain_text(path: str, content: bytes) -> bytes:
    if not _TEXT.search(path) or (text := as_text(content)) is None:
        return content
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    return (text.replace("\r", "\n") if path == MAIN_FILE else text).encode()


def _as_hosts_read(name: str, content: bytes) -> Json | None:
    from mcp.extensions.skills.catalog import SkillCatalog  # slow, and `skill list` does not need it

    try:
        return SkillCatalog({f"{name}/{MAIN_FILE}": content}).skills[Address(name).uri].frontmatter
    except ValueError:
        return None


def _render(fields: Json) -> str:
    """Write the header with the SDK, which checks that it reads back."""
    from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition

    name, rest = fields["name"], {k: v for k, v in fields.items() if k not in ("name", "description")}
    try:
        skill = SkillDefinition(
            name=name, description=fields["description"], instructions="", frontmatter=rest
        )
    except ValueError as error:
        raise SkillError(f"Its header cannot be fixed: {error}") from None
    return str(SkillCatalog(skill).files[f"{name}/{MAIN_FILE}"]).rstrip("\n") + "\n"


def split_header(text: str, warnings: list[str]) -> tuple[str, str]:
    """Return the header without its fences, and the body."""
    opening = _OPENING.search(text)
    closing = opening and _CLOSING.search(text, opening.end())
    # A header inside a code block, further down, is an example.
    if not opening or not closing or "\n```" in text[: opening.start()].lstrip():
        raise SkillError(f"{MAIN_FILE} must start with a name and a description between two `---` lines.")
    header, above = text[opening.end() : closing.start()], text[: opening.start()]
    if len(header) > MAX_HEADER:
        raise SkillError(f"The header of {MAIN_FILE} is over {MAX_HEADER:,} characters.")
    if above:
        warnings.append("The header was moved to the top of the file.")
    return header, (above if above.strip() else "") + text[closing.end() :]


def _parse_header(header: str, warnings: list[str]) -> Json:
    """Parse a header as text, so 1.10 is not 1.1. Bad YAML is read key by key, to save the good lines."""
    header = textwrap.dedent(re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), header))
    keys = list(_KEY.finditer(header))
    ends = [*(key.start() for key in keys[1:]), len(header)]
    sources = {key[1]: header[key.end() : end] for key, end in zip(keys, ends, strict=False)}
    values = _yaml(header) or {key: _value(source) for key, source in sources.items()}
    if repeated := [key for key, count in Counter(key[1] for key in keys).items() if count > 1]:
        warnings.append(f"Of a repeated key, the last was kept: {', '.join(repeated)}.")
    fields: Json = {}
    for written, value in values.items():
        key, source = re.sub("[ _]", "-", written.lower()), sources.get(written, "")
        if key not in _KEYS or key in values:
            key = written
        if key != written:
            warnings.append(f"The key {written} was respelled {key}.")
        # YAML reads `[Draft]` as a list, and drops the end of `Refunds order #42` as a comment.
        is_misread = key in ("name", "description") and not isinstance(value, str)
        if value is None or is_misread or (key == "description" and _CUT_BY_HASH.match(source)):
            warnings.append(f"The value of {key} needs quotes in YAML. It was read as plain text.")
            value = re.sub(r"""^[|>][-+]? |^(["'])(.*)\1$""", r"\2", one_line(re.sub(r"\n#.*", "", source)))
        fields[key] = value
    return fields


def _fix_fields(fields: Json, name: str, warnings: list[str]) -> Json:
    """Make the fields fit the format. Extra ones go into `metadata`, so that nothing is lost."""
    if not one_line(fields.get("description", "")):
        raise SkillError(f"The header of {MAIN_FILE} has no description.")
    given = fields.get("metadata") or {}
    extra = {key: value for key, value in fields.items() if key not in _KEYS}
    if extra:
        warnings.append(f"Unknown keys were moved into metadata: {', '.join(extra)}.")
    if not isinstance(given, dict):
        warnings.append("metadata was not a mapping, and was made one.")
        given = {"value": given}
    if not all(isinstance(value, str) for value in given.values()):
        warnings.append("Lists and mappings in metadata were written as JSON text.")
    extra = {key if given.get(key, value) == value else f"top-{key}": value for key, value in extra.items()}
    metadata = {_clean(key): _text(value) for key, value in (extra | given).items()}

    fixed: Json = {"name": name}
    for key in ("description", "license", "compatibility", "allowed-tools"):
        value = fields.get(key, "")
        if not isinstance(value, str):
            warnings.append(f"{key} was a list or a mapping, and was made one line of text.")
        if isinstance(value, list):
            value = (" " if key == "allowed-tools" else ", ").join(map(_text, value))
        text = one_line(_text(value))
        if isinstance(value, str) and text != value:
            warnings.append(f"{key} was folded or had stray spacing, and was made one line.")
        if len(text) > (limit := _LENGTHS.get(key, MAX_HEADER)):
            warnings.append(
                f"{key} was cut from {len(text):,} to {limit:,} characters. metadata has it whole."
            )
            metadata[f"full-{key}"], text = text, text[: limit - 1].rstrip() + "…"
        if text:
            fixed[key] = text
    return fixed | ({"metadata": metadata} if metadata else {})


def legal_name(text: str) -> str:
    """Turn a text into a valid skill name, or "" if nothing of it can be kept."""
    letters = "".join(c for c in normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub("[^a-z0-9]+", "-", letters.lower()).strip("-")[:MAX_NAME].rstrip("-")


def _clean(text: str) -> str:
    """Remove what YAML readers disagree about or UTF-8 cannot hold, and join escaped surrogate pairs."""
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", " ", text)


def _text(value: object) -> str:
    return _clean(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _value(source: str) -> Any:
    """Parse what follows a key, or return None if it is not YAML."""
    mapping = _yaml(f"value: {source}")
    return mapping["value"] if len(mapping) == 1 else None


def _yaml(document: str) -> Json:
    """Parse a plain mapping, or return an empty one. Aliases are refused, as they can make it huge."""
    try:
        depth = 0
        for event in yaml.parse(document, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                return {}
        mapping = yaml.load(document, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError):
        return {}
    return mapping if isinstance(mapping, dict) else {}
