import json
import random
from unittest.mock import ANY

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from benchmarks import search_quality
from inbounds_server.search.ranking import LoadedShelf, Ranking
from inbounds_server.search.shelves import shelves_of
from tests.support.needs import shared_data


@pytest.mark.parametrize(
    "code",
    ["EXPORT_ROLE_REQUIRED", "EXPORT-ROLE-REQUIRED", "ExportRoleRequired", "EXP-1042", "E1042", "EACCES"],
)
@pytest.mark.parametrize("query", ["{}", "export role required: '{}'.", "导出失败{}错误", "ошибка {} export"])
def test_an_exact_error_code_is_not_outranked_by_its_words(library, code, query):
    library.add(
        "help",
        {
            "decoy.md": "# Export role required 导出失败错误 ошибка\n" + "export role required exp 1042 " * 5,
            "longer.md": f"{code}_AGAIN export",
            "exact.md": f"# Other\n{'Filler text here. ' * 60}出现{code}时",
        },
    )
    library.sync()
    best = library.search(query.format(code))["results"][0]
    assert best["source"] == "exact.md"
    assert code in best["matched_terms"]


def test_a_query_that_only_names_a_page_gets_its_opening_and_not_its_shortest_section(library):
    page = f"# Enable backups\n\n{'They run each night. ' * 20}\n\n## Turn them off\n\nUntick Backups."
    library.add("help", {"backups.md": page})
    library.sync()
    assert library.search("enable backups")["results"][0]["section"] == ""
    assert library.search("untick backups")["results"][0]["section"] == "Turn them off"


def test_a_word_in_capitals_is_not_taken_for_an_error_code(library):
    pages = {
        "levels.md": "Log levels: ERROR, INFO.",
        "quota.md": "A quota error.",
        "a.md": "Any other error.",
    }
    library.add("help", pages)
    library.sync()
    assert library.found("ERROR: quota")[0] == "quota.md"


@pytest.mark.parametrize(
    ("query", "page"),
    [
        ("exporting invoice", "en.md"),
        ("ＥＸＰＯＲＴＳ", "en.md"),
        ("customer's", "en.md"),
        ("Выгрузки отчетов", "ru.md"),
        ("如何导出", "zh.md"),
        ("票", "zh.md"),
        ("role_required", "en.md"),
        ("billing", "en.md"),
    ],
)
def test_another_form_of_a_word_still_finds_the_page(library, query, page):
    english = "---\ntags: [billing]\n---\nCustomers exported invoices. ROLE_REQUIRED"
    library.add("help", {"en.md": english, "ru.md": "Выгрузка отчёта", "zh.md": "您可以导出发票。"})
    library.sync()
    assert library.found(query) == [page]


def test_a_weak_hit_does_not_pass_for_an_answer(library):
    library.add("help", {"a.md": "Exports need the editor role.", "b.md": "Exports are CSV files."})
    library.sync()
    data = library.search("How do I get the Editor ROLES?")
    assert data["terms"] == ["get", "Editor", "ROLES"]
    assert data["results"][0]["matched_terms"] == ["Editor", "ROLES"]
    assert library.search("editor role")["results"][0]["coverage"] == 1
    assert 0 < library.search("export kubernetes")["results"][0]["coverage"] < 0.2

    part = library.search("EXPORT_QUOTA_HIT")["results"][0]
    assert (part["matched_terms"], part["coverage"]) == ([], 0)
    assert part["partly_matched_terms"] == ["EXPORT_QUOTA_HIT"]
    assert library.search("kubernetes") == {"terms": ["kubernetes"], "results": [], "index": ANY}


def test_chinese_words_in_another_order_are_not_counted_as_missing(library):
    library.add("help", {"a.md": "发票可以导出。"})
    library.sync()
    [result] = library.search("导出发票")["results"]
    assert (result["matched_terms"], result["coverage"]) == (["导出", "发票"], 1)


def test_pages_with_no_words_do_not_break_a_search(library):
    library.add("help", {"-.md": "…", "a.md": ""})
    library.sync()
    assert library.found("export") == []


def test_no_query_is_taken_for_syntax(stored):
    stored.add("help", {"a.md": "Exports need a role."})
    stored.sync()
    index = stored.index()

    @given(st.text(st.characters(exclude_categories=()), max_size=40))
    @example('" OR * NEAR( ); -- %s ? \\ \x00 \ud800')
    @example("".join(map(chr, range(0x4E00, 0x4E00 + 1990))))
    @example("\ufdfa" * 1990)
    @example("x" * 1990)
    @settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
    def finds_the_page_despite(noise):
        data = stored.search(f"{noise} export", index=index)
        assert [result["source"] for result in data["results"]] == ["a.md"]
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()

    finds_the_page_despite()
    assert stored.search("?!", index=index) == {"terms": [], "results": [], "index": ANY}


def test_a_real_error_code_finds_the_passages_that_explain_it(library):
    library.add(shared_data("docs/triggerdev"), {}, url="https://trigger.dev/docs")
    library.sync()
    results = library.search("TASK_RUN_STALLED_EXECUTING")["results"]
    explaining = {result["url"]: result["text"] for result in results[:2]}
    assert (
        "If we don't receive a heartbeat within 5" in explaining["https://trigger.dev/docs/runs/heartbeats"]
    )
    assert explaining["https://trigger.dev/docs/troubleshooting#task-run-stalled-executing"].startswith(
        "If you see a TASK_RUN_STALLED_EXECUTING error it means that we didn't receive a heartbeat"
    )
    assert not any(result["matched_terms"] for result in results[2:])


@pytest.mark.parametrize("language", ["en", "ru", "zh"])
def test_ranking_does_not_fall_below_the_floor_on_xquad(language, tmp_path):
    questions = search_quality.xquad(shared_data(f"search/xquad-{language}"), tmp_path)
    assert search_quality.ndcg(search_quality.ours(tmp_path, questions), questions) >= 0.945


def test_skipping_pages_that_cannot_win_gives_the_order_of_scoring_them_all(library):
    rng, words = random.Random(5), ["export", "role", "quota", "plan", "E1042", "mail"]

    def section():
        return f"## S\n{' '.join(rng.choices(words, [30, 9, 3, 3, 1, 9], k=rng.randint(1, 12)))}\n"

    pages = {f"{n}.md": "".join(section() for _ in range(rng.randint(1, 5))) for n in range(80)}
    library.add("help", pages, weight={"1*": 0.4, "2*": 3})
    library.sync()
    with library.db.reading() as tx:
        shelf = LoadedShelf(tx, shelves_of(library.sources)[0], "", None)
        for query in ("export", "quota role", "export E1042", " ".join(words)):
            ranking = Ranking(tx, [shelf], query, None)
            hits = filter(ranking.best_score, shelf.pages.values())
            assert list(ranking.best_pages()) == sorted(hits, key=ranking.best_score, reverse=True) != []
