"""The playbook's languages: the cues by which it reads a message, and the words that it writes."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from inbounds_common.drafts import mentions

Words = dict[str, str]

# Letters and words of Ukrainian, Belarusian, Serbian, Kazakh and Bulgarian that Russian does not have.
_NOT_RUSSIAN = re.compile(
    r"[іїєґўјљњћђџәғқңөұүһ]|ъ[^еёюя\W]|\b(що|чому|дякую|будь ласка|помилк\w*|моля|грешка)\b"
)


def language_of(text: str) -> str:
    """Return `en`, `ru`, `zh` or `other`. Any text in Latin letters counts as English."""
    script = mentions.script_of(text)
    return "other" if script == "ru" and _NOT_RUSSIAN.search(text[:5000].lower()) else script


def words_in(language: str) -> Words:
    wording: dict[str, Words] = _table("wording.toml")
    return wording.get(language, wording["en"])


def says(kind: str, text: str) -> bool:
    return _cue(kind).search(text.replace("’", "'")) is not None


def without(text: str, *kinds: str) -> str:
    text = text.replace("’", "'")
    for kind in kinds:
        text = _cue(kind).sub(" ", text)
    return text


def content(text: str) -> set[str]:
    """The stems of the words that say what a text is about."""
    return {stem.removesuffix("s") for stem in mentions.stems(without(text, "filler"))}


@cache
def _cue(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(_table("cues.toml")[kind]), re.IGNORECASE | re.MULTILINE)


@cache
def _table(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))
