"""The tool `search_docs`, which searches the index of the docs."""

import hashlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

import anyio.to_thread
from pydantic import Field

from inbounds_common.contract.tools import Arguments, Code, Failure, Json
from inbounds_common.database import Database, NoStore, Row, Transaction
from inbounds_common.database.stores import open_database, url_of
from inbounds_common.errors import Finding, InboundsError, StoreError, needs_extra
from inbounds_common.languages import language_of
from inbounds_common.settings import Storage
from inbounds_common.times import to_iso
from inbounds_server.core.gate import Tool
from inbounds_server.core.visibility import Scope
from inbounds_server.search.ranking import LoadedShelf, Ranking, page_results, search_results
from inbounds_server.search.settings import WORDS_ONLY, DocsSource, SearchSettings
from inbounds_server.search.shelves import MIGRATIONS, Shelf, placeholders, shelves_of
from inbounds_server.search.words import ANALYSER

if TYPE_CHECKING:
    from inbounds_server.search.embeddings import Encoder, Vector

log = logging.getLogger("inbounds.docs")

STALE_AFTER_DAYS = 30
_RETRY_MODEL_SECONDS = 300
_RUN_SYNC = "Run `inbounds docs sync`."
_SYNC = "An operator must run `inbounds docs sync`"
_NO_SOURCES = "This server has no documentation for this workspace. Its operator can add [[docs]]."
_NOT_INDEXED = (
    f"Documentation has not been indexed, so a search cannot tell what it holds. {_SYNC}, and restart the"
    " server if [[docs]] has changed."
)
_UNREADABLE = f"The documentation's index cannot be read. {_SYNC}, which rebuilds a damaged one."
_WORDS_ONLY = (
    "Only words were matched, not meaning, on some or all pages. Unless a sync is under way, an operator must run"
    " `inbounds docs sync`, and restart the server if [search] has changed."
)


