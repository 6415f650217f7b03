"""Export a skill as the zip that OpenAI's and Anthropic's Skills APIs take."""

import io
import re
import stat
import zipfile
from collections.abc import Collection

from inbounds_common.contract.skills import MAIN_FILE
from inbounds_common.contract.tools import Json

OPENAI_MAX_FILES = 500


def to_zip(name: str, files: dict[str, bytes]) -> bytes:
    """Zip the files under one top folder. It holds no times, so a version always gives the same zip."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            member = zipfile.ZipInfo(f"{name}/{path}")
            member.external_attr = (stat.S_IFREG | (0o755 if content.startswith(b"#!") else 0o644)) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def upload_problems(frontmatter: Json, paths: Collection[str]) -> list[str]:
    """List what those APIs would refuse although the skill format allows it."""
    problems = []
    if reserved := re.search("anthropic|claude", frontmatter["name"]):
        problems.append(f"Anthropic's API refuses a name with {reserved[0]!r} in it.")
    if re.search("</?[A-Za-z][^<>]*>", frontmatter["description"]):
        problems.append("Anthropic's API refuses a description with an XML tag in it.")
    if len(paths) > OPENAI_MAX_FILES:
        problems.append(f"OpenAI's API refuses a skill of over {OPENAI_MAX_FILES} files.")
    if any(path.lower().endswith(f"/{MAIN_FILE.lower()}") for path in paths):
        problems.append(f"OpenAI's API refuses a skill with a second {MAIN_FILE}.")
    return problems
