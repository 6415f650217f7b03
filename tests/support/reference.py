"""Writes the reference pages from the code: `python -m tests.support.reference`."""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import get_args, get_origin

import click
from pydantic import BaseModel

from inbounds.config import Config
from inbounds.main import main
from inbounds_server.service import BUILT_IN
from tests.support.needs import ROOT

NOTE = "<!-- Written by `python -m tests.support.reference`. Edit the code, not this page. -->"
COMMANDS = """\
Every command that reads the config takes `--config FILE`, before or after its name. The default is
`$INBOUNDS_CONFIG`, or else `./inbounds.toml`. Results go to stdout, and progress and advice to stderr.
A command marked `[--json]` can print JSON.
The exit status is 0 for success, 1 for a fault or a failed check, 2 for wrong usage and 130 for Ctrl-C."""
CONFIGURATION = """\
Every key of `inbounds.toml`. Paths are relative to the file. An unknown key is an error that names it.
Write a secret as `${NAME}`: it is read from the environment when it is used. For any secret, a variable `NAME_FILE` may
name a file that holds it instead.

| Variable | Meaning |
|---|---|
| `INBOUNDS_CONFIG` | The config file, if `--config` is not given. |
| `INBOUNDS_TOKEN` | The credential of `serve` over stdio, and of `bridge`. |
| `INBOUNDS_OPERATOR_KEY` | The operator key for `[server]`. |
| `INBOUNDS_METRICS_TOKEN` | The bearer token with which Prometheus reads `/metrics`. |
| `ANTHROPIC_API_KEY`, `ANTHROPIC_BASE_URL` | Claude's key, and another address for it. |"""
RESULTS = """\
The server publishes these three read-only tools, and any [lookups](sources.md#lookups) that you define.
A [seat](hosts.md) also sees one more
argument, `ticket_code`. `structuredContent` has one of two shapes, and a failure also sets `isError`:

```json
{"ok": true,  "workspace": "acme", "attempts_left": 5, "observed_at": "…", "data": {}}
{"ok": false, "workspace": "acme", "attempts_left": 0, "observed_at": "…", "error": {"code": "…", "message": "…"}}
```

| Code | Meaning | Costs an attempt |
|---|---|---|
| `PERMISSION_DENIED` | The job is another workspace's, or does not exist. It ends the grant. | yes |
| `INVALID_ARGUMENT` | An unknown tool, or bad arguments. | yes |
| `TIMEOUT`, `RATE_LIMITED`, `UNAVAILABLE` | The source could not say. Nothing is known either way. | yes |
| `BUDGET_EXHAUSTED` | No attempt is left. | no |
| `DEADLINE_EXCEEDED` | The grant's time is up. | only if the call was under way |
| `DRAFT_REJECTED` | From [`submit_draft`](hosts.md), which only seats and grants opened with `--drafts` have. | no |
| `GRANT_CLOSED` | It was closed or denied, or a seat's `ticket_code` is wrong. | only if the call was under way |

The fields of `data` are in [sources](sources.md) and [search](search.md)."""


def table(columns, rows):
    cells = [[" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in rows]
    lines = [columns, ["---"] * len(columns), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if cells else ""


def describe_command(command, context):
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            yield from describe_command(inner, click.Context(inner, context, name))
        if context.parent is None or not command.invoke_without_command:
            return
    words = [*context.command_path.split()[1:], *command.collect_usage_pieces(context)[1:]]
    words += ["[--json]"] if any(p.name == "as_json" for p in command.params) else []
    yield f"## `{' '.join(words)}`"
    yield re.sub("\b\n", "", inspect.cleandoc(command.help))
    options = [
        p.get_help_record(context)
        for p in command.params
        if isinstance(p, click.Option) and p.name not in ("config", "as_json")
    ]
    yield table(["Option", "Meaning"], [(f"`{flag}`", text) for flag, text in filter(None, options)])


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for inner in get_args(annotation) for section in sections_in(inner)]


def default_of(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    value = str(value) if isinstance(value, Path) else value
    return "" if value in (None, (), {}, "") else f"`{json.dumps(value, ensure_ascii=False)}`"


def meanings_in(section):
    """The docstring under each key. Pydantic can read these too, but that would slow every command's start."""
    meanings = {}
    for base in reversed([base for base in section.__mro__ if base.__module__.startswith("inbounds")]):
        for key, following in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(key, ast.AnnAssign) and isinstance(following, ast.Expr):
                meanings[key.target.id] = following.value.value
    return meanings


def describe_section(section, path="", many=False):
    section.model_rebuild()
    fields = {name: field for name, field in section.model_fields.items() if not field.exclude}
    kinds = get_args(fields.pop("kind").annotation) if "kind" in fields else ()
    plain = {name: field for name, field in fields.items() if not sections_in(field.annotation)}
    if path:
        header = f"[[{path}]]" if many else f"[{path}]"
        yield f"## `{header}`" + (
            " with " + " or ".join(f'`kind = "{kind}"`' for kind in kinds) if kinds else ""
        )
        meanings = meanings_in(section)
        rows = [(f"`{f.alias or name}`", default_of(f), meanings.get(name, "")) for name, f in plain.items()]
        yield table(["Key", "Default", "Meaning"], rows)
    for name, field in fields.items():
        origin = get_origin(field.annotation)
        for inner in sections_in(field.annotation):
            inner_path = f"{path}.{name}".lstrip(".") + (".NAME" if origin is dict else "")
            yield from describe_section(inner, inner_path, origin in (tuple, list))


def without_repeats(headings_and_tables):
    """Sections that have the same keys share one table."""
    headings = {}
    for heading, keys in zip(headings_and_tables[::2], headings_and_tables[1::2], strict=True):
        headings.setdefault(keys, {})[heading.removeprefix("## ")] = None
    for keys, shared in headings.items():
        yield from (f"## {', '.join(shared)}", keys)


def describe_tools():
    for name, tool in BUILT_IN.items():
        yield f"## `{name}`"
        yield tool.description()
        rows = [
            (f"`{key}`", default_of(field), field.description) for key, field in tool.model_fields.items()
        ]
        yield table(["Argument", "Default", "Meaning"], rows)


def pages():
    parts = {
        "commands": [COMMANDS, *describe_command(main, click.Context(main, info_name="inbounds"))],
        "configuration": [CONFIGURATION, *without_repeats(list(describe_section(Config)))],
        "tools": [RESULTS, *describe_tools()],
    }
    return {
        ROOT / "docs" / f"{name}.md": "\n\n".join(filter(None, [f"# {name.title()}", NOTE, *texts])) + "\n"
        for name, texts in parts.items()
    }


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, encoding="utf-8")
