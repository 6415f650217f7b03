"""What `doctor` and `selftest` say of the fields that leave the server. Nothing here quotes a value."""

import json
import re
from collections.abc import Iterable, Mapping

from inbounds_common.contract.tools import Json
from inbounds_common.health import Finding

MAIL, SECRET = "a mail address", "a secret"
_NAMES = {
    MAIL: re.compile(r"(?<![a-z])e?_?mails?(_?address(es)?)?$"),
    SECRET: re.compile(
        r"(?<![a-z])(secret|pass(word|wd|phrase)|token|credentials?|authorization|cookie|dsn"
        r"|(api|access|private|secret|ssh|signing)_?key|connection_string|signed_url)(_?hash|_digest)?$"
    ),
}
_VALUES = {
    MAIL: re.compile(r"[\w.+-]@[\w-]{1,63}\.[\w.-]*[a-z]{2}", re.IGNORECASE),
    SECRET: re.compile(
        r"://[^/\s:@]{1,100}:[^/\s@]{1,200}@|[?&][\w-]{0,20}(sig|signature|token)=", re.IGNORECASE
    ),
}


def who_sees(subject: str, fields: Mapping[str, str]) -> list[Finding]:
    """`fields` gives each field's name at its source, or its path there."""
    detail = "Seen by the workspace that owns it, by staff on that workspace's tickets, and by their models: "
    found = {name: kind for name, path in fields.items() if (kind := _named_like(name) or _named_like(path))}
    return [Finding(subject, "ok", f"{detail}{', '.join(fields)}."), *cautions(subject, found)]


def cautions(subject: str, found: Mapping[str, str]) -> list[Finding]:
    remedy = "Leave it out, unless every user of a workspace and the model's provider may see it."
    return [
        Finding(subject, "warning", f"The field {name} looks like {kind}.", remedy)
        for name, kind in found.items()
    ]


def sensitive_fields(records: Iterable[Json]) -> dict[str, str]:
    """Each field whose value looks like `MAIL` or `SECRET`, or that has one inside it."""
    found: dict[str, str] = {}
    for record in records:
        for name, value in record.items():
            text = json.dumps({name: value}, ensure_ascii=False)
            by_name = {_named_like(key) for key in re.findall(r'"([\w-]{1,64})": "[^"]', text)}
            for kind, pattern in _VALUES.items():
                if (kind in by_name or pattern.search(text)) and found.get(name) != SECRET:
                    found[name] = kind
    return found


def _named_like(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name.strip('"')).lower()
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(words)), None)