class DocsIndex:
    def __init__(
        self, store: Database | Storage, sources: Sequence[DocsSource], search: SearchSettings = WORDS_ONLY
    ) -> None:
        """Given a `Storage`, open the index on first use, so that a damaged one stops nothing else."""
        self._store, self._settings, self._model = store, search, search.model
        self._shelves = shelves_of(sources)
        self._db: Database | None = None
        self._loaded: dict[str, LoadedShelf] = {}
        self._encoder: Encoder | None = None
        self._load_model_at = 0.0
        self._opening, self._loading = threading.Lock(), threading.Lock()

    async def search(
        self, scope: Scope, query: str, limit: int, source: str | None = None, language: str = ""
    ) -> Json | Failure:
        """Search the shelves that `scope` may see. No other shelf is opened."""
        shelves = [shelf for shelf in self._shelves if shelf.is_open_to(scope)]
        if not shelves:
            return Failure(Code.UNAVAILABLE, _NO_SOURCES, not_configured=True)
        asked = SearchDocs.model_construct(query=query, limit=limit, source=source or "", language=language)
        try:
            return await anyio.to_thread.run_sync(self._search, shelves, asked, abandon_on_cancel=True)
        except NoStore:
            return Failure(Code.UNAVAILABLE, _NOT_INDEXED)
        except StoreError as error:
            log.warning("Docs: %s", error)
            return Failure(Code.UNAVAILABLE, _UNREADABLE)

    def check(self) -> list[Finding]:
        """Say whether the index is up to date with the config, and how old it is."""
        subject, minutes = "docs index", self._settings.sync_minutes
        ids = {shelf.id for shelf in self._shelves}
        if not ids:
            return [Finding(subject, "warning", "There are no sources.", "Add [[docs]] to the config.")]
        try:
            with self._open().reading() as tx:
                now, rows = tx.now(), {row["id"]: row for row in tx.all("select * from shelves")}
                pages = tx.all("select count(*) as n from pages")[0]["n"]
        except NoStore:
            rows = {}
        except StoreError as error:
            return [Finding(subject, "fault", f"{error}.", f"{_RUN_SYNC} It rebuilds a damaged index.")]
        if missing := ", ".join(s.source.name for s in self._shelves if s.is_main and s.id not in rows):
            return [Finding(subject, "fault", f"Not indexed as now configured: {missing}.", _RUN_SYNC)]
        synced = min(row["synced_at"] for row in rows.values())
        detail = f"{pages:,} pages, synced {_ago(now - synced)} ago, at {to_iso(synced)}."
        doubts = {
            "It still stores a removed source.": rows.keys() - ids,
            "Another version of inbounds made it.": any(row["analyser"] != ANALYSER for row in rows.values()),
            "Syncs were missed. `sync_minutes` acts only while `serve`, `desk` or `worker` runs.": (
                minutes and now - synced > max(3 * 60 * minutes, 600)
            ),
            "It is empty or old.": not pages or now - synced > STALE_AFTER_DAYS * 86400,
        }
        if doubt := next(filter(doubts.get, doubts), None):
            return [Finding(subject, "warning", f"{detail} {doubt}", _RUN_SYNC)]
        models = {row["model"] for row in rows.values()}
        return [Finding(subject, "ok", detail), *([_check_model(self._model, models)] if self._model else [])]

    def load_model(self) -> "Encoder | None":
        """Load the model if it is not loaded. Without it, search goes on by words."""
        with self._loading:
            if self._model and self._encoder is None and time.monotonic() >= self._load_model_at:
                try:
                    self._encoder = load_encoder(self._model)
                except InboundsError as error:
                    log.warning("Docs are searched by words only. %s", error)
                    self._load_model_at = time.monotonic() + _RETRY_MODEL_SECONDS
            return self._encoder

    def close(self) -> None:
        if self._db is not None and self._db is not self._store:
            self._db.close()
        self._db = None

    def _open(self) -> Database:
        with self._opening:
            if self._db is None:
                store = self._store
                self._db = open_database(store, "docs", create=False) if isinstance(store, Storage) else store
                try:
                    self._db.migrate("docs", MIGRATIONS)
                except StoreError:
                    self.close()
                    raise
            return self._db

    def _search(self, shelves: list[Shelf], asked: "SearchDocs") -> Json | Failure:
        encoder, query = self.load_model(), asked.query
        meaning = encoder.encode_query(query) if encoder else None
        if self._db is not None and isinstance(self._store, Storage) and url_of(self._store, "docs") is None:
            with suppress(StoreError), self._open().reading() as tx:
                return self._answer(tx, shelves, asked, meaning)
            with self._opening:  # a rebuilt index is a new file
                self.close()
        with self._open().reading() as tx:
            return self._answer(tx, shelves, asked, meaning)

    def _answer(
        self, tx: Transaction, shelves: list[Shelf], asked: "SearchDocs", meaning: "Vector | None"
    ) -> Json | Failure:
        ids = [shelf.id for shelf in shelves]
        rows = {
            row["id"]: row for row in tx.all(f"select * from shelves where id in ({placeholders(ids)})", *ids)
        }
        for gone in set(ids) - rows.keys():
            self._loaded.pop(gone, None)
        if not rows:
            return Failure(Code.UNAVAILABLE, _NOT_INDEXED)
        loaded = [self._load(tx, shelf, rows[shelf.id]) for shelf in shelves if shelf.id in rows]
        vectors = [shelf.vectors for shelf in loaded if shelf.pages]
        ranked = Ranking(tx, loaded, asked.query, meaning if all(vectors) else None)
        if asked.source:
            found = page_results(tx, ranked, asked.source, asked.limit)
        else:
            language = asked.language[:2].lower() or language_of(asked.query)
            found = search_results(tx, ranked, asked.limit, language)
        contents = " ".join(
            (row["digest"] or row["version"]) + (row["model"] or "") for row in map(rows.get, ids) if row
        )
        data = {
            "terms": [word.text for word in ranked.words],
            **found,
            "index": hashlib.sha256(contents.encode()).hexdigest()[:12],
        }
        if any(shelf.is_main and shelf.id not in rows for shelf in shelves):
            incomplete = {**data, "warning": f"These results are incomplete. {_NOT_INDEXED}"}
            return incomplete if data["results"] else Failure(Code.UNAVAILABLE, _NOT_INDEXED)
        is_embedded = all(of_shelf and of_shelf.is_complete for of_shelf in vectors)
        return {"warning": _WORDS_ONLY, **data} if self._model and not is_embedded else data

    def _load(self, tx: Transaction, shelf: Shelf, row: Row) -> LoadedShelf:
        # Vectors of another model mean nothing beside this one's.
        model = row["model"] if self._encoder and row["model"] == self._encoder.fingerprint else None
        loaded, version = self._loaded.get(shelf.id), f"{row['version']} {model}"
        if loaded is None or loaded.version != version:
            vectors = self._encoder.vectors_of(tx, shelf.id) if self._encoder and model else None
            loaded = self._loaded[shelf.id] = LoadedShelf(tx, shelf, version, vectors)
        return loaded


