"""nDCG@10 of docs search with a model, by words alone and of bm25s, on XQuAD and on two real help centres.

python -m benchmarks.search_quality [DATA]    DATA holds search/xquad-* and docs/*; default ../shared/data

It exits 1 if words alone score over 0.05 below bm25s, or the model over 0.05 below words alone.
"""

import csv
import json
import math
import re
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import mean

import anyio
import Stemmer

from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage
from inbounds_server.core.visibility import Scope
from inbounds_server.search.index import DocsIndex
from inbounds_server.search.settings import WORDS_ONLY, FolderSource, SearchSettings
from inbounds_server.search.sync import sync_docs

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir(), "inbounds-search-benchmarks")
BY_MEANING = SearchSettings(model="Xenova/all-MiniLM-L6-v2")
SITES = ("plausible", "triggerdev")


def ndcg(rankings, questions):
    def gain(ranks):
        return sum(1 / math.log2(rank + 2) for rank in ranks)

    return mean(
        gain(rank for rank, page in enumerate(ranking[:10]) if page in right) / gain(range(len(right)))
        for ranking, (_, right) in zip(rankings, questions, strict=True)
    )


@contextmanager
def searcher(folder, search, store):
    """Yields a function from questions to rankings. `store` keeps the index, so a second run embeds nothing."""
    sources = [
        FolderSource.model_validate(
            {"kind": "folder", "path": folder.name}, context={"folder": folder.parent}
        )
    ]

    async def rank(index, questions):
        answers = [await index.search(Scope("acme"), question, 10) for question, _ in questions]
        return [list(dict.fromkeys(result["source"] for result in answer["results"])) for answer in answers]

    with open_database(Storage(path=store), "docs") as db:
        sync_docs(sources, db, search=search)
        yield partial(anyio.run, rank, DocsIndex(db, sources, search))


def ours(folder, questions, search=WORDS_ONLY, store=None):
    with tempfile.TemporaryDirectory() as scratch, searcher(folder, search, store or scratch) as rank:
        return rank(questions)


def theirs(folder, questions, language):
    """Whole files, with the stop words and stemmer that bm25s recommends."""
    import bm25s

    def tokens(texts):
        return bm25s.tokenize(
            texts, stopwords=language, stemmer=Stemmer.Stemmer(language), show_progress=False
        )

    pages = read_pages(folder)
    names, index = list(pages), bm25s.BM25()
    index.index(tokens(list(pages.values())), show_progress=False)
    found, _ = index.retrieve(tokens([question for question, _ in questions]), k=10, show_progress=False)
    return [[names[number] for number in row] for row in found]


def read_pages(folder):
    return {p.relative_to(folder).as_posix(): p.read_text("utf-8") for p in sorted(folder.rglob("*.*"))}


def read_table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"))


def xquad(data, folder):
    """Writes each paragraph to `folder` as a page, and returns the questions."""

    def lines(name):
        return [json.loads(line) for line in (data / name).read_bytes().splitlines()]

    for paragraph in lines("corpus.jsonl"):
        (folder / f"{paragraph['id']}.txt").write_text(paragraph["text"], "utf-8")
    right = {row["query-id"]: {f"{row['corpus-id']}.txt"} for row in read_table(data / "qrels.tsv")}
    return [(query["text"], right[query["id"]]) for query in lines("queries.jsonl")]


def support_questions(site, file="search_questions.tsv"):
    rows = read_table(HERE / file)
    return [(row["question"], set(row["pages"].split())) for row in rows if row["site"] == site]


def link_texts(folder):
    """The words with which the site's own authors link to a page, as questions for that page."""
    pages = read_pages(folder)
    by_address = {name.rpartition(".")[0]: name for name in pages}
    right = {}
    for text in pages.values():
        for words, address in re.findall(r"\[([\w ]+ \w+)\]\(/?([\w/-]+)(?:\.mdx?)?(?:#[\w-]+)?\)", text):
            if address in by_address:
                right.setdefault(words.lower(), set()).add(by_address[address])
    return sorted(right.items())


def with_importers(folder, questions):
    """A snippet is now read as part of the pages that import it, so those are the right ones."""
    pages = read_pages(folder)

    def shown_in(page):
        return {name for name, text in pages.items() if f'"/{page}"' in text} or {page}

    return [(question, set().union(*map(shown_in, right))) for question, right in questions]


def report(name, folder, questions, language):
    words = ndcg(ours(folder, questions), questions)
    meaning = ndcg(ours(folder, questions, BY_MEANING, CACHE / folder.name), questions)
    peer = ndcg(theirs(folder, questions, language), questions) if language and find_spec("bm25s") else 0
    baseline = f"{peer:.3f}" if peer else "-"
    print(f"{name:<30}{len(questions):>9}{meaning:>12.3f}{words:>8.3f}{baseline:>8}", flush=True)
    if words < peer - 0.05 or meaning < words - 0.05:
        sys.exit(f"{name} is past the limit.")


def main(data):
    if not (data / "search").is_dir():
        sys.exit(f"{data} does not hold the data sets. The manual's page of measurements says what they are.")
    print(f"{'nDCG@10':<30}{'questions':>9}{'with model':>12}{'words':>8}{'bm25s':>8}")
    for site in SITES:
        folder = data / "docs" / site
        report(
            f"{site}, support questions", folder, with_importers(folder, support_questions(site)), "english"
        )
        held_out = support_questions(site, "search_questions_heldout.tsv")
        report(f"{site}, held out", folder, with_importers(folder, held_out), "english")
        if len(links := link_texts(folder)) >= 20:  # among fewer, one question could decide the limit
            report(f"{site}, link texts", folder, links, "english")
    # bm25s does not split Chinese into words, so it is no baseline there.
    for code, language in (("en", "english"), ("ru", "russian"), ("zh", None)):
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, f"xquad-{code}")).mkdir()
            report(f"XQuAD {code}", folder, xquad(data / "search" / folder.name, folder), language)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parents[1] / "shared" / "data")
