import pytest

LONG_CODE = "```\n" + "setting = 1\n" * 400 + "rare_flag = 2\n```"


def urls(library, query, **options):
    return [result["url"] for result in library.search(query, **options)["results"]]


def test_the_strongest_page_gives_up_to_three_passages_and_does_not_fill_the_results(library):
    long = "".join(f"## Part{n}\nExport needs a role{' or role' * (n == 2)}.\n" for n in range(6))
    library.add("help", {"long.md": long, "b.md": "Export.\n## More\nExport.", "c.md": "Export."})
    library.sync()
    assert urls(library, "export role")[0] == "long.md#part2"
    assert library.found("export role", limit=5) == ["long.md"] * 3 + ["b.md", "c.md"]
    assert library.found("export role", limit=2) == ["long.md", "b.md"]


def test_a_weaker_page_gives_the_paragraph_that_fits_with_its_example(library):
    filler = "Nothing of note is said here. " * 12
    weak = f"{filler}\n\nSet the quota so:\n\n```\nlimit = 5\n\nsave()\n```\n\n{filler}"
    library.add("help", {"a.md": f"# Quota size\n{filler}\n\n{filler}", "b.md": weak})
    library.sync()
    best, second = library.search("quota size")["results"]
    assert (best["text"].count("Nothing"), "truncated" in best) == (24, False)
    assert (second["text"], second["truncated"]) == (
        "Set the quota so:\n\n```\nlimit = 5\n\nsave()\n```",
        True,
    )


def test_long_code_is_folded_in_a_search_and_whole_when_its_section_is_read(library):
    library.add("help", {"a.md": f"## Config\nUse this.\n\n{LONG_CODE}\n## Flags\nFlags are config too."})
    library.sync()
    found = library.search("rare_flag")["results"][0]
    assert "401 lines of code are left out" in found["text"] and found["text"].endswith("rare_flag = 2]")
    assert library.search("rare_flag", source="a.md")["results"][0]["text"] == f"Use this.\n\n{LONG_CODE}"
    assert "```" not in library.search("flags config", source="a.md")["results"][1]["text"]


def test_a_short_page_is_read_whole_and_a_long_one_by_rank(stored):
    long = "".join(f"## Part {n}\nword{n} {'filler ' * 200}\n" for n in range(30))
    stored.add("help", {"a.md": "## One\nFirst\n## Two\nSecond", "long.md": long})
    stored.add("acme", {"a.md": "Private"}, workspace="acme")
    stored.sync()

    def read(query, source, **scope):
        data = stored.search(query, source=source, **scope)
        return [result["text"].split()[0] for result in data["results"]], data["truncated"]

    assert read("second", "a.md") == read("neither", "a.md") == (["First", "Second"], False)
    assert read("private", "a.md") == (["Private"], False)
    assert read("private", "a.md", workspace="globex") == (["First", "Second"], False)
    assert read("word3 part 20", "long.md") == (["word20", "word3"], True)
    assert read("neither", "long.md") == (["word0", "word1"], True)
    assert read("first", "../a.md") == ([], False)
    left_out = stored.search("word20", source="long.md")["sections_left_out"]
    assert left_out == [f"Part {n}" for n in range(30) if n != 20]


@pytest.mark.parametrize(
    ("weight", "first"),
    [(1, "api/jobs.md"), ({"api/**": 0.3}, "how.md"), ({"**": 0.1, "api": 2, "how.md": 9}, "how.md")],
)
def test_a_weight_moves_pages_down_but_not_past_an_error_code(library, weight, first):
    pages = {
        "api/jobs.md": "Retry jobs: retry. JOB_LOST",
        "how.md": "You can retry failed jobs from the list.",
    }
    library.add("help", pages, weight=weight)
    library.sync()
    assert library.found("retry jobs")[0] == first
    assert library.found("retry jobs JOB_LOST")[0] == "api/jobs.md"


def test_a_source_has_a_weight_too_which_needs_no_sync(library):
    library.add("forum", {"a.md": "Retry jobs: retry."})
    library.add("help", {"b.md": "You can retry failed jobs from the list."})
    library.sync()
    assert library.found("retry jobs") == ["a.md", "b.md"]
    library.tables[0]["weight"] = 0.2
    assert library.found("retry jobs") == ["b.md", "a.md"]


@pytest.mark.parametrize(
    "paths",
    [
        ("v10/a.md", "v9/a.md", "v9/removed.md", "next/a.md"),
        ("a.md", "1.4/a.md", "2.x/a.md"),
        ("en/stable/a.rst", "en/latest/a.rst", "en/3.1/a.rst"),
        ("versioned_docs/version-1.10/a.md", "versioned_docs/version-1.9/a.mdx", "docs/a.md"),
    ],
)
def test_only_the_current_version_is_indexed(library, paths):
    library.add("help", dict.fromkeys(paths, "The limit."))
    assert library.sync().sources[0].left_out == {"of another version": len(paths) - 1}
    assert library.found("limit") == [paths[0]]


def test_versions_in_sources_of_their_own_are_one_page_and_release_notes_are_not(library):
    library.add("v1", {"a.md": "The limit is a limit."})
    library.add(
        "v2", {"a.md": "A larger limit.", "notes/1.0/index.md": "Fixed.", "notes/1.1/index.md": "Fixed."}
    )
    library.sync()
    assert [result["text"] for result in library.search("limit")["results"]] == ["A larger limit."]
    assert len(library.found("fixed")) == 2


@pytest.mark.parametrize(
    "layout", ["{}/keys.md", "keys.{}.md", "i18n/{}/docusaurus-plugin-content-docs/current/k.md"]
)
@pytest.mark.parametrize(
    ("query", "language"),
    [("Where is my apiKey?", "en"), ("apiKey", "en"), ("Wo ist mein apiKey?", "de"), ("где apiKey", "ru")],
)
def test_one_translation_is_given_in_the_questions_language(library, layout, query, language):
    texts = {
        "de": "apiKey kopieren.",
        "ru": "Скопируйте apiKey.",
        "en": "Copy apiKey from Settings, and guard it.",
    }
    library.add("help", {layout.format(code): text for code, text in texts.items()})
    library.sync()
    assert library.found(query) == [layout.format(language)]
    assert library.found(query, language="de-AT") == [layout.format("de")]


def test_the_folders_of_two_departments_are_no_translations(library):
    library.add("help", {"hr/leaving.md": "Return the badge.", "it/leaving.md": "Return the laptop."})
    library.sync()
    assert len(library.found("return")) == 2
