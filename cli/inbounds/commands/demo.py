"""`inbounds demo` shows the product at work on a sample firm."""

import click

from inbounds.options import address_option, json_option


@click.command()
@click.option("--desk", is_flag=True, help="Open the review page on the sample firm instead.")
@click.option("--helpdesk", is_flag=True, help="Show how a help desk's ticket gets its private note.")
@address_option("With --desk: where to serve it. Default: a free port on loopback.")
@json_option
def demo(desk: bool, helpdesk: bool, address: tuple[str, int] | None, as_json: bool) -> None:
    """Run the story on a sample firm, in a temporary folder, with no account or network."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    import anyio

    from inbounds.scaffold import write_sample_firm

    if desk and helpdesk:
        raise click.UsageError("Give --desk or --helpdesk, not both.")
    with TemporaryDirectory(prefix="inbounds-demo-", ignore_cleanup_errors=True) as folder:
        config = write_sample_firm(Path(folder))
        if desk:
            from inbounds.commands.desk import serve
            from inbounds.config import load_config

            anyio.run(serve, load_config(config), address or ("127.0.0.1", 0), as_json, True)
        elif helpdesk:
            from inbounds.demo import show_helpdesk

            anyio.run(show_helpdesk, config, as_json)
        else:
            from inbounds.demo import tell_story

            anyio.run(tell_story, config, as_json)
