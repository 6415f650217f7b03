"""Read the operator's SQL just far enough to know what it really binds."""

import re
from collections.abc import Collection, Iterator, Mapping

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
_ENDS_A_SELECT_LIST = ("from", "where", "union", "intersect", "except", "order", "group", "limit")


def check_query(query: str, required: Collection[str], optional: Collection[str] = ()) -> str:
    """Raises ValueError unless this is one SELECT that binds the `required` names, and no unknown one."""
    wanted = [f":{name}" for name in (*required, *optional)]
    code = _code_of(query).strip().removesuffix(";")
    if re.search(r"""['"`]|\*/""", code):
        raise ValueError("has an unclosed quote, or a comment inside a comment")
    bound = [f":{name}" for name in _PARAMETER.findall(code)]
    if missing := [name for name in wanted[: len(required)] if name not in bound]:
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
    """Whether `workspace_id` is made from the parameter, directly or by way of other columns."""
    columns = list(_selected(_tokens(query)))
    echoes = {":workspace", "current_setting"}  # which is how a query reads `workspace_setting`
    while more := {name for name, made_of in columns if echoes & made_of} - echoes:
        echoes |= more
    return "workspace_id" in echoes


def unscoped_names(query: str) -> set[str]:
    """Return the names in and just after each subquery that reads a table with no word of the workspace."""
    names, tokens, starts = set[str](), _tokens(query), []
    for end, token in enumerate(tokens):
        if token == "(":
            starts.append(end)
        elif token == ")" and starts:
            inside = tokens[starts.pop() + 1 : end]
            if inside[:1] == ["select"] and "from" in inside and "workspace" not in " ".join(inside):
                names.update(inside, tokens[end + 1 : end + 3])
    return names


def owners_only(query: str) -> str:
    bare = _QUOTED_OR_COMMENT.sub(lambda match: " " if match["comment"] else match[0], query)
    return f"select workspace_id from ({bare.strip().removesuffix(';')}) owners"


def for_postgres(query: str, values: Mapping[str, object]) -> tuple[str, list[object]]:
    """The query with numbered parameters, and their values."""
    numbers: dict[str, int] = {}

    def spell(match: re.Match[str]) -> str:
        if match["tested"]:  # PostgreSQL cannot tell the type of the parameter in `:name is null`
            return "null" if values[match["tested"]] is None else "1"
        return f"${numbers.setdefault(match['name'], len(numbers) + 1)}" if match["name"] else match[0]

    parameter = r"(?<![:\w\\]):(?: (?P<tested>\w+)(?=\s+(?i:is\s+(?:not\s+)?null)\b) | (?P<name>\w+) )"
    spelled = re.sub(
        f"{_QUOTED_OR_COMMENT.pattern} | {parameter}", spell, query, flags=_QUOTED_OR_COMMENT.flags
    )
    return spelled, [values[name] for name in numbers]


def for_sqlalchemy(query: str) -> str:
    """The query, spelled so that `text()` does not take `:name` inside quotes or comments for a parameter."""

    def spell(match: re.Match[str]) -> str:
        return " " if match["comment"] else re.sub(r"(?<![:\w\\]):\w+(?![:\w])", r"\\\g<0>", match[0])

    return _QUOTED_OR_COMMENT.sub(spell, query)


def _selected(tokens: list[str]) -> Iterator[tuple[str, set[str]]]:
    """Each column of each select list, at any depth: its name, and the words that it is made of."""
    # For each open bracket: whether it holds a select list, and the words of the column being read, if any.
    frames: list[tuple[bool, list[str] | None]] = [(False, None)]
    for token in (*tokens, ")"):
        is_list, words = frames[-1]
        ends = token == ")" or token in _ENDS_A_SELECT_LIST
        if is_list and words and (ends or token == ","):
            # A union or a list of names can call a nameless column anything.
            is_nameless = words[-1] in (")", "_", ":workspace")
            if is_nameless and ":workspace" in words:
                yield "workspace_id", {":workspace"}
            elif not is_nameless:
                yield words[-1], set(words[:-1])
            frames[-1] = (True, []) if token == "," else (False, None)
        if token in ("select", "values"):
            frames[-1] = (True, [])
        elif token == "(":
            frames.append((False, None if words is None else []))
        elif token == "where":
            frames[-1] = (False, None)
        elif token == ")" and len(frames) > 1:
            frames.pop()
        if token not in ("(", ",", "select", "values") and frames[-1][1] is not None:
            for _, outer in frames:
                if outer is not None:
                    outer.append(token)


def _tokens(query: str) -> list[str]:
    """Split a query into lower-case words, parameters, brackets and commas. Casts and comments are left out."""
    code = _code_of(re.sub(r"""["`](\w+)["`]|(?i:(?<=as )'(\w+)')""", r" \1\2 ", query)).lower()
    return re.findall(r":?\w+|[(),]", re.sub(r"::\s*\w+", "", code))


def _code_of(query: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda match: " " if match["comment"] else " _ ", query)
