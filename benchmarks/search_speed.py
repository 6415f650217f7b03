"""The first sync beside the first release's and fastembed, and search over 20,000 visible passages beside SQLite FTS5.

python -m benchmarks.search_speed [CHECKOUT]    of the first release; by default it is taken from git

The search by meaning embeds each query with the real model, over random vectors: they cost the same to
compare, and embedding 30,000 passages would take minutes.
"""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import accumulate
from pathlib import Path
from statistics import quantiles
from unittest.mock import patch

import anyio
import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

from benchmarks.replicas import command_of, older_checkout
from benchmarks.search_quality import BY_MEANING
from inbounds.config import load_config
from inbounds_common.database.stores import open_database
from inbounds_common.hub import ONNX, model_files
from inbounds_common.settings import Storage
from inbounds_server.core.visibility import Scope
from inbounds_server.search import embeddings
from inbounds_server.search.embeddings import MAX_TOKENS, Encoder
from inbounds_server.search.index import DocsIndex
from inbounds_server.search.settings import FolderSource
from inbounds_server.search.shelves import shelves_of, stored_passages
from inbounds_server.search.sync import sync_docs
from tests.support.needs import ROOT

# A public source and two private ones, whose pages each have 10 sections of about 90 words.
OWNERS = ["public", "acme", "globex"]
PAGES, SECTIONS, QUERIES, VOCABULARY = 1000, 10, 120, 50_000

rng = random.Random(1)
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORDS = ["".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))) for _ in range(VOCABULARY)]
ZIPF = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))


def words(count):
    return " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=count))


def write_firm(folder, pages):
    config = ""
    for owner in OWNERS:
        (folder / owner).mkdir()
        config += f'[[docs]]\nkind = "folder"\npath = "{owner}"\n'
        config += "" if owner == "public" else f'workspace = "{owner}"\n'
        for page in range(pages):
            sections = (
                f"## {words(3)}\n\n{words(25)}. See [{words(2)}](/{page}) or `{words(1)}`.\n\n"
                f"{words(60)}.\n\n"
                for _ in range(SECTIONS)
            )
            (folder / owner / f"{page}.md").write_text(f"# {words(4)}\n\n{''.join(sections)}")
    (folder / "inbounds.toml").write_text(config)


