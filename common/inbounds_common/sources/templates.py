"""URL templates, filled so that no value can change which host or path is asked for."""

import re
from collections.abc import Collection, Mapping
from urllib.parse import quote, unquote, urlsplit

from inbounds_common.upstream.settings import check_url, without_variables

_PLACEHOLDER = re.compile(r"\{(\+workspace|\w+)\}")
_WHOLE_PARAMETER = re.compile(r"[^={}]+=\{(\w+)\}")


def check_template(template: str, required: Collection[str], optional: Collection[str] = ()) -> str:
    """Raises ValueError unless it holds each of these names, perhaps the workspace, and nothing else."""
    shape = without_variables(check_url(template))
    names, held = [*required, *optional], set(_PLACEHOLDER.findall(shape))
    if held - {*names, "workspace", "+workspace"} or re.search(r"[{}#]", _PLACEHOLDER.sub("", shape)):
        allowed = "".join(f"{{{name}}}, " for name in names)
        raise ValueError(f"may hold {allowed}{{workspace}} and {{+workspace}}, but no other braces and no #")
    for name in names:
        if name not in held:
            raise ValueError(f"must hold {{{name}}}")
    if "{" in urlsplit(shape).netloc:
        raise ValueError("must have a fixed host, since credentials are sent to it")
    for name in optional:
        if f"{{{name}}}" in _leaving_out(shape, [name]):
            raise ValueError(
                f"may hold the optional {name} only as a whole parameter, as in ?{name}={{{name}}}"
            )
    return template


def names_workspace(template: str) -> bool:
    return bool(re.search(r"\{\+?workspace\}", without_variables(template)))


def in_path(template: str, name: str) -> bool:
    return f"{{{name}}}" in template.partition("?")[0]


def is_one_segment(text: str) -> bool:
    """Escaping is not enough for these: many proxies and frameworks decode a path before routing it."""
    decoded = unquote(text)
    return decoded.partition(";")[0].strip(". ") != "" and not re.search(r"[/\\]", decoded)


def fill(template: str, workspace: str, values: Mapping[str, object]) -> str:
    """A parameter whose value is None is left out."""
    filled = {name: quote(as_text(value), "") for name, value in values.items()}
    filled |= {"workspace": quote(workspace, ""), "+workspace": quote(workspace)}
    template = _leaving_out(template, [name for name, value in values.items() if value is None])
    return _PLACEHOLDER.sub(lambda match: filled.get(match[1], match[0]), template)


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _leaving_out(template: str, absent: Collection[str]) -> str:
    path, _, query = template.partition("?")
    kept = [
        part
        for part in query.split("&")
        if not ((it := _WHOLE_PARAMETER.fullmatch(part)) and it[1] in absent)
    ]
    return f"{path}?{'&'.join(kept)}" if any(kept) else path
