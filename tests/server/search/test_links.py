"""Folders that a site generator builds: their addresses, snippets and the files that are no pages."""

import pytest

from inbounds_server.search.shelves import shelves_of, stored_passages

SITE = "https://x.example/docs"


def passages(library):
    library.sync()
    with library.db.reading() as tx:
        return [passage for _, _, passage in stored_passages(tx, shelves_of(library.sources)[0].id)]


@pytest.mark.parametrize(
    ("generator", "name", "front", "path"),
    [
        ("docusaurus", "02-guides/01-retry.md", "a: b", "guides/retry"),
        ("docusaurus", "2024-01-news.md", "a: b", "2024-01-news"),
        ("docusaurus", "Plans/plans.mdx", "id: other", "Plans"),
        ("docusaurus", "1-a/b.md", "id: c", "a/c"),
        ("docusaurus", "1-a/b.md", "slug: ../d", "d"),
        ("mkdocs", "a/01-b.md", "slug: c", "a/01-b/"),
        ("mkdocs", "index.md", "a: b", ""),
        ("mintlify", "a/b.mdx", "slug: c", "a/b"),
        ("sphinx", "a/index.md", "a: b", "a/index.html"),
    ],
)
def test_a_page_has_its_generators_address(library, generator, name, front, path):
    library.add("help", {name: f"---\n{front}\n---\nText"}, url=SITE, generator=generator)
    assert [passage.url for passage in passages(library)] == [f"{SITE}/{path}"]


@pytest.mark.parametrize(
    ("generator", "anchors"),
    [
        ("docusaurus", ["roles--rights", "roles--rights-1", "%D0%B4%D0%B0", "own"]),
        ("mkdocs", ["roles-rights", "roles-rights_1", "_1", "own"]),
        ("mintlify", ["roles-%26-rights", "roles-%26-rights-2", "%D0%B4%D0%B0", "own"]),
        ("sphinx", ["roles-rights", "", "", "own"]),
    ],
)
def test_a_heading_has_its_generators_anchor(library, generator, anchors):
    page = "## Roles & rights\na\n## Roles & rights\nb\n## Да\nc\n## Mine { #own .wide }\nd"
    library.add("help", {"a.md": page}, generator=generator)
    assert [passage.url.partition("#")[2] for passage in passages(library)] == anchors


def test_links_lead_to_published_pages_and_follow_them_when_they_move(library):
    links = (
        "[a](../2-b.md#x) [b](/b) [c](/pricing) [d](javascript:x) [e](<https://y.example/a (1)>) [f](gone.md)"
    )
    library.add("help", {"in/a.md": links, "2-b.md": "Text"}, url=SITE, generator="docusaurus")
    assert passages(library)[1].text == (
        f"a ({SITE}/b#x) b ({SITE}/b) c ({SITE}/pricing) d e (https://y.example/a%20%281%29) f"
    )
    assert library.found("pricing") == []
    library.write({"help/2-b.md": "---\nslug: /moved\n---\nText"})
    assert any(passage.text.startswith(f"a ({SITE}/moved#x)") for passage in passages(library))


@pytest.mark.parametrize(("own", "root"), [("/b", SITE), ("/docs/b", "https://x.example")])
def test_a_link_from_the_root_is_read_as_the_folders_links_to_its_own_pages_are(library, own, root):
    library.add("help", {"a.md": "[c](/elsewhere)", "b.md": f"[b]({own}#top)"}, url=SITE)
    assert [passage.text for passage in passages(library)] == [f"c ({root}/elsewhere)", f"b ({SITE}/b#top)"]


@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("a.mdx", "import Limit from '/parts/limit.md';\n\nSee:\n<Limit />"),
        ("a.md", "import Limit from '@site/help/parts/limit.md'\n\n<Tip>\n  <Limit/>\n</Tip>"),
        ("a.md", '!!! note\n\n    --8<-- "parts/limit.md"'),
        ("a.md", "--8<--\nhelp/parts/limit.md\n; other.md\n--8<--"),
        ("a.md", '{% include-markdown "./parts/limit.md" %}'),
        ("a.md", "```{include} parts/limit.md\n```"),
        ("a.rst", "Limits\n======\n\n.. include:: parts/limit.md\n   :start-after: The\n"),
    ],
)
def test_a_snippet_is_part_of_its_page_and_no_page_itself(library, name, page):
    library.add("help", {name: page, "parts/limit.md": "---\ntitle: Part\n---\nThe limit is five."})
    assert library.sync().sources[0].left_out == {"included in other pages": 1}
    [result] = library.search("five")["results"]
    assert (result["source"], result["text"].endswith("limit is five.")) == (name, True)
    library.write({"help/parts/limit.md": "The limit is six."})
    library.sync()
    assert (library.found("five"), library.found("six")) == ([], [name])


