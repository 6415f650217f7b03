"""Read the operator's SQL just far enough to know what it really binds."""

import re
from collections.abc import Collection, Mapping

_QUOTED_OR_COMMENT = re.compile(
    r"""(?P<comment> --[^\r\n]* | /\*.*?(?:\*/|\Z) )
      | (?<!\w)[eE]'(?:[^'\\]|\\.|'')*'
      | '[^']*' | "[^"]*" | `[^`]*`
      | (?<!\w)(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)""",
    re.VERBOSE | re.DOTALL,
)
_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)")
# `?` and `@` are also operators in PostgreSQL, so they count only where a value belongs.
_OTHER_PLACEHOLDER = re.compile(r"(?<!\w)\$\{?\w+\}?|%\(\w+\)s|%s\b|(?<=[=<>(,])\s*(?:\?|@\w+)")
_GIVEN = "__given"
_ECHO = re.compile(
    r"(?:\bselect|\bdistinct|,)(?:\s|\(|cast\b)*:workspace\b[^,=]*?\bworkspace_id\b", re.IGNORECASE
)


def check_query(query: str, arguments: Collection[str]) -> str:
    """Raises ValueError unless this is one SELECT that binds the workspace, these and nothing else."""
    wanted = [f":{name}" for name in ("workspace", *arguments)]
    code = _code_of(query).strip().removesuffix(";")
    if re.search(r"""['"`]|\*/""", code):
        raise ValueError("has an unclosed quote, or a comment inside a comment")
    bound = [f":{name}" for name in _PARAMETER.findall(code)]
    if missing := [name for name in wanted if name not in bound]:
        raise ValueError(
            f"must bind {' and '.join(missing)} outside quotes and comments, "
            "as in `where workspace_id = :workspace`"
        )
    others = {*bound, *map(str.strip, _OTHER_PLACEHOLDER.findall(code))} - set(wanted)
    if others:
        raise ValueError(f"may bind only {' and '.join(wanted)}, not {', '.join(sorted(others))}")
    if ";" in code or not re.match(r"[(\s]*(select|with)\b", code, re.IGNORECASE):
        raise ValueError("must be one SELECT statement")
    return query


def echoes_workspace(query: str) -> bool:
    """Whether `workspace_id` seems to be the parameter itself, which would pass any owner check."""
    return bool(_ECHO.search(_code_of(re.sub(r'["`](workspace_id)["`]', r" \1 ", query))))


def for_sqlalchemy(query: str) -> str:
    """The query, spelled so that `text()` binds just what `check_query` saw. Left alone, `text()` would
    take `:name` inside quotes and comments for a parameter, and miss the one in `:job_id::int`.

    PostgreSQL cannot tell the type of the parameter in `:name is null`, so that test gets one of its own."""

    def spell(match: re.Match[str]) -> str:
        if match["comment"]:
            return " "
        if match["tested"]:
            return f"nullif(:{match['tested']}{_GIVEN}, 0)"
        if match["cast"]:
            return f"{match[0]} "
        return re.sub(r"(?<![:\w\\]):\w+(?![:\w])", r"\\\g<0>", match[0])

    pattern = rf"{_QUOTED_OR_COMMENT.pattern} | (?P<cast>(?<![:\w]):\w+(?=::))"
    pattern += r"| (?<![:\w]):(?P<tested>\w+)(?=\s+(?i:is\s+(?:not\s+)?null)\b)"
    return re.sub(pattern, spell, query, flags=_QUOTED_OR_COMMENT.flags)


def with_null_tests(values: Mapping[str, object]) -> dict[str, object]:
    """The parameters for a query that `for_sqlalchemy` spelled."""
    return {**values, **{f"{name}{_GIVEN}": int(value is not None) for name, value in values.items()}}


def _code_of(query: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda match: " " if match["comment"] else " _ ", query)
