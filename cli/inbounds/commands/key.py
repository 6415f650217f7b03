"""`inbounds key` creates, lists, rotates and revokes keys."""

from contextlib import suppress
from functools import partial
from typing import cast

import click

from inbounds.admin.operator import changing_keys, workspaces_in
from inbounds.options import config_option, current_config, json_option
from inbounds.output.terminal import print_json, print_table, tell
from inbounds_common.contract.tools import check_label
from inbounds_common.database import NoStore
from inbounds_common.times import seconds_in
from inbounds_server.core import grants, keys
from inbounds_server.core.operator import past_maxima

_time_option = partial(click.option, type=seconds_in, metavar="TIME")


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
@_time_option("--expires", help="How long it works, such as 90d. Default: until revoked.")
@json_option
@config_option
def create(
    attempts: int | None,
    seconds: float | None,
    workspaces: tuple[str, ...],
    expires: float | None,
    as_json: bool,
    **holders: str | None,
) -> None:
    """Create a key, and print it once."""
    given = [(cast(keys.Kind, kind), check_label(name)) for kind, name in holders.items() if name is not None]
    if len(given) != 1:
        raise click.UsageError("Give one of --workspace, --operator, --seat and --publisher.")
    (kind, name), listed = given[0], workspaces_in(*workspaces)
    if kind != "publisher" and (kind == "operator") != bool(listed):
        raise click.UsageError("--operator and --workspaces go together.")
    if kind == "workspace" and name == "*":
        raise click.UsageError("A workspace key serves one workspace. For many, use --operator and --seat.")
    if kind != "workspace" and (attempts or seconds):
        raise click.UsageError("--attempts and --seconds go with --workspace.")
    if refusal := past_maxima((config := current_config()).grants, attempts or 0, seconds or 0):
        raise click.ClickException(refusal.message)

    with changing_keys(config, create=True) as (tx, actor):
        new = keys.create(
            tx,
            actor,
            kind,
            name=None if kind == "workspace" else name,
            workspaces=listed or {"workspace": (name,), "publisher": ("*",)}.get(kind, ()),
            attempts=attempts,
            seconds=seconds,
            expires_at=None if expires is None else tx.now() + expires,
        )
        if kind == "seat" and not keys.workspaces_of(tx, name):
            tell(f"This seat needs its operator: inbounds key create --operator {name} --workspaces A,B")
    _print_new(*new, as_json)


@key.command()
@click.argument("key_id", metavar="ID")
@_time_option("--overlap", default="24h", show_default=True, help="How long the old key still works.")
@_time_option("--expires", help="The new key's lifetime. Default: as long as the old one did.")
@json_option
@config_option
def rotate(key_id: str, overlap: float, expires: float | None, as_json: bool) -> None:
    """Create a key with the same name and rights, and let the old one expire after an overlap."""
    with changing_keys(current_config()) as (tx, actor):
        new = keys.rotate(tx, actor, key_id, overlap, None if expires is None else tx.now() + expires)
    _print_new(*new, as_json)


@key.command("list")
@json_option
@config_option
def list_keys(as_json: bool) -> None:
    """List keys. Their tokens are not stored."""
    found = []
    with suppress(NoStore), changing_keys(current_config()) as (tx, _):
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
    if (key_id is None) == (person is None):
        raise click.UsageError("Give a key's ID, or --person NAME.")
    with changing_keys(config := current_config()) as (tx, actor):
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
