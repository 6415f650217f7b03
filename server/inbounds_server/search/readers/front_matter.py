"""What a page says about itself above its text."""

import re
import tomllib
from typing import Any

import yaml

from inbounds_server.search.readers.document import Unreadable

_FRONT_MATTER = re.compile(
    r"\s*+(---|\+\+\+)[ \t]*\n(.{0,20000}?)^(?:\1|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE
)
_FIELD = re.compile(r"""^[ \t]*+["']?(\w++)["']? *+[:=](.*(?:\n[ \t]*+- .*)*)""", re.MULTILINE)
_PLAIN_YAML = re.compile(r"""(?:\w++: ++(?:\w[^\n#:]*+|"[^\n"'\\]*+")\n)++""")


def front_matter(text: str) -> tuple[dict[str, str], str]:
    """Its fields, with names in lower case, and the rest of the page."""
    found = _FRONT_MATTER.match(text)
    if found is None:
        return {}, text
    fields = _parse(found[2], is_yaml=found[1] == "---")
    if fields is not None and not (fields and isinstance(fields, dict)):  # two rules with text between them
        return {}, text
    return {key.lower(): _as_text(value) for key, value in (fields or {}).items()}, text[found.end() :]


def _parse(source: str, is_yaml: bool) -> Any:
    try:
        if not is_yaml:
            return tomllib.loads(source)
        if not _PLAIN_YAML.fullmatch(source):  # every sync reads every page's, and PyYAML is slow
            fields = yaml.load(source, yaml.BaseLoader)
            if not isinstance(fields, str):
                return fields
    except (yaml.YAMLError, tomllib.TOMLDecodeError):
        pass  # lenient site generators take `title: Error: disk full`, so people write it
    except RecursionError:
        raise Unreadable("its front matter is nested too deeply") from None
    return {key: value.strip("\"' ") for key, value in _FIELD.findall(source)}


def _as_text(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    return " ".join(str(item)[:2000] for item in items[:100] if not isinstance(item, list | dict))