def has_model_libraries() -> bool:
    return all(map(find_spec, ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")))


def load_encoder(model: str) -> "Encoder":
    if not has_model_libraries():
        raise needs_extra("search", "[search] model")
    from inbounds_server.search.embeddings import Encoder

    return Encoder(model)


@asynccontextmanager
async def open_docs(
    storage: Storage, sources: Sequence[DocsSource], search: SearchSettings
) -> AsyncIterator[DocsIndex]:
    """Open the index and load its model, so that no ticket's time goes into that."""
    with closing(DocsIndex(storage, sources, search)) as index:
        if search.model and sources:
            await anyio.to_thread.run_sync(index.load_model, abandon_on_cancel=True)
        yield index


_PASSAGE = ("source", "title", "url", "text", "audience")
_RESULT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in _PASSAGE},
    "required": _PASSAGE,
}
_DATA = {"properties": {"results": {"type": "array", "items": _RESULT}}, "required": ["results"]}


class SearchDocs(Arguments):
    """Search the documentation that this workspace may see, by keywords, a question or an exact error code.
    Returns `results` (`source`, `title`, `url`, `text`, `audience`): up to three passages of the best page, then
    part of one from each other page. A hit does not mean that it answers the question.
    With `source`, returns the passages of that page that fit `query`, and `sections_left_out`. Text whose audience
    is `staff` must not reach the customer. Costs one attempt. Errors: INVALID_ARGUMENT, TIMEOUT, UNAVAILABLE, and
    the grant's BUDGET_EXHAUSTED, DEADLINE_EXCEEDED and GRANT_CLOSED."""

    tool = "search_docs"
    query: str = Field(
        min_length=1, max_length=2000, description="Keywords, a question, or an exact error code."
    )
    limit: int = Field(default=5, ge=1, le=10, description="The most results to return.")
    source: str = Field(
        default="",
        max_length=1000,
        description="A result's `source`, to read more of that page. For a section, put its name in `query`.",
    )
    language: str = Field(
        default="",
        max_length=12,
        description="Prefer pages in this language, such as `de`. By default, that of `query`.",
    )


def docs_tool(index: DocsIndex) -> Tool:
    return Tool(
        SearchDocs,
        _DATA,
        lambda scope, asked: index.search(scope, asked.query, asked.limit, asked.source, asked.language),
    )


def _ago(seconds: float) -> str:
    size, unit = (
        (86400, "days") if seconds >= 2 * 86400 else (3600, "hours") if seconds >= 7200 else (60, "min")
    )
    return f"{max(seconds, 0) // size:.0f} {unit}"


def _check_model(model: str, indexed_with: set[str | None]) -> Finding:
    try:
        if indexed_with == {(encoder := load_encoder(model)).fingerprint}:
            return Finding("search model", "ok", f"Docs are also searched by meaning, with {encoder.name}.")
    except InboundsError as error:
        return Finding("search model", "fault", str(error), "Until then, only words are matched.")
    detail = f"The index was not made with {model}, so only words are matched."
    return Finding("search model", "warning", detail, _RUN_SYNC)
