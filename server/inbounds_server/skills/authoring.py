"""Help a skill's author: write one to start from, and check one more strictly than the importer does."""

import json
import posixpath
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote

import pyromark

from inbounds_common.contract.skills import MAIN_FILE, requirements_of
from inbounds_common.contract.tools import Json
from inbounds_common.errors import InboundsError
from inbounds_common.html_tags import Element, read_tags
from inbounds_server.skills.importing import Bundle, split_header

OPENAI_MAX_FILES = 500
MAX_LINES = 500  # the format's own advice

_FOLDERS = ("scripts", "references", "assets", "templates")
_PATH = re.compile(
    r"(?<![\w./$}~-])(/skill/|\./|\{baseDir\}/)?([\w./-]{1,300}\.[A-Za-z]\w{0,7})(?![\w*<{/-])"
)
_OUTPUT = re.compile(r"(>|\s-o|--out[\w-]*=?)\s*$")
# These parse a script without running any of it. One that is not installed is passed over.
_PARSERS = {
    ".sh": ("bash", "-n"),
    ".bash": ("bash", "-n"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), ("node", "--check")),
}

# The description is all that a model sees when it chooses. These know English, Russian and Chinese.
_WHEN_NOT = re.compile(
    r"\b(?:(?:do not|don['’]t|never|should not|not to)(?: be)? (?:use|trigger|invoke|load|apply)d?"
    r"|not (?:for|when|if|intended|meant|suitable)|avoid (?:for|when|if|using)|skip (?:for|when|if|this)"
    r"|except (?:for|when|if)|unless|не (?:для|используй\w*|использовать|применя\w+|подходит))\b"
    r"|不要(?:使用|用于)|不适用|不用于|请勿",
    re.IGNORECASE,
)
_WHEN = re.compile(
    r"\b(?:when|whenever|if|triggers?|used? (?:\w+ ){0,2}(?:for|to|before|after|during|on)"
    r"|когда|если|используй\w*|использовать)\b|当.{1,100}时|适用于|用于",
    re.IGNORECASE,
)
_SKILL = """\
---
name: "{name}"
description: Use when a ticket is about {topic}. Do not use for other questions.
---

# {title}

1. If the ticket names a job, read its status.
2. Search the docs for the job's error code, or else for the customer's question.
3. Draft a reply that says only what those results show, and what the customer can do next.
4. If they do not answer the question, hand off and say what is missing.
"""
_CASE = """\
# Replace the ticket with a real one, and say what a good reply holds.
workspace = {workspace}
ticket = "I have a question about {topic}."
result = "either"
loads = ["{name}"]
# says = ["a phrase that the reply must hold"]
"""


def lint(bundle: Bundle) -> list[str]:
    _, body = split_header(bundle.files[MAIN_FILE].decode(), [])
    problems = [*bundle.warnings, *_routing(bundle.frontmatter["description"])]
    if not body.strip():
        problems.append(f"{MAIN_FILE} has no instructions below its header.")
    if (lines := body.count("\n")) > MAX_LINES:
        problems.append(f"{MAIN_FILE} has {lines:,} lines. Keep to {MAX_LINES}: move detail to references/.")
    else:
        dead = _dead_links(body, bundle)
        problems += [f"It links to {link}, which is not in the skill." for link in dead]
        missing = set(_missing_paths(body, bundle)) - set(map(posixpath.normpath, dead))
        problems += [f"It names {path}, which is not in the skill." for path in sorted(missing)]
    for path, content in bundle.files.items():
        if not path.startswith(("assets/", "templates/")) and (error := _syntax_error(path, content)):
            problems.append(f"{path} has a syntax error: {error}")
    try:
        requirements_of(bundle.files)
    except InboundsError as refusal:
        problems.append(f"Approval will refuse it. {refusal}")
    return problems + upload_problems(bundle.frontmatter, bundle.files)


