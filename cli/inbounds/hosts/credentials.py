"""The key that a host is given, and the secrets that its server will look for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from inbounds.config import Config
from inbounds.options import local_user
from inbounds.output.terminal import tell
from inbounds_common.contract.grants import EVERY_WORKSPACE
from inbounds_common.contract.tools import check_label
from inbounds_common.errors import InboundsError
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.settings import ServerSettings


@contextmanager
def new_key(
    config: Config, *, seat: str | None, workspace: str | None, workspaces: str | None
) -> Iterator[tuple[str, str]]:
    """Make a seat's or a workspace's key and yield its id and token. It is dropped if the block fails."""
    if config.server is not None:
        raise InboundsError(
            "Keys are made where the server's data is. Put yours in INBOUNDS_TOKEN, "
            "and leave out --seat and --workspace."
        )
    wanted = tuple(check_label(name.strip()) for name in (workspaces or "").split(",") if name.strip())
    if workspaces is not None and not wanted:
        raise InboundsError("--workspaces names no workspace. Write A,B, or '*' for all.")
    actor = Actor(local_user(), "local")
    with open_store(config.storage) as db, db.writing() as tx:
        if seat is None:
            yield keys.create(tx, actor, "workspace", workspaces=(check_label(workspace or ""),))
            return
        held = keys.workspaces_of(tx, check_label(seat))
        if held and wanted and set(held) != set(wanted):
            raise InboundsError(
                f"The operator {seat} exists, with the workspaces {','.join(held)}. Leave out --workspaces, "
                "or change them with `inbounds key`."
            )
        if not held:
            # Its token is dropped: here, `grant open --seat` needs none, and no host may hold one.
            keys.create(tx, actor, "operator", name=seat, workspaces=wanted or (EVERY_WORKSPACE,))
        yield keys.create(tx, actor, "seat", name=seat)
    if not held:
        tell(f"Made the operator {seat}, for {', '.join(wanted) or 'every workspace'}.")


def secrets_needed(config: Config) -> list[str]:
    """The environment variables that the server's sections of the config name."""
    sections = config.model_dump_json(
        include=set(ServerSettings.model_fields), exclude={"storage": {"runtime_url"}}
    )
    return sorted(set(re.findall(r"\$\{(\w+)\}", sections)))
