"""Purge what the server holds: its store, private skills and the index of private pages."""

from contextlib import ExitStack, suppress

from inbounds_common.contract.grants import Purged, PurgeRequest
from inbounds_common.database import NoStore, open_database, stray_copies
from inbounds_server.audit import retention
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.search.shelves import private_pages
from inbounds_server.settings import ServerSettings
from inbounds_server.skills import registry


def purge_server(settings: ServerSettings, actor: Actor, request: PurgeRequest) -> Purged:
    """Remove what the request names or, for a preview, count it. This blocks until it is done."""
    done, whole = Purged(), request.whole_workspace
    configured = {source.workspace for source in settings.docs if source.workspace}
    with ExitStack() as stack:
        stores = []
        with suppress(NoStore):
            stores.append(db := stack.enter_context(open_store(settings.storage, create=False)))
            db.migrate("skills", registry.MIGRATIONS)
            if request.preview:
                done = retention.preview(db, request)
                done.known_workspaces |= retention.known_workspaces(db, request.workspace)
            else:
                done = retention.purge(db, actor, request)
            if whole:
                with db.writing() as tx:
                    done.skills = registry.count_private(tx, whole)
                    if not request.preview:
                        registry.purge_workspace(tx, actor, whole)
        if whole:
            with suppress(NoStore):
                # Even before the first sync, the index must remember the purge.
                create = whole in configured and not request.preview
                stores.append(
                    docs := stack.enter_context(open_database(settings.storage, "docs", create=create))
                )
                done.pages = private_pages(docs, settings.docs, whole, erase=not request.preview)
            if done.pages:
                done.known_workspaces.add(whole)
        if request.rewrite and not request.preview:
            done.left = [why for db in stores if (why := db.rewrite())]
    done.known_workspaces |= configured
    done.left += stray_copies(settings.storage)
    return done