def upload_problems(frontmatter: Json, paths: Collection[str]) -> list[str]:
    """List what OpenAI's and Anthropic's Skills APIs would refuse although the skill format allows it."""
    problems = []
    if reserved := re.search("anthropic|claude", frontmatter["name"]):
        problems.append(f"Anthropic's API refuses a name with {reserved[0]!r} in it.")
    if re.search("</?[A-Za-z][^<>]*>", frontmatter["description"]):
        problems.append("Anthropic's API refuses a description with an XML tag in it.")
    if len(paths) > OPENAI_MAX_FILES:
        problems.append(f"OpenAI's API refuses a skill of over {OPENAI_MAX_FILES} files.")
    if any(path.lower().endswith(f"/{MAIN_FILE.lower()}") for path in paths):
        problems.append(f"OpenAI's API refuses a skill with a second {MAIN_FILE}.")
    return problems


def _missing_paths(body: str, bundle: Bundle) -> Iterator[str]:
    """Yield missing paths in the skill's own folders. Others may be a customer's or a script's."""
    folders = {*_FOLDERS, *(path.partition("/")[0] for path in bundle.files if "/" in path)}
    body = re.sub(r"\]\([^()\s]{1,300}\)", "]", body)  # links are checked as links
    for match in _PATH.finditer(body):
        path, before = match[2], body[max(match.start() - 30, 0) : match.start()]
        is_run = re.search(r"\b(python3?|bash|sh|node) $", before) and path.endswith((".py", *_PARSERS))
        is_own = (
            match[1] in ("/skill/", "{baseDir}/")
            or path.partition("/")[0] in folders
            or (is_run and path[0] != "/")
        )
        if is_own and posixpath.normpath(path) not in bundle.files and not _OUTPUT.search(before):
            yield path


def _syntax_error(path: str, content: bytes) -> str | None:
    suffix = posixpath.splitext(path)[1]
    if not suffix and (shebang := re.match(rb"#!.*\b(python|bash|sh)", content)):
        suffix = ".py" if shebang[1] == b"python" else ".sh"
    if suffix == ".py":
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(content, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return f"{error}."
    elif (parser := _PARSERS.get(suffix)) and (program := shutil.which(parser[0])):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name := f"script{suffix}").write_bytes(content)
            done = subprocess.run(
                [program, parser[1], name], cwd=folder, capture_output=True, errors="replace"
            )
        lines = done.stderr.splitlines()
        error_line = next((line for line in lines if "rror" in line), " ".join(lines))
        return error_line.removeprefix(f"{name}: ")[:200] if done.returncode else None
    return None


def _routing(description: str) -> list[str]:
    sentences = re.split(r"[.;!?](?:\s|$)|[。；！]", description)
    problems = []
    # The "when" in "Do not use when" does not say when to use it.
    if not any(_WHEN.search(_WHEN_NOT.split(sentence)[0]) for sentence in sentences):
        problems.append('The description does not say when to use the skill. Add "Use when …".')
    if not _WHEN_NOT.search(description):
        problems.append('The description does not say when not to use the skill. Add "Do not use for …".')
    return problems


def _dead_links(body: str, bundle: Bundle) -> list[str]:
    tags = (t for t in read_tags(pyromark.html(body)) if isinstance(t, Element) and t.tag in ("a", "img"))
    targets = {tag.attributes.get("href") or tag.attributes.get("src", "") for tag in tags}
    paths = {unquote(target.partition("#")[0]) for target in targets if ":" not in target} - {""}
    return sorted(
        path
        for path in paths
        if not any(f"{file}/".startswith(f"{posixpath.normpath(path)}/") for file in bundle.files)
    )


def write_starter(name: str, workspace: str) -> tuple[Path, Path]:
    """Write a skill and an eval case for it in the current folder, and return their paths."""
    topic = name.replace("-", " ")
    words = {
        "name": name,
        "topic": topic,
        "title": topic.capitalize(),
        "workspace": json.dumps(workspace, ensure_ascii=False),
    }
    # The case stays outside the skill, whose every file is served.
    skill, case = Path(name, "SKILL.md"), Path("cases", f"{name}.toml")
    if taken := next((path for path in (skill.parent, case) if path.exists()), None):
        raise InboundsError(f"{taken} exists already, so nothing was written.")
    for path, template in ((skill, _SKILL), (case, _CASE)):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(template.format(**words).encode())
    return skill, case
