import stat
import zipfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from mcp.extensions.skills.catalog import SkillCatalog

from inbounds_common.contract.skills import MAX_BYTES, MAX_FILES
from inbounds_server.skills.importing import Broken, Bundle, import_skills
from tests.support.skill_files import DESCRIPTION, skill_md, write_files, write_zip

CLEAN = {"SKILL.md": skill_md(), "references/règles.md": "One\nTwo\n", "assets/logo.png": b"\x89PNG\r\n\0"}


def only(source):
    [skill] = import_skills(source)
    return skill


def with_header(folder, header, name="refunds"):
    """Also checks what matters most: that a strict host reads the result as we do, and that it is final."""
    skill = only(write_files(folder / name, {"SKILL.md": f"---\n{header}\n---\nBody.\n"}))
    if isinstance(skill, Bundle):
        [entry] = SkillCatalog({f"{skill.name}/SKILL.md": skill.files["SKILL.md"]}).skills.values()
        assert entry.frontmatter == skill.frontmatter
        again = only(write_files(folder / "again" / skill.name, skill.files))
        assert (again.digest, again.warnings) == (skill.digest, [])
    return skill


def under(top, files):
    return {top + path: content for path, content in files.items()}


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def test_a_clean_skill_keeps_its_bytes_and_gets_no_warning(tmp_path):
    skill = only(write_files(tmp_path / "refunds", CLEAN))
    assert skill.files == {p: c.encode() if isinstance(c, str) else c for p, c in CLEAN.items()}
    assert skill.warnings == []


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        (under("refunds/", CLEAN), None),
        (under("./refunds/", CLEAN), None),
        (under("repo-main/.claude/skills/refunds/", CLEAN) | {"repo-main/README.md": "Hi"}, None),
        ({p.replace("/", "\\"): c for p, c in under("refunds/", CLEAN).items()}, None),
        ({p.replace("è", "e\u0300"): c for p, c in under("refunds/", CLEAN).items()}, None),
        (under("refunds/", CLEAN | {"scripts/__pycache__/a.pyc": "x", ".git/HEAD": "x"}), None),
        (CLEAN, "zip's root"),
        (under("Refunds v2/", CLEAN), "Its folder is Refunds v2"),
        (under("refunds/", CLEAN) | {"__MACOSX/refunds/._SKILL.md": b"\0\5"}, "__MACOSX"),
        (under("refunds/", CLEAN | {"._SKILL.md": b"\0\5"}), "._ files"),
        (under("refunds/", CLEAN | {".env": "KEY=1", "assets/.DS_Store": "x"}), "Hidden files"),
        (under("refunds/", CLEAN | {"SKILL.md": "\ufeff" + skill_md().replace("\n", "\r\n")}), "BOM or CRLF"),
        (under("refunds/", CLEAN | {"SKILL.md": skill_md().replace("\n", "\r")}), "BOM or CRLF"),
        (under("refunds/", CLEAN | {"references/règles.md": "One\r\nTwo\r\n"}), "BOM or CRLF"),
        (under("refunds/", CLEAN | {"SKILL.md": "\n\n" + skill_md()}), "moved to the top"),
        ({p.replace("SKILL", "skill"): c for p, c in under("refunds/", CLEAN).items()}, "renamed"),
    ],
)
def test_packing_a_skill_another_way_makes_no_new_version(tmp_path, files, warning):
    skill = only(write_zip(tmp_path / "download.zip", files))
    assert skill.digest == only(write_files(tmp_path / "refunds", CLEAN)).digest
    assert [warning in text for text in skill.warnings] == ([True] if warning else [])


def test_a_sample_file_keeps_its_bom_and_line_ends(tmp_path):
    sample = b"\xef\xbb\xbfa;b\r\n"
    assert only(write_files(tmp_path / "refunds", CLEAN | {"a.csv": sample})).files["a.csv"] == sample


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use when: a refund is late", "Use when: a refund is late"),
        ("Late refunds.\n  Triggers on: chargeback", "Late refunds. Triggers on: chargeback"),
        (">\n  Late\n  refunds.", "Late refunds."),
        ("|\n  Late\n\n  refunds.", "Late refunds."),
        ("> Late refunds.", "Late refunds."),
        ("\n\tLate refunds.", "Late refunds."),
        ('"Late refunds.\nTriggers: chargeback "', "Late refunds. Triggers: chargeback"),
        ('"Late" refunds', '"Late" refunds'),
        ("'The customer's refund'", "The customer's refund"),
        (r'"Files in C:\Users\me"', r"Files in C:\Users\me"),
        ("Refunds like order #42 and others", "Refunds like order #42 and others"),
        ("[Draft] Refunds", "[Draft] Refunds"),
        ("[Draft]", "[Draft]"),
        ("*Always* for refunds", "*Always* for refunds"),
        ("`refund` help: all of it\n#license: MIT", "`refund` help: all of it"),
        (r'"Refunds \ud83d\ude00"', "Refunds 😀"),
        ("2024", "2024"),
    ],
)
def test_a_description_is_read_as_its_author_meant(tmp_path, written, read):
    skill = with_header(tmp_path, f"name: refunds\ndescription: {written}\nlicense: MIT")
    assert skill.frontmatter == {"name": "refunds", "description": read, "license": "MIT"}
    assert skill.warnings
    assert skill.files["SKILL.md"].endswith(b"---\nBody.\n")


