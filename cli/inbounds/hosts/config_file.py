"""Change one entry of a host's JSON config. The rest stays as it was typed, comments included."""

import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from inbounds_common.errors import InboundsError

_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[}}\]])")
_BETWEEN = re.compile(r"[\s,:]*")


class ConfigFile:
    def __init__(self, path: Path, section: str) -> None:
        """Read the file at once, so that a broken one is refused before any key is made."""
        self.path = path.resolve()  # a link into a dotfiles folder stays a link
        self._section = section
        self._original = self.path.read_bytes() if self.path.exists() else None
        try:
            self._text = (self._original or b"").decode("utf-8-sig")
            if not _as_plain_json(self._text).strip():
                self._text += "\n{}\n" if self._text.strip() else "{}\n"
            self._plain = _as_plain_json(self._text)
            content = json.loads(self._plain)
        except UnicodeDecodeError:
            raise InboundsError(f"{path} is not UTF-8. Save it as UTF-8. Nothing was changed.") from None
        except (ValueError, RecursionError) as error:
            raise InboundsError(f"{path} is not valid JSON: {error}. Nothing was changed.") from None
        if not isinstance(content, dict) or not isinstance(content.get(section) or {}, dict):
            raise InboundsError(f'{path} should hold {{"{section}": {{...}}}}. Nothing was changed.')
        self.entries: dict[str, Any] = content.get(section) or {}

    def write(self, name: str, entry: object) -> Path | None:
        """Write the entry and return the backup's path. Both files can hold keys, so they are owner-only."""
        text = self._with([self._section, name], entry, self._plain.index("{"), depth=1)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        backup = None if self._original is None else self._save_beside(self._original, ".bak")
        self._save_beside(text.encode(), ".new").replace(self.path)
        return backup

    def _save_beside(self, content: bytes, suffix: str) -> Path:
        prefix = f"{self.path.name}.{time.strftime('%Y%m%d-%H%M%S')}."
        with tempfile.NamedTemporaryFile(
            dir=self.path.parent, prefix=prefix, suffix=suffix, delete=False
        ) as file:
            file.write(content)
        return Path(file.name)

    def _with(self, keys: list[str], value: object, brace: int, depth: int) -> str:
        """The text, with `value` set at `keys` within the object that opens at `brace`."""
        members = _members(self._plain, brace)
        span = members.get(keys[0])
        if span and keys[1:] and self._plain[span[0]] == "{":
            return self._with(keys[1:], value, span[0], depth + 1)
        for key in reversed(keys[1:]):
            value = {key: value}
        new_line = ("\r\n" if "\r\n" in self._text else "\n") + "  " * depth
        written = json.dumps(value, indent=2).replace("\n", new_line)
        if span is None:
            span = brace + 1, brace + 1
            written = f"{new_line}{json.dumps(keys[0])}: {written}{',' if members else new_line[:-2]}"
        return self._text[: span[0]] + written + self._text[span[1] :]


def _as_plain_json(text: str) -> str:
    """Turn comments and trailing commas into spaces, so that everything else keeps its position."""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)
    return text


def _members(plain: str, brace: int) -> dict[str, tuple[int, int]]:
    """Where each value of a valid object begins and ends."""

    def skip(at: int) -> int:
        return between.end() if (between := _BETWEEN.match(plain, at)) else at

    decoder, spans, end = json.JSONDecoder(), {}, brace + 1
    while plain[skip(end)] != "}":
        key, colon = decoder.raw_decode(plain, skip(end))
        _, end = decoder.raw_decode(plain, skip(colon))
        spans[key] = skip(colon), end
    return spans
