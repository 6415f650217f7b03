"""Fill in the names in braces in a request's URL and body, so that no value can change what is asked."""

import re
from collections.abc import Collection, Mapping
from urllib.parse import quote, unquote, urlsplit

from inbounds_common.upstream import check_url, revealed, without_variables

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\+workspace|\w+)\}")
_WHOLE_PARAMETER = re.compile(r"[^={}]+=\{(\w+)\}")
_ABSENT = object()


def names_in_url(template: str, allowed: Collection[str], optional: Collection[str]) -> set[str]:
    """Return the names in a URL template. Raises ValueError for an unknown or misplaced one."""
    try:
        shape = without_variables(check_url(template))
    except ValueError as error:
        raise ValueError(f"url {error}") from None
    held = {name.removeprefix("+") for name in _PLACEHOLDER.findall(shape)}
    if held - {*allowed, "workspace"} or re.search(r"[{}#]", _PLACEHOLDER.sub("", shape)):
        names = "".join(f"{{{name}}}, " for name in allowed)
        raise ValueError(
            f"url may hold {names}{{workspace}} and {{+workspace}}, but no other braces and no #"
        )
    if "{" in urlsplit(shape).netloc:
        raise ValueError("url must have a fixed host, since credentials are sent to it")
    for name in optional:
        if f"{{{name}}}" in _leaving_out(shape, [name]):
            raise ValueError(
                f"url may hold the optional {name} only as a whole parameter, as in ?{name}={{{name}}}"
            )
    return held


def names_in_body(template: object, allowed: Collection[str]) -> set[str]:
    """Return the names in a body template. Raises ValueError for an unknown one, or one inside other text."""
    if isinstance(template, dict):
        if any(map(_PLACEHOLDER.search, template)):
            raise ValueError("json may hold names in braces only as values, not as keys")
        template = list(template.values())
    if isinstance(template, list):
        return {name for item in template for name in names_in_body(item, allowed)}
    known = {*allowed, "workspace"}
    if whole := _PLACEHOLDER.fullmatch(str(template)):
        if whole[1] not in known:
            raise ValueError(f"json holds {whole[0]}, which is none of: {', '.join(sorted(known))}")
        return {whole[1]}
    if spliced := sorted(known.intersection(_PLACEHOLDER.findall(str(template)))):
        raise ValueError(
            f'json may hold {{{spliced[0]}}} only as a whole value, as in id = "{{{spliced[0]}}}", and never'
            " inside other text. For GraphQL, put it in `variables`"
        )
    return set()


def fill_body(template: object, values: Mapping[str, object]) -> object:
    """Fill in a body. A value of None is left out, and so is a list or table that held nothing else."""
    filled = _filled(template, values)
    return {} if filled is _ABSENT else filled


def _filled(template: object, values: Mapping[str, object]) -> object:
    if isinstance(template, str):
        if name := _PLACEHOLDER.fullmatch(template):
            return _ABSENT if values[name[1]] is None else values[name[1]]
        return revealed(template) if "${" in template else template
    if template and isinstance(template, dict):
        items = ((key, _filled(item, values)) for key, item in template.items())
        return {key: item for key, item in items if item is not _ABSENT} or _ABSENT
    if template and isinstance(template, list):
        return [item for one in template if (item := _filled(one, values)) is not _ABSENT] or _ABSENT
    return template


def in_path(template: str, name: str) -> bool:
    return f"{{{name}}}" in template.partition("?")[0]


def is_one_segment(text: str) -> bool:
    """Whether a value stays one path segment. Escaping is not enough: many proxies decode before routing."""
    decoded = unquote(text)
    return decoded.partition(";")[0].strip(". ") != "" and not re.search(r"[/\\]", decoded)


def fill(template: str, workspace: str, values: Mapping[str, object]) -> str:
    """Fill in a URL, leaving out any parameter whose value is None."""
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
