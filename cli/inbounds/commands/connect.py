"""`inbounds connect` sets up an MCP host, such as Claude Desktop."""

import json
import shlex
from contextlib import nullcontext
from pathlib import Path

import click

from inbounds.hosts import ENTRY_NAME, HOSTS, ConfigFile, secrets_needed, write_bundle
from inbounds.options import config_option, config_path, current_config, json_option, local_user
from inbounds.output.terminal import print_json, tell

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("host_name", metavar="HOST", type=click.Choice(list(HOSTS), case_sensitive=False))
@click.option("--seat", metavar="NAME", help="Make a key for this employee's seat. Default: your user name.")
@click.option("--workspaces", metavar="A,B", help="The workspaces of a new seat. Default: all.")
@click.option("--workspace", help="Make a key for a host that serves this one customer, instead of a seat.")
@click.option("--url", help="Connect to this server instead of starting one. Default: [server] url.")
@click.option("--write", is_flag=True, help="Add it to the host's config, keeping a backup.")
@click.option("--file", type=_FILE, help="The host's config, if it is not in its usual place.")
@click.option("--bundle", type=_FILE, help="Write a Claude Desktop bundle (.mcpb) for a server instead.")
@json_option
@config_option
def connect(
    host_name: str,
    seat: str | None,
    workspaces: str | None,
    workspace: str | None,
    url: str | None,
    write: bool,
    file: Path | None,
    bundle: Path | None,
    as_json: bool,
) -> None:
    """Print the config for HOST: claude-desktop, claude-code, cursor or vscode.

    It makes the key, unless one is in INBOUNDS_TOKEN. For a remote server and no key, the host logs you in.
    """
    from inbounds.admin.operator import key_for_host
    from inbounds.relay import endpoint, host_key
    from inbounds_common.settings import secret

    host = HOSTS[host_name]
    key_is_asked_for = (seat, workspaces, workspace) != (None, None, None)
    if workspace is not None and (seat, workspaces) != (None, None):
        raise click.UsageError("--workspace is for one customer's host. A seat takes --workspaces.")
    if bundle and (host.speaks_http or key_is_asked_for or write or file):
        raise click.UsageError("--bundle goes with claude-desktop and --url alone. It holds no key.")
    if url is None and (bundle is None or config_path().exists()):
        config = current_config()
        # A bundle always relays, so it may as well know where this config is served.
        url = config.server.url if config.server else config.http.public_url if bundle else None
    token = None if key_is_asked_for or bundle else secret("INBOUNDS_TOKEN")
    try:
        url, token = None if url is None else str(endpoint(url)), token and host_key(token)
    except ValueError as problem:
        raise click.ClickException(str(problem)) from None
    if bundle:
        _make_bundle(bundle, url, as_json)
        return

    makes_key = key_is_asked_for or not (token or url)
    if not (makes_key or token or host.speaks_http):
        advice = f"To log in instead, add {url} in Settings > Connectors."
        raise click.ClickException(f"Put your key in INBOUNDS_TOKEN. {advice}")
    if makes_key and workspace is None and seat is None:
        seat = local_user().removeprefix("local:")
    path = (file or host.config_file()).absolute()
    target = ConfigFile(path, host.section) if write else None
    earlier = target and target.entries.get(ENTRY_NAME)
    kept = earlier["env"] if isinstance(earlier, dict) and isinstance(earlier.get("env"), dict) else {}
    missing = [] if url else [name for name in secrets_needed(current_config()) if name not in kept]

    making = (
        key_for_host(current_config(), seat, workspace, workspaces)
        if makes_key
        else nullcontext((None, token))
    )
    with making as (key_id, token):
        if url:
            entry = host.remote_entry(url, token)
        else:
            env = {**kept, "INBOUNDS_TOKEN": token or ""}
            entry = host.command_entry(["serve", "--config", str(config_path().resolve())], env)
        backup = target and target.write(ENTRY_NAME, entry)

    to_merge = {host.section: {ENTRY_NAME: entry}}
    if write:
        tell(f"Added {ENTRY_NAME} to {path}. Restart {host.title}.")
    else:
        tell(f"Merge this into {path} and restart {host.title}, or run again with --write.")
    if backup:
        tell(f"The file as it was: {backup}")
    if earlier:
        tell("A key in the entry that this replaced works until you revoke it: see `inbounds key list`.")
    if missing:
        tell(f'The server also needs {", ".join(missing)}. A host passes on few variables: use "env".')
    if seat:
        tell(f"For each ticket: inbounds grant open --workspace W --ticket T --seat {shlex.quote(seat)}")
    if seat and url:
        tell("On another machine, that needs their key from `inbounds key create --operator`.")
    if as_json:
        outcome = {"backup": backup and str(backup)} if write else {"config": to_merge}
        print_json({"file": str(path), "key_id": key_id, "seat": seat, **outcome})
    elif not write:
        click.echo(json.dumps(to_merge, indent=2))


def _make_bundle(path: Path, url: str | None, as_json: bool) -> None:
    if path.suffix != ".mcpb":
        raise click.UsageError("Claude Desktop opens a bundle only if its name ends in .mcpb.")
    write_bundle(path, url)
    tell(f"Wrote {path}. Each employee opens it with Claude Desktop, and enters their seat key.")
    if as_json:
        print_json({"file": str(path.absolute())})
