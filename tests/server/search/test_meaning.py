import json
import shutil
from pathlib import Path

import pytest

from inbounds_common import hub
from inbounds_common.errors import InboundsError
from inbounds_server.search.settings import SearchSettings
from inbounds_server.search.shelves import private_pages
from tests.support import needs

MINILM = "Xenova/all-MiniLM-L6-v2"
PAGES = {
    "refunds.md": "# Refunds\nWe return a payment within ten days.",
    "members.md": "# Members\nAn owner invites colleagues by mail.\n## Roles\nEditors may export.",
    "codes.md": "# Appendix\nSee E4711 in the table of gardening tools.",
}


@pytest.fixture
def by_meaning():
    return SearchSettings(model=needs.model(MINILM))


@pytest.fixture
def model_folder(by_meaning, tmp_path):
    folder, _ = hub.model_files(MINILM, hub.ONNX, "")
    return Path(shutil.copytree(folder, tmp_path / "model", ignore=shutil.ignore_patterns("model.onnx")))


def test_a_page_is_found_with_none_of_its_words_and_a_code_still_comes_first(stored, by_meaning):
    stored.add("help", PAGES)
    stored.sync()
    assert stored.found("money back") == []

    stored.settings = by_meaning
    index = stored.index()
    assert "Only words" in stored.search("payment", index=index)["warning"]
    stored.sync()
    data = stored.search("money back", index=index)
    best = data["results"][0]
    assert (best["source"], best["coverage"], "warning" in data) == ("refunds.md", 0, False)
    assert 0.3 < best["similarity"] < 1
    assert stored.found("refund my payment E4711", index=index)[:2] == ["codes.md", "refunds.md"]
    assert stored.found("quantum chromodynamics", index=index) == []


def test_a_script_that_the_model_does_not_know_is_searched_by_words(library, by_meaning):
    library.add("help", PAGES | {"ru.md": "Возврат платежа занимает десять дней.", "zh.md": "退款需要十天。"})
    library.sync()
    by_words = [library.search(query)["results"] for query in ("возврат денег", "退款")]
    library.settings = by_meaning
    library.sync()
    index = library.index()
    assert [library.search(query, index=index)["results"] for query in ("возврат денег", "退款")] == by_words


def test_only_new_text_is_embedded_and_a_change_of_model_is_noticed(stored, model_folder):
    stored.settings = SearchSettings.model_validate({"model": "model"}, context={"folder": stored.root})
    stored.add("help", PAGES)
    assert [stored.sync().embedded for _ in range(2)] == [4, 0]
    stored.write({"help/members.md": PAGES["members.md"].replace("export", "download")})
    assert stored.sync().embedded == 1
    running = stored.index()
    before = stored.search("money back", index=running)

    with (model_folder / "onnx/model_quantized.onnx").open("ab") as weights:
        weights.write(b"\x32\x01x")  # a model's description, in protobuf
    assert [finding.level for finding in stored.index().check()] == ["ok", "warning"]
    assert stored.sync().embedded == 4
    after = stored.search("money back")
    assert after["results"] == before["results"] and after["index"] != before["index"]
    assert "restart" in stored.search("payment", index=running)["warning"]
    with stored.db.reading() as tx:
        assert len(tx.all("select digest from vectors")) == 4


@pytest.mark.guarantee("G2")
def test_unseen_pages_change_no_byte_and_a_purge_takes_their_vectors(stored, by_meaning):
    stored.settings = by_meaning
    stored.add("help", PAGES)
    stored.sync()
    index = stored.index()
    alone = json.dumps(stored.search("money back", index=index))
    stored.add("globex", {"deal.md": "Money back, always. " * 30}, workspace="globex")
    stored.tables.reverse()
    stored.sync()
    index = stored.index()
    assert "deal.md" in stored.found("money back", workspace="globex", index=index)
    assert json.dumps(stored.search("money back", index=index)) == alone

    assert [private_pages(stored.db, [], name) for name in ("globex", "Globex", "")] == [1, 0, 0]
    assert private_pages(stored.db, [], "globex", erase=True) == 1
    assert "deal.md" not in stored.found("money back", workspace="globex", index=index)
    assert json.dumps(stored.search("money back", index=index)) == alone
    with stored.db.reading() as tx:
        assert len(tx.all("select digest from vectors")) == 4


