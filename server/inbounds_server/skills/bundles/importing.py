"""Turn published skills into bundles that every host accepts, with a warning for each change.

Fixing comes before hashing, so a folder, its zip and its Windows checkout are one version.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition

from inbounds_common.contract.skills import MAIN_FILE, MAX_BYTES, Address, SkillError, digest_of_files
from inbounds_common.contract.tools import Json
from inbounds_server.skills.bundles import frontmatter
from inbounds_server.skills.bundles.unpacking import Found, find_skills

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
            bundle = _fix(found, taken)
            origin, digest = taken.setdefault(bundle.name, (bundle.origin, bundle.digest))
            if digest != bundle.digest:
                raise SkillError(f"{origin} is also named {bundle.name}. Rename one of the two.")
            if origin != bundle.origin:
                bundle.warnings.append(f"It is a copy of {origin}.")
            yield bundle
        except SkillError as error:
            yield Broken(found.origin, str(error))


def _fix(found: Found, taken: dict[str, tuple[str, str]]) -> Bundle:
    warnings = list(found.warnings)
    files = {path: _plain_text(path, content) for path, content in sorted(found.files.items())}
    if changed := [path for path in files if files[path] != found.files[path]]:
        others = f" and {len(changed) - 1} more" if changed[1:] else ""
        warnings.append(f"A BOM or CRLF line ends were removed from {changed[0]}{others}.")
    if nested := [path for path in files if path.endswith(f"/{MAIN_FILE}")]:
        warnings.append(f"{nested[0]} is kept as a plain file. If it is a skill, add its folder too.")
    if (text := _decoded(files[MAIN_FILE])) is None:
        raise SkillError(f"{MAIN_FILE} is not UTF-8 text, or holds a NUL. Save it as UTF-8.")

    before = len(warnings)
    header, body = frontmatter.split(text, warnings)
    fields = frontmatter.parse(header, warnings)
    fixed = frontmatter.fix(fields, _name(fields.get("name", ""), found, taken, warnings), warnings)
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
    own, folder = frontmatter.legal_name(given), frontmatter.legal_name(found.folder or "")
    if own and folder not in ("", own) and (own in taken or own in found.namesakes):
        warnings.append(f"Another skill here is named {own}, so this one is named {folder}, like its folder.")
        return folder
    # What is left of `PDF 工具` says less than its folder's name does.
    is_latin = all(frontmatter.legal_name(letter) for letter in given[:200] if letter.isalpha())
    name = own if own and is_latin else folder or own
    if not name:
        raise SkillError("It needs a name of lowercase letters, digits and hyphens in its header.")
    if name != given:
        fault = f"{given[:100]!r} is not a legal name" if given else "It has no name"
        warnings.append(f"{fault}, so it is named {name}.")
    elif found.folder not in (None, name):
        warnings.append(f"Its folder is {found.folder}, but it is named {name}, as its header says.")
    return name


def _decoded(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def _plain_text(path: str, content: bytes) -> bytes:
    if not _TEXT.search(path) or (text := _decoded(content)) is None:
        return content
    text = text.replace("\r\n", "\n")
    return (text.replace("\r", "\n") if path == MAIN_FILE else text).encode()


def _as_hosts_read(name: str, content: bytes) -> Json | None:
    try:
        return SkillCatalog({f"{name}/{MAIN_FILE}": content}).skills[Address(name).uri].frontmatter
    except ValueError:
        return None


def _render(fields: Json) -> str:
    """Write the header with the SDK, which checks that it reads back."""
    name, rest = fields["name"], {k: v for k, v in fields.items() if k not in ("name", "description")}
    try:
        skill = SkillDefinition(
            name=name, description=fields["description"], instructions="", frontmatter=rest
        )
    except ValueError as error:
        raise SkillError(f"Its header cannot be fixed: {error}") from None
    return str(SkillCatalog(skill).files[f"{name}/{MAIN_FILE}"]).rstrip("\n") + "\n"
