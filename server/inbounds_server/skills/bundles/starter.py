"""The files that `skill new` writes for an author to start from."""

import json
from pathlib import Path

from inbounds_common.errors import InboundsError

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
