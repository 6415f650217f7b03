"""Work out what a JSX tag or expression shows, without running it."""

import re
from collections.abc import Iterator
from html import escape, unescape

_STRING = r""""[^"]{0,4000}+"|'[^']{0,4000}+'"""


def nested(opening: str, closing: str) -> str:
    """Return a pattern for brackets and what is between them, up to eight deep."""
    pattern = "(?!)"
    for _ in range(8):
        pattern = f"[{opening}](?:[^{opening}{closing}]++|{pattern})*+[{closing}]"
    return pattern


BRACES = nested("{", "}")
_ATTRIBUTE = re.compile(rf"([\w:.@-]++)(?:\s*+=\s*+({_STRING}|{BRACES}|[^\s\"'<>{{}}]++))?|{BRACES}")
TAG = re.compile(
    rf"<(?P<end>/?)(?:(?P<name>[A-Za-z][\w.-]*+)(?P<attributes>(?:\s++(?:{_ATTRIBUTE.pattern}))*+)\s*+)?(?P<empty>/?)>"
)
_LITERAL = re.compile(
    r""""(?:[^"\\\n]|\\.){0,4000}+"|'(?:[^'\\\n]|\\.){0,4000}+'|`[^`]{0,4000}+`|-?\d[\d._]*+"""
)
_DATUM = re.compile(
    rf"""(?:["']?(?P<key>\b\w++)["']?\s*+:\s*+)?(?:(?P<value>{_LITERAL.pattern}|true\b|false\b)"""
    r"|\(?\s{0,200}+(?P<element><(?P<tag>[\w.]*+)[^<>]*+>(?s:.{0,4000}?)</(?P=tag)>))|\w++|(?P<end>[\]}])"
)
# Attributes that components show as text, such as <Step title="…">.
_LABELS = ("title", "headline", "label", "header", "summary", "question", "name", "body", "path", "query")
_TEXTS = ("description", "caption", "text", "answer", "content", "alt", "tip")
_NOT_SHOWN = re.compile(
    r"class(?:Name)?|sx|id|key|to|href|src|sources|url|allow|values|on[A-Z].*|.*(?:[sS]tyle|[iI]con).*"
)


def is_component(name: str) -> bool:
    """Whether a tag is a component, as <Note> and <my-note> are. <BR> is HTML."""
    return name == "FAQ" or "-" in name or (name[:1].isupper() and not name.isupper())


def attributes(tag: re.Match[str]) -> dict[str, str]:
    """Return a tag's attributes as they are written, with their quotes or braces."""
    return {key: value for key, value in _ATTRIBUTE.findall(tag["attributes"] or "") if key}


def value_of(written: str, constants: dict[str, str]) -> str | None:
    """Return the text of `"a"`, `{"a"}`, `{10}` or `{name}`, or None if it has to be computed."""
    if not written.startswith("{"):
        return unescape(written[1:-1] if written.startswith(("'", '"')) else written)
    inner = written[1:-1].strip()
    literal = constants.get(inner) or constants.get(inner.lower().replace("_", ""), inner)
    return _unquoted(literal) if _LITERAL.fullmatch(literal) else None


def as_html(tag: re.Match[str], constants: dict[str, str]) -> str:
    """Write a JSX tag as an HTML one."""
    name = (tag["name"] or "").lower()
    if tag["end"]:
        return f"</{name}>"
    values = {
        key.lower().replace("classname", "class"): value_of(value, constants) or ""
        for key, value in attributes(tag).items()
    }
    if re.search(r"""display:\s*+["']none""", attributes(tag).get("style", "")):
        values["hidden"] = ""
    kept = "".join(f' {key}="{escape(" ".join(value.split()))}"' for key, value in values.items())
    return f"<{name}{kept}{' /' if tag['empty'] else ''}>"


def shown_by(tag: re.Match[str], constants: dict[str, str]) -> list[str]:
    """Return a component's label, then a line for each row or item that it is given."""
    written = {key: value for key, value in attributes(tag).items() if not _NOT_SHOWN.fullmatch(key)}
    values = {key: value_of(value, constants) for key, value in written.items()}
    option = ["type"] if (values.get("type") or "").startswith("-") else []
    prose = [key for key, value in values.items() if value and " " in value.strip()]
    label = ": ".join(filter(None, map(values.get, dict.fromkeys((*_LABELS, *option, *_TEXTS, *prose)))))
    default = f" (default: {values['default']})" if values.get("default") and "default" not in prose else ""
    data = (written[key][1:-1].strip() for key, value in values.items() if value is None)
    rows = (row for source in data for row in _rows(constants.get(source, source)))
    return [escape(" ".join(line.replace("`", "").split())) for line in (label + default, *rows) if line]


def _rows(source: str) -> Iterator[str]:
    if not source.startswith(("[", "{", "<")):  # code, whose result is not known
        return
    row: list[str] = []
    for datum in _DATUM.finditer(source + "]"):
        if datum["end"]:
            yield "; ".join(row)
            row = []
        elif (datum["value"] or datum["element"]) and not _NOT_SHOWN.fullmatch(datum["key"] or ""):
            text = _unquoted(datum["value"]) if datum["value"] else re.sub(r"<[^<>]*+>", "", datum["element"])
            row.append(f"{datum['key']}: {text}" if datum["key"] else text)


def _unquoted(literal: str) -> str:
    if literal[0] not in "\"'`":
        return literal
    return re.sub(r"\\(.)", lambda escaped: " " if escaped[1] in "nt" else escaped[1], literal[1:-1])
