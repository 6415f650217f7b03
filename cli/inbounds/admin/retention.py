"""Apply `[retention] days` while a server, desk or worker runs."""

import logging
import threading
import time

from inbounds.config import Config
from inbounds_common.contract.grants import PurgeRequest
from inbounds_common.errors import InboundsError

log = logging.getLogger(__name__)

HOUR, DAY = 3600, 86400


def start_retention(config: Config) -> None:
    """Purge now and then daily, until the process ends. A purge that is cut short does no harm."""

    def apply_for_ever(days: float) -> None:
        while True:
            try:
                apply_retention(config, days)
                time.sleep(min(days, 1) * DAY)
            except InboundsError as error:
                log.error("[retention] could not be applied, and will be tried again in an hour. %s", error)
                time.sleep(HOUR)

    if days := config.retention.days:
        threading.Thread(target=apply_for_ever, args=[days], name="inbounds-retention", daemon=True).start()


def apply_retention(config: Config, days: float) -> None:
    """Purge what is too old from this config's stores. A remote server applies its own setting."""
    from inbounds.admin.purge import purge  # a server with no retention loads nothing of the runtime

    # On PostgreSQL a rewrite can stop calls for minutes.
    on_postgres = config.storage.url or config.storage.runtime_url
    request = PurgeRequest(before=max(0, time.time() - days * DAY), rewrite=not on_postgres)
    due = purge(config, "retention", request.model_copy(update={"preview": True}), remote_too=False)
    if due.runtime.tasks or (
        due.server and (due.server.audit_rows or due.server.grants or due.server.kept_calls)
    ):
        for why in purge(config, "retention", request, remote_too=False).left:
            log.warning("[retention] left something. %s", why)