@pytest.mark.parametrize("written", ["Refunds # a comment", ">-\n  Refunds", "Refunds\n#license: MIT"])
def test_valid_yaml_is_not_mended(tmp_path, written):
    skill = with_header(tmp_path, f"name: refunds\ndescription: {written}")
    assert (skill.frontmatter["description"], skill.warnings) == ("Refunds", [])


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("version: 1.10", {"metadata": {"version": "1.10"}}),
        ("metadata:\n  version: 1.10\n  beta: true", {"metadata": {"version": "1.10", "beta": "true"}}),
        ("version: 1\nmetadata:\n  version: 2", {"metadata": {"top-version": "1", "version": "2"}}),
        ('metadata: {"bot": {"bins": ["curl"]}}', {"metadata": {"bot": '{"bins": ["curl"]}'}}),
        ("metadata: none", {"metadata": {"value": "none"}}),
        ("metadata:\nlicense:", {}),
        ("tags:\n- a\n- b", {"metadata": {"tags": '["a", "b"]'}}),
        ("argument-hint: [name] or --list", {"metadata": {"argument-hint": "[name] or --list"}}),
        ("allowed-tools: [Read, Grep]", {"allowed-tools": "Read Grep"}),
        ("allowed_tools:\n  - Bash(git:*)\n  - Read", {"allowed-tools": "Bash(git:*) Read"}),
        ("License: MIT", {"license": "MIT"}),
        ("license: GPL\nlicense: MIT", {"license": "MIT"}),
        ("compatibility: [linux, macos]", {"compatibility": "linux, macos"}),
        ("a: &a [x, x]\nb: [*a, *a]", {"metadata": {"a": '["x", "x"]', "b": "[*a, *a]"}}),
        ("deep: " + "[" * 2000, {"metadata": {"deep": "[" * 2000}}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_keys_are_made_legal_and_not_lost(tmp_path, written, read):
    skill = with_header(tmp_path, f"name: refunds\ndescription: Refunds\n{written}")
    assert skill.frontmatter == {"name": "refunds", "description": "Refunds", **read}
    assert skill.warnings


def test_a_long_description_is_cut_but_kept_whole_in_metadata(tmp_path):
    long = "word " * 300 + "end"
    skill = with_header(tmp_path, f"name: refunds\ndescription: {long}")
    assert len(skill.frontmatter["description"]) <= 1024
    assert skill.frontmatter["metadata"] == {"full-description": long}


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("name: Late Refunds (v2)", "late-refunds-v2"),
        ("name: billing:late_refunds", "billing-late-refunds"),
        ("name: Élan", "elan"),
        ("name: PDF 工具", "the-folder"),
        ("name: Возвраты", "the-folder"),
        ("name: other", "other"),
        ("name: " + "a" * 63 + "-bbb", "a" * 63),
        ("", "the-folder"),
    ],
)
def test_an_illegal_or_missing_name_does_not_lose_the_skill(tmp_path, line, name):
    skill = with_header(tmp_path, f"{line}\ndescription: Refunds", "the-folder")
    assert skill.name == name
    assert name in skill.warnings[0]


@given(
    st.lists(st.sampled_from([*"ab:#'\"[]{}>|*&!-?,\\ \t\n\x85\u2028é", "\nname:", "\nmetadata:", "\nx: "]))
)
def test_no_header_crashes_the_importer_or_gives_what_hosts_refuse(tmp_path_factory, pieces):
    skill = with_header(tmp_path_factory.mktemp("header"), "description: Refunds" + "".join(pieces))
    assert not isinstance(skill, Broken), skill.cause
    assert skill.frontmatter["description"].startswith("Refunds")
    assert yaml.safe_load(skill.files["SKILL.md"].decode().split("\n---\n")[0]) == skill.frontmatter