def timed_sync(folder, checkout, afresh=True):
    """Seconds on the clock, and of the processor."""
    if afresh:
        shutil.rmtree(folder / ".inbounds", ignore_errors=True)
    started, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([*command_of(checkout), "docs", "sync"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started, sum(os.times()[2:4]) - used


def add_random_vectors(sources, db):
    numbers = np.random.default_rng(1)
    with patch.object(embeddings._Onnx, "text", lambda self, text: numbers.standard_normal((2, 384))):
        sync_docs(sources, db, search=BY_MEANING)


async def longest_pause(index, queries):
    """Of the event loop, in milliseconds, while it searches."""
    pauses = []

    async def tick():
        while True:
            started = time.perf_counter()
            await anyio.sleep(0.001)
            pauses.append(time.perf_counter() - started - 0.001)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        for query in queries:
            await index.search(Scope("acme"), query, 5)
        tasks.cancel_scope.cancel()
    return max(pauses) * 1000


def build_fts5(fts, db, sources):
    """`everyone` filters a shared index, which lets workspaces sway each other's order. `alone` holds only
    the visible passages, which would take a copy of the public ones for each workspace."""
    seen = {shelf.id for shelf in shelves_of(sources) if shelf.is_open_to(Scope("acme"))}
    with db.reading() as tx:
        stored = tx.all("select shelf, title, section, text from passages")
    everyone = [(f"{row['title']} {row['section']}", row["text"], row["shelf"] in seen) for row in stored]
    alone = [row for row in everyone if row[2]]
    for table, rows in (("everyone", everyone), ("alone", alone)):
        fts.execute(
            f"create virtual table {table} using fts5(title, text, visible unindexed, tokenize=porter)"
        )
        fts.executemany(f"insert into {table} values (?, ?, ?)", rows)
        fts.execute(f"insert into {table} ({table}) values ('optimize')")
    fts.commit()
    return len(everyone), len(alone)


async def time_searches(indexes, fts, queries):
    async def search(name, query):
        if name in indexes:
            return (await indexes[name].search(Scope("acme"), query, 5))["results"]
        sql = f"select title, text from {name}(?) where visible order by bm25({name}, 3) limit 5"
        return fts.execute(sql, [" OR ".join(query.split())]).fetchall()

    seconds = {name: [] for name in (*indexes, "everyone", "alone")}
    for query in queries:  # in turns, so that a busy machine slows all alike
        for name, times in seconds.items():
            started = time.perf_counter()
            found = await search(name, query)
            times.append(time.perf_counter() - started)
            assert found, query
    return {name: quantiles(times, n=20)[-1] * 1000 for name, times in seconds.items()}


def compare_embedding(folder):
    """A whole first sync of our own manual, beside fastembed when it only embeds the same passages. Both use
    every core and load the model, and are timed by the clock.

    fastembed's own build of this model has 32-bit weights, so it is timed with those and with our 8-bit ones."""
    sources, name = [FolderSource(kind="folder", path=ROOT / "docs")], BY_MEANING.model
    files, quantized = model_files(name, ONNX, "")
    _, full = model_files(name, ["onnx/model.onnx"], "")
    with open_database(Storage(path=folder / "manual"), "docs") as db:
        started = time.perf_counter()
        sync_docs(sources, db, search=BY_MEANING)
        ours = time.perf_counter() - started
        with db.reading() as tx:
            passages = [passage for *_, passage in stored_passages(tx, shelves_of(sources)[0].id)]
    encoder = Encoder(name)
    texts = [next(iter(encoder.texts_of(passage).values())) for passage in passages]
    print(f"First sync with the model: {len(texts) / ours:.0f} passages a second, over {len(texts)}")
    for weights in (full, quantized):
        TextEmbedding.add_custom_model(
            weights, PoolingType.MEAN, True, ModelSource(hf=name), 384, model_file=weights
        )
    leads = []
    for how, weights, tokens, options in (
        (f"with 32-bit weights and {MAX_TOKENS} tokens, as it ships this model", full, MAX_TOKENS, {}),
        ("with our weights", quantized, None, {}),
        (f"with our weights, {MAX_TOKENS} tokens and no batches", quantized, MAX_TOKENS, {"batch_size": 1}),
    ):
        started = time.perf_counter()
        model = TextEmbedding(weights, specific_model_path=str(files))
        if tokens:
            model.model.tokenizer.enable_truncation(tokens)
        assert len(list(model.embed(texts, **options))) == len(texts)
        theirs = time.perf_counter() - started
        print(f"fastembed {how}: {len(texts) / theirs:.0f} a second; ours / theirs = {theirs / ours:.2f}")
        leads.append(theirs / ours)
    return leads[0] >= 2


def main(folder, pages):
    write_firm(folder, pages)
    with ExitStack() as stack:
        released = older_checkout(stack)
        rounds = [(timed_sync(folder, released), timed_sync(folder, ROOT)) for _ in range(2)]
    (old, old_cpu), (new, new_cpu) = map(min, zip(*rounds, strict=True))
    print(f"First sync: {new:.1f} s, and {old:.1f} s for the first release: {new / old:.2f}")
    print(
        f"The same in processor time: {new_cpu:.1f} s and {old_cpu:.1f} s: {new_cpu / old_cpu:.2f}",
        flush=True,
    )
    page = folder / "public" / "0.md"
    page.write_text(f"{page.read_text()}{words(20)}\n")
    print(f"Sync after one page changed: {timed_sync(folder, ROOT, afresh=False)[0]:.1f} s")

    config = load_config(folder)
    with open_database(config.storage, "docs") as db, closing(sqlite3.connect(folder / "fts5.db")) as fts:
        passages, visible = build_fts5(fts, db, config.docs)
        add_random_vectors(config.docs, db)
        indexes = {"words": DocsIndex(db, config.docs), "meaning": DocsIndex(db, config.docs, BY_MEANING)}
        queries = [words(rng.randint(2, 8)) for _ in range(QUERIES)]
        assert (
            "similarity" in anyio.run(indexes["meaning"].search, Scope("acme"), queries[0], 5)["results"][0]
        )
        p95 = anyio.run(time_searches, indexes, fts, queries)
        pause = anyio.run(longest_pause, indexes["meaning"], queries)

    print(f"{passages:,} passages, {visible:,} visible")
    print(f"Search p95: {p95['meaning']:.1f} ms with the model, {p95['words']:.1f} ms by words")
    print(f"Longest pause of the event loop during searches with the model: {pause:.1f} ms")
    for table, holds in (("everyone", "all passages, filtered"), ("alone", "only the visible passages")):
        print(f"FTS5 over {holds}: {p95[table]:.1f} ms; words / FTS5 = {p95['words'] / p95[table]:.2f}")
    return new < old and p95["words"] < p95["alone"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        held = [compare_embedding(Path(scratch)), main(Path(scratch), PAGES)]
    sys.exit(0 if all(held) else "We lost our lead over fastembed as it ships, the first release or FTS5.")
