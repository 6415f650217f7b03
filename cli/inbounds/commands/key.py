"""`inbounds key` creates, lists, rotates and revokes keys."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from inbounds.options import config_option, current_config, json_option, local_user
from inbounds.output.terminal import print_json, print_table, tell
from inbounds_common.times import seconds_in

if TYPE_CHECKING:
    from inbounds_common.database import Transaction
    from inbounds_server.core.audit_log import Actor


@contextmanager
def _keys(*, create: bool = False) -> Iterator[tuple["Transaction", "Actor"]]:
    from inbounds_server.core.audit_log import Actor
    from inbounds_server.core.store import open_store

    config = current_config()
    config.require_local("key")
    with open_store(config.storage, create=create) as db, db.writing() as tx:
        yield tx, Actor(local_user(), "local")


def _print_new(key_id: str, token: str, as_json: bool) -> None:
    if as_json:
        print_json({"id": key_id, "token": token})
    else:
        tell(f"Created {key_id}. It is shown only this once:")
        click.echo(token)


@click.group()
def key() -> None:
    """Create, list, rotate and revoke keys. Run it where the server's data is."""


@key.command()
@click.option("--workspace", help="A key for a host that serves this one customer.")
@click.option("--attempts", type=click.IntRange(min=1), help="With --workspace: attempts in each grant.")
@click.option(
    "--seconds", type=click.FloatRange(min=0, min_open=True), help="With --workspace: each grant's time."
)
@click.option("--operator", metavar="NAME", help="A key that opens grants and cannot call tools.")
@click.option(
    "--publisher", metavar="NAME", help="A key that publishes skills, as from CI, and does nothing else."
)
@click.option(
    "--workspaces",
    metavar="A,B",
    multiple=True,
    help="With --operator or --publisher: their workspaces, or '*' for all, which is a publisher's default.",
)
@click.option("--seat", metavar="NAME", help="A key for the host of the operator with this name.")
@click.option(
    "--expires",
    type=seconds_in,
    metavar="TIME",
    help="How long it works, such as 90d. Default: until revoked.",
)
@json_option
@config_option
def create(
    workspace: str | None,
    attempts: int | None,
    seconds: float | None,
    operator: str | None,
    publisher: str | None,
    workspaces: tuple[str, ...],
    seat: str | None,
    expires: float | None,
    as_json: bool,
) -> None:
    """Create a key, and print it once."""
    from inbounds_common.contract.tools import check_label
    from inbounds_server.core import keys
    from inbounds_server.core.operator import past_maxima

    listed = tuple(name.strip() for name in ",".join(workspaces).split(",") if name.strip())
    if [workspace, operator, seat, publisher].count(None) != 3:
        raise click.UsageError("Give one of --workspace, --operator, --seat and --publisher.")
    if publisher is None and (operator is None) == bool(listed):
        raise click.UsageError("--operator and --workspaces go together.")
    if workspace == "*":
        raise click.UsageError("A workspace key serves one workspace. For many, use --operator and --seat.")
    if workspace is None and (attempts or seconds):
        raise click.UsageError("--attempts and --seconds go with --workspace.")
    if refusal := past_maxima(current_config().grants, attempts or 0, seconds or 0):
        raise click.ClickException(refusal.message)
    for label in (workspace, operator, seat, publisher, *listed):
        if label is not None:
            check_label(label)

    kind: keys.Kind = (
        "workspace" if workspace else "operator" if operator else "seat" if seat else "publisher"
    )
    with _keys(create=True) as (tx, actor):
        scope = (workspace,) if workspace else listed or (("*",) if publisher else ())
        key_id, token = keys.create(
            tx,
            actor,
            kind,
            name=operator or seat or publisher,
            workspaces=scope,
            attempts=attempts,
            seconds=seconds,
            expires_at=None if expires is None else tx.now() + expires,
        )
        if seat and not keys.workspaces_of(tx, seat):
            tell(f"This seat needs its operator: inbounds key create --operator {seat} --workspaces A,B")
    _print_new(key_id, token, as_json)


@key.command()
@click.argument("key_id", metavar="ID")
@click.option(
    "--overlap",
    type=seconds_in,
    metavar="TIME",
    default="24h",
    show_default=True,
    help="How long the old key still works.",
)
@click.option(
    "--expires",
    type=seconds_in,
    metavar="TIME",
    help="The new key's lifetime. Default: as long as the old one did.",
)
@json_option
@config_option
def rotate(key_id: str, overlap: float, expires: float | None, as_json: bool) -> None:
    """Create a key with the same name and rights, and let the old one expire after an overlap."""
    from inbounds_server.core import keys

    with _keys() as (tx, actor):
        new = keys.rotate(tx, actor, key_id, overlap, None if expires is None else tx.now() + expires)
    _print_new(*new, as_json)


@key.command("list")
@json_option
@config_option
def list_keys(as_json: bool) -> None:
    """List keys. Their tokens are not stored."""
    from inbounds_common.database import NoStore
    from inbounds_server.core import keys

    found = []
    with suppress(NoStore), _keys() as (tx, _):
        found = keys.list_all(tx)
    if as_json:
        print_json(found)
    else:
        times = ("created_at", "last_used_at", "expires_at", "revoked_at")
        rows = (
            [k["id"], k["kind"], k["name"], ",".join(k["workspaces"]), *(k[t] and k[t][:16] for t in times)]
            for k in found
        )
        print_table(["Id", "Kind", "Name", "Workspaces", "Created", "Last used", "Expires", "Revoked"], rows)


@key.command()
@click.argument("key_id", metavar="[ID]", required=False)
@click.option(
    "--person", metavar="NAME", help="Instead of ID: end all of this person's keys, logins and grants."
)
@json_option
@config_option
def revoke(key_id: str | None, person: str | None, as_json: bool) -> None:
    """Revoke a key, and close the grants that it opened. It holds from the next call.

    ID is the key's id from `key list` or, for one that has leaked, the key itself.
    """
    from inbounds_common.contract.tools import check_label
    from inbounds_server.core import grants, keys

    if (key_id is None) == (person is None):
        raise click.UsageError("Give a key's ID, or --person NAME.")
    config = current_config()
    with _keys() as (tx, actor):
        if person is None:
            grants.revoke_key(tx, actor, key_id := keys.id_of(tx, str(key_id).strip()))
            answer, said = {"id": key_id, "revoked": True}, f"Revoked {key_id}."
        # Whoever signs in through a provider has no key, so there any name may be right.
        elif config.oidc or config.desk.oidc or keys.has_had_a_key(tx, person):
            key_ids = grants.revoke_person(tx, actor, check_label(person))
            answer = {"person": person, "keys": key_ids, "revoked": True}
            said = f"Ended the logins and grants of {person}. Keys revoked: {', '.join(key_ids) or 'none'}."
        else:
            raise click.ClickException(f"No key belongs to {person!r}. `inbounds key list` shows the names.")
    if as_json:
        print_json(answer)
    else:
        tell(said)
