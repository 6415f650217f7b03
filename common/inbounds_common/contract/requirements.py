"""The lines that a skill's requirements.txt may hold. `skill check` and approval share them."""

import re

from packaging.requirements import Requirement

from inbounds_common.errors import InboundsError
from inbounds_common.text import decode


def requirements_of(files: dict[str, bytes]) -> list[str]:
    """Options, paths and URLs are refused: they could pick another index, or read this machine's files."""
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
    try:
        wanted = Requirement(line)
    except (ValueError, RecursionError):
        return False
    return wanted.url is None and not wanted.name.lower().endswith((".whl", ".zip", ".gz"))
