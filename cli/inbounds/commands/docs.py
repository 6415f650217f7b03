"""`inbounds docs` indexes the documentation, and searches it as a workspace would."""

from contextlib import closing, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

import anyio
import click
from rich.padding import Padding
from rich.text import Text

from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import plain, print_json, print_table, stderr, stdout, tell
from inbounds_common.database import NoStore
from inbounds_common.errors import InboundsError
from inbounds_common.text import count_of

if TYPE_CHECKING:
    from inbounds.config import Config
    from inbounds_server.search.sync import SyncReport


@click.group()
@config_option
def docs() -> None:
    """Index and search the documentation."""


@docs.command()
@click.option(
    "--allow-empty",
    is_flag=True,
    help="Go ahead even if a source has lost all its pages, or a site over half.",
)
@config_option
@json_option
def sync(allow_empty: bool, as_json: bool) -> None:
    """Index what has changed in the [[docs]] sources. A source that fails keeps its old pages."""
    from inbounds_server.search.settings import SUFFIXES

    config = current_config()
    config.require_local("docs sync")
    report = _sync(config, allow_empty)
    if report.rebuilt:
        tell("The index was damaged, so it was built again.")
    if not config.docs and not report.failures:
        tell("The config has no [[docs]] sources, so the index is empty.")
    for source in report.sources:
        for page in source.skipped:
            tell(f"Skipped {page.name} in {source.source}: {page.reason}.")
        for page in source.for_staff:
            where = page.name if "://" in page.name else f"{source.source.rstrip('/')}/{page.name}"
            tell(f"{where} is for staff only: {page.reason}.")
        if counts := source.left_out.items():
            tell(f"Left out of {source.source}: {', '.join(f'{count:,} {what}' for what, count in counts)}.")
        if source.purged:
            tell(
                f"Left out {source.source}, since {source.workspace} was purged. Remove its [[docs]] table. "
                "To index it after all, sync once without that table, and add it again."
            )
        elif not source.pages:
            tell(f"{source.source} has no pages. In a folder, these are read: {', '.join(SUFFIXES)}.")
    if as_json:
        print_json(asdict(report))
    elif report.sources:
        print_table(
            ["Source", "Workspace", "Audience", "Pages", "Added", "Changed", "Removed"],
            [
                (s.source, s.workspace or "(all)", s.audience, s.pages, s.added, s.changed, s.removed)
                for s in report.sources
            ],
        )
    if report.failures:
        rest = "Only the other sources were synced." if report.sources else "The index is unchanged."
        raise InboundsError(" ".join([*report.failures, rest]))


def _sync(config: "Config", allow_empty: bool) -> "SyncReport":
    from inbounds_server.search.sync import sync_index
    from inbounds_server.service import workspaces_of

    def show(doing: str, done: int, total: int | None) -> None:
        so_far = f"{done:,} of {total:,}" if total else count_of(done, "page")
        line = f"{doing}: {so_far}" if done or total else doing
        if not stderr.is_terminal:
            if done % (200 if total else 1000) == 0:
                tell(line)
        elif done or total:
            status.update(Text(plain(line)))
            status.start()
        else:  # a download may follow, which draws its own progress
            status.stop()
            tell(line)

    known = workspaces_of(config)
    status = stderr.status("")
    try:
        return sync_index(
            config.storage, config.docs, config.search, show, allow_empty=allow_empty, workspaces=known
        )
    finally:
        status.stop()


@docs.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--workspace", required=True, help="Search what this workspace may see.")
@click.option(
    "--audience",
    type=click.Choice(["customer", "staff"], case_sensitive=False),
    default="customer",
    show_default=True,
    help="With staff, also search staff-only pages.",
)
@click.option("--limit", type=click.IntRange(1, 10), default=5, show_default=True, help="The most results.")
@click.option("--source", default="", help="Show the passages of the page that has this source.")
@config_option
@json_option
def search(
    query: tuple[str, ...], workspace: str, audience: str, limit: int, source: str, as_json: bool
) -> None:
    """Show what search_docs answers for a workspace."""
    from inbounds.admin.trail import reading_tasks
    from inbounds_common.contract.tools import Audience, Failure
    from inbounds_common.database.stores import open_database
    from inbounds_server.core.visibility import Scope
    from inbounds_server.search.index import DocsIndex, SearchDocs

    call = SearchDocs(query=" ".join(query), limit=limit, source=source)
    config = current_config()
    config.require_local("docs search")
    # With no index there is nothing to read, and the search says so.
    with (
        suppress(NoStore),
        open_database(config.storage, "docs", create=False),
        reading_tasks(config, "docs_search", workspace, create=True),
    ):
        pass
    with closing(DocsIndex(config.storage, config.docs, config.search)) as index:
        scope = Scope(workspace, Audience(audience))
        data = anyio.run(index.search, scope, call.query, call.limit, call.source)
        for_staff = None
        if not (isinstance(data, Failure) or data["results"] or source or audience == Audience.STAFF):
            for_staff = anyio.run(index.search, Scope(workspace, Audience.STAFF), call.query, 1, "")
    if isinstance(data, Failure):
        raise InboundsError(data.message)
    if as_json:
        print_json(data)
        return
    if "warning" in data:
        stdout.print(data["warning"], style="yellow")
    if isinstance(for_staff, dict) and for_staff["results"]:
        stdout.print("Only pages for staff match. Add --audience staff to see them.")
    elif not data["results"] and not source:
        stdout.print(plain(f"No page has any of: {', '.join(data['terms']) or '(no words)'}"))
    for number, result in enumerate(data["results"], start=1):
        title = " > ".join(filter(None, (result["title"], result["section"])))
        staff_only = " (staff only)" if result["audience"] == Audience.STAFF else ""
        matched = [*result["matched_terms"], *(f"part of {term}" for term in result["partly_matched_terms"])]
        stdout.print(plain(f"{number}. {title}{staff_only}"), style="bold")
        stdout.print(plain(f"   {result['url']}"), style="cyan", soft_wrap=True)
        why = f"Matched {', '.join(matched) or 'no words'} ({result['coverage']:.0%})"
        similarity = f", similarity {result['similarity']:.2f}" if "similarity" in result else ""
        stdout.print(plain(f"   {why}{similarity}, in {result['source']}"), style="dim")
        stdout.print(Padding(plain(result["text"]), (1, 0, 1, 3), expand=False))
    if sections := data.get("sections_left_out"):
        stdout.print(plain(f"Sections left out: {'; '.join(sections)}"), style="yellow")