def test_two_skills_with_one_name_never_become_versions_of_each_other(tmp_path):
    files = {
        "a/copied-template/SKILL.md": skill_md(body="Copy"),
        "b/refunds/SKILL.md": skill_md(),
        "c/refunds/SKILL.md": skill_md(),
        "d/refunds/SKILL.md": skill_md(body="Rival"),
    }
    renamed, first, copy, rival = import_skills(write_files(tmp_path, files))
    assert (renamed.name, first.name, first.warnings) == ("copied-template", "refunds", [])
    assert copy.digest == first.digest
    assert "is a copy of" in copy.warnings[0]
    assert rival.cause.startswith(f"{tmp_path / 'b' / 'refunds'} is also named refunds")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"SKILL.md": "# Only a title\n"}, "between two `---` lines"),
        ({"SKILL.md": f"Write one so:\n\n```\n{skill_md()}```\n"}, "between two `---` lines"),
        ({"SKILL.md": "---\nname: bad\n---\nBody"}, "no description"),
        ({"SKILL.md": skill_md("bad").encode("utf-16")}, "Save it as UTF-8"),
        ({"SKILL.md": skill_md("bad", description="x" * 40_000)}, "over 32,000 characters"),
        ({"../../outside.md": "x"}, "leaves the skill"),
        ({"C:/outside.md": "x"}, "leaves the skill"),
        ({"a\x1b[2J.md": "x"}, "printable"),
        ({"a": "x", "a/b": "x"}, "also a file"),
        ({"a/b": "x", "a/./b": "y"}, "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_skill_is_named_with_its_cause_and_stops_no_other(tmp_path, files, cause):
    files = under("bad/", {"SKILL.md": skill_md("bad")} | files) | under("refunds/", CLEAN)
    bad, good = import_skills(write_zip(tmp_path / "many.zip", files))
    assert bad.origin == str(tmp_path / "many.zip" / "bad")
    assert cause in bad.cause
    assert good.frontmatter["description"] == DESCRIPTION


@pytest.mark.parametrize("path", ["../outside.md", "/outside.md", "..\\x\\SKILL.md"])
def test_a_zip_with_a_path_that_leaves_it_is_refused_whole(tmp_path, path):
    assert (
        "leaves the zip" in only(write_zip(tmp_path / "a.zip", under("refunds/", CLEAN) | {path: "x"})).cause
    )


@pytest.mark.parametrize("target", ["../private/notes.md", "../private", "{tmp}/private/notes.md", "missing"])
def test_a_link_cannot_bring_in_a_file_from_outside_the_skill(tmp_path, target):
    target = target.format(tmp=tmp_path)
    files = under("refunds/", CLEAN) | {"private/notes.md": "secret"}
    (write_files(tmp_path, files) / "refunds" / "notes").symlink_to(target)
    archive = write_zip(tmp_path / "a.zip", files | {link("refunds/notes"): target})
    for source in (tmp_path, tmp_path / "refunds", archive):
        assert "The link notes leaves the skill" in only(source).cause


def test_a_link_within_the_skill_becomes_a_copy(tmp_path):
    folder = write_files(tmp_path / "refunds", CLEAN)
    (folder / "README.md").symlink_to("SKILL.md")
    (folder / "docs").symlink_to("references")
    links = {link("refunds/README.md"): "SKILL.md", link("refunds/docs"): "references"}
    for source in (folder, write_zip(tmp_path / "a.zip", under("refunds/", CLEAN) | links)):
        files = only(source).files
        assert (files["README.md"], files["docs/règles.md"]) == (files["SKILL.md"], b"One\nTwo\n")


def test_a_linked_skill_in_a_tree_is_not_skipped_in_silence(tmp_path):
    write_files(tmp_path, {"elsewhere/SKILL.md": skill_md("linked"), "tree/refunds/SKILL.md": skill_md()})
    (tmp_path / "tree" / "linked").symlink_to(tmp_path / "elsewhere")
    linked, plain = import_skills(tmp_path / "tree")
    assert "Add that folder itself" in linked.cause
    assert (plain.name, only(tmp_path / "tree" / "linked").name) == ("refunds", "linked")


def test_a_skill_past_the_limits_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    full = {"SKILL.md": skill_md()} | {f"{number}.txt": "" for number in range(MAX_FILES - 2)}
    full["big.bin"] = bytes(MAX_BYTES - len(skill_md()))
    assert len(only(write_zip(tmp_path / "full.zip", full)).files) == MAX_FILES
    many = write_zip(tmp_path / "many.zip", full | {"one-more.txt": ""})
    large = write_zip(tmp_path / "large.zip", full | {"0.txt": "x"})
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("a member was unpacked"))
    assert "513 files" in only(many).cause
    assert "16 MiB" in only(large).cause


def test_a_lone_skill_md_does_not_publish_the_files_beside_it(tmp_path):
    write_files(tmp_path, {"SKILL.md": skill_md(), "tax-return.pdf": "x"})
    skill = only(tmp_path / "SKILL.md")
    assert list(skill.files) == ["SKILL.md"]
    assert "Only this file" in skill.warnings[0]


def test_a_source_that_holds_no_skill_says_why(tmp_path):
    whole = write_zip(tmp_path / "whole.zip", CLEAN).read_bytes()
    write_files(
        tmp_path, {"cut.zip": whole[:-30], "damaged.zip": whole[:50] + bytes(9) + whole[59:], "d/a": ""}
    )
    causes = [
        skill.cause for skill in import_skills(*(tmp_path / n for n in ("cut.zip", "damaged.zip", "d")))
    ]
    assert "a whole zip" in causes[0]
    assert "cannot be read" in causes[1]
    assert "no SKILL.md" in causes[2]


def test_a_name_that_the_zip_does_not_encode_is_not_garbled_in_silence(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"refunds/SKILL.md": skill_md(), "refunds/XXXXXX.md": "x"})
    content = archive.read_bytes()
    archive.write_bytes(content.replace(b"XXXXXX", "退款".encode()))
    assert only(archive).warnings == []
    archive.write_bytes(content.replace(b"XXXXXX", "Отказы".encode("cp866")))
    skill = only(archive)
    assert max(skill.files) in skill.warnings[0] and "garbled" in skill.warnings[0]
