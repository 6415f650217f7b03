import pytest

from inbounds_server.skills.authoring import lint
from inbounds_server.skills.importing import import_skills
from tests.support.skill_files import skill_md, write_files


def problems(folder, name="refunds", files=None, **parts):
    [bundle] = import_skills(
        write_files(folder / name, {"SKILL.md": skill_md(name, **parts), **(files or {})})
    )
    return lint(bundle)


@pytest.mark.parametrize(
    ("description", "missing"),
    [
        ("Use when a refund is late. Do not use for invoices.", []),
        ("Use this skill for late refunds, not for invoices.", []),
        ("Если возврат задерживается. Не для счетов.", []),
        ("当退款延迟时使用。不适用于发票。", []),
        ("Use when a refund is late.", ["when not to use"]),
        ("Refunds. Don't use when an invoice is late.", ["when to use"]),
        ("Handles refunds.", ["when to use", "when not to use"]),
    ],
)
def test_a_description_that_cannot_route_is_flagged(tmp_path, description, missing):
    found = problems(tmp_path, description=description)
    assert len(found) == len(missing)
    assert all(words in problem for words, problem in zip(missing, found, strict=True))


def test_only_links_to_files_that_are_missing_are_flagged(tmp_path):
    body = "[a](./a/b%20c.md#top) [b](a/) [c](https://example.com) [d](#top) `[e](code.md)` [f](gone.md)"
    assert problems(tmp_path, body=body, files={"a/b c.md": ""}) == [
        "It links to gone.md, which is not in the skill."
    ]


@pytest.mark.parametrize(
    ("skill", "words"),
    [
        ({"files": {"scripts/a.py": "def f(:"}}, "scripts/a.py has a syntax error"),
        ({"files": {"scripts/a": "#!/usr/bin/env python3\nreturn"}}, "scripts/a has a syntax error"),
        ({"files": {"scripts/a.sh": "if true; then"}}, "scripts/a.sh has a syntax error"),
        ({"body": "Run `python scripts/gone.py a.csv > assets/out.png`."}, "names scripts/gone.py"),
        (
            {"body": "Read references/gone.md, not /attachments/a.csv or scripts/*.py."},
            "names references/gone.md",
        ),
        ({"body": "```\ncat /skill/gone.md /skill/SKILL.md\n```"}, "names gone.md"),
        ({"files": {"requirements.txt": "-e ."}}, "Approval will refuse"),
        ({"files": {"requirements.txt": "pygal=3"}}, "Approval will refuse"),
        ({"body": ""}, "no instructions"),
        ({"body": "Line\n" * 501}, "501 lines"),
        ({"body": "Line\r\n"}, "CRLF"),
        ({"name": "claude-refunds"}, "Anthropic's API refuses a name"),
        ({"description": "Use when <b>late</b>, not for invoices."}, "XML tag"),
        ({"files": {"inner/skill.md": ""}}, "second SKILL.md"),
        ({"files": {f"{number}.txt": "" for number in range(500)}}, "over 500 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_hurt_later_is_flagged_now(tmp_path, skill, words):
    [problem] = problems(tmp_path, **skill)
    assert words in problem