def test_a_snippet_gets_its_props_and_gives_only_the_part_asked_for(library):
    page = """import Hi from "./hi.mdx"\nimport { size } from "./hi.mdx"\n\n<Hi who="Ann" /> Take {size}.\n
--8<-- "code.py:shown"\n\n```\n<Hi />\n```"""
    code = "unsaid\n# --8<-- [start:shown]\nrun()\n# --8<-- [end:shown]\nunsaid"
    library.add(
        "help", {"a.mdx": page, "hi.mdx": "export const size = 7\n\nHi {props.who}.", "code.py": code}
    )
    assert [passage.text for passage in passages(library)] == [
        "Hi Ann.\n\nTake 7.\n\nrun()\n\n```\n<Hi />\n```"
    ]


@pytest.mark.guarantee("G2")
@pytest.mark.parametrize(
    "path", ["../outside.md", "globex/a.md", "staff.md", "draft.md", "link.md", ".env", "own.md"]
)
@pytest.mark.parametrize("how", ['--8<-- "{}"', ".. include:: {}"])
def test_an_include_reaches_nothing_that_the_pages_readers_may_not_see(library, path, how):
    name = "a.rst" if how.startswith("..") else "a.md"
    hidden = {
        "staff.md": "---\naudience: staff\n---\nmerger",
        "draft.md": "---\ndraft: true\n---\nmerger",
        ".env": "merger",
    }
    library.write({"outside.md": "merger"})
    library.add(
        "help",
        {name: f"Text\n\n{how.format(path)}\n", **hidden} | ({path: "merger"} if path == "own.md" else {}),
    )
    library.add("help/globex", {"a.md": "merger"}, workspace="globex")
    (library.root / "help/link.md").symlink_to("../outside.md")
    refused = [page.name for page in library.sync().sources[0].skipped if "includes it" in page.reason]
    assert (library.found("merger"), refused) == (([name], []) if path == "own.md" else ([], [path]))


def test_includes_that_loop_or_multiply_stop(library):
    chain = {f"_{n}.md": f'--8<-- "_{n + 1}.md"\n' * 9 for n in range(8)} | {"_8.md": "x"}
    loop = {"a.md": 'alpha\n--8<-- "b.md"', "b.md": 'beta\n--8<-- "a.md"'}
    library.add("help", {**chain, **loop, "many.md": '--8<-- "_0.md"'}, generator="docusaurus")
    assert "over 1,000 files" in library.sync().sources[0].skipped[-1].reason
    assert library.found("beta") == ["a.md"]


def test_every_file_that_is_no_page_is_counted(library):
    files = ("a.md", "old/a.md", "b/old/c.md", "b/notes.txt", "_sources/a.rst.txt", "a.png", "b.PNG")
    pages = dict.fromkeys(files, "export") | {
        "stub.md": "---\ntitle: Stub\n---\n",
        "d.md": "---\ndraft: yes\n---\n",
    }
    library.add("help", pages, exclude=["./old/", "**/*.txt"])
    [report] = library.sync().sources
    assert report.left_out == {"excluded": 3, "marked as draft": 1, ".png": 2}
    assert [(page.name, page.reason) for page in report.skipped] == [("stub.md", "it has no text")]
    assert library.found("export") == ["a.md", "b/old/c.md"]


def test_restructured_text_is_read_as_sphinx_shows_it(library):
    page = """Exports\n=======\n\n.. unsaid\n\nOpen :guilabel:`Save`, as :doc:`this <b>` says.\n
.. toctree::\n\n   unsaid\n\n.. only:: internal\n\n   unsaid\n\n.. raw:: html\n   :file: b.rst\n
Row limits\n----------\n\n.. deprecated:: 2.0\n\n   Use ``rows``.\n\n.. code-block:: sh\n   :linenos:\n\n   make *\n"""
    library.add("help", {"a.rst": page, "b.rst": ""}, url=SITE)
    assert [(passage.url, passage.text) for passage in passages(library)] == [
        (f"{SITE}/a.html", f"Open Save, as this ({SITE}/b.html) says."),
        (f"{SITE}/a.html#row-limits", "Deprecated since version 2.0\n\nUse rows.\n\n```\nmake *\n```"),
    ]


def test_an_exclude_pattern_can_be_taken_back(library):
    library.add(
        "help", dict.fromkeys(("API/a.md", "API/start.md"), "export"), exclude=["api/*", "!**/start.md"]
    )
    library.sync()
    assert library.found("export") == ["API/start.md"]