def test_without_its_model_a_sync_stops_and_a_search_goes_on_by_words(library, model_folder):
    library.settings = SearchSettings(model=str(model_folder))
    library.add("help", PAGES)
    library.sync()
    (model_folder / "onnx/model_quantized.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InboundsError, match="cannot be used as"):
        library.sync()
    shutil.rmtree(model_folder)
    with pytest.raises(InboundsError, match="no folder"):
        library.sync()
    data = library.search("payment")
    assert (data["results"][0]["source"], "Only words" in data["warning"]) == ("refunds.md", True)


def test_a_multilingual_model_finds_an_english_page_for_a_russian_question(library):
    needs.module("sentence_transformers")
    library.settings = SearchSettings(
        model=needs.model("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    )
    library.add("help", PAGES)
    library.sync()
    index = library.index()
    assert library.found("Как вернуть деньги?", index=index)[0] == "refunds.md"
    assert library.found("如何邀请同事", index=index)[0] == "members.md"


def test_search_by_words_works_while_a_first_sync_is_still_embedding(stored, by_meaning):
    stored.settings = by_meaning
    stored.add("help", PAGES)
    running, meanwhile = stored.index(), []
    stored.sync(
        lambda doing, done, total: total and meanwhile.append(stored.search("payment", index=running))
    )
    assert meanwhile[0]["results"][0]["source"] == "refunds.md"
    assert "Only words" in meanwhile[0]["warning"]
    assert stored.found("money back", index=running)[0] == "refunds.md"


def test_a_model_without_the_extra_says_how_to_install_it(library, monkeypatch):
    monkeypatch.setattr("inbounds_server.search.index.find_spec", lambda name: None)
    library.add("help", PAGES)
    library.sync()
    library.settings = SearchSettings(model=MINILM)
    with pytest.raises(InboundsError, match=r"uv tool install .*\[search\]"):
        library.sync()
    assert library.found("payment") == ["refunds.md"]
    assert library.index().check()[-1].level == "fault"


def test_vectors_of_an_earlier_release_still_find_pages_and_are_renewed(stored, by_meaning):
    stored.settings = by_meaning
    stored.add("help", PAGES)
    stored.sync()
    fresh = stored.search("money back")
    with stored.db.writing() as tx:
        tx.execute("update vectors set opening = null")
    old = stored.search("money back")
    assert (old["results"][0]["source"], "warning" in old) == ("refunds.md", False)
    assert stored.sync().embedded == 4
    assert stored.search("money back") == fresh


def test_a_sync_cut_short_while_embedding_says_so_and_the_next_one_finishes(library, by_meaning):
    def interrupt(doing, done, total):
        if total:
            raise KeyboardInterrupt

    library.settings = by_meaning
    library.add("help", PAGES)
    library.sync()
    library.write({"help/login.md": "# Signing in\nReset your password by mail."})
    with pytest.raises(KeyboardInterrupt):
        library.sync(interrupt)
    index = library.index()
    assert library.found("money back", index=index)[0] == "refunds.md"
    assert library.found("password", index=index)[0] == "login.md"
    assert "Only words" in library.search("password", index=index)["warning"]
    assert library.sync().embedded == 1
    data = library.search("forgot my credentials", index=index)
    assert (data["results"][0]["source"], "warning" in data) == ("login.md", False)


def test_a_purge_while_embedding_leaves_no_vectors(library, by_meaning):
    library.settings = by_meaning
    library.add("globex", PAGES, workspace="globex")
    library.sync(lambda doing, done, total: total and private_pages(library.db, [], "globex", erase=True))
    with library.db.reading() as tx:
        assert tx.all("select digest from vectors") == []
