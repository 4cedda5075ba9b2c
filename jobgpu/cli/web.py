import logging
import signal
import sys
from pathlib import Path

import click

from jobgpu.cli.options import own_login
from jobgpu.client.address import listen_address
from jobgpu.config import load_config

_WIDGETS = "/etc/ood/config/apps/dashboard/views/widgets"


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="A loopback address. By default 127.0.0.1 and a free port.",
)
@click.option(
    "--proxy", is_flag=True, help="Serve everyone, to the sign-on proxy in the [portal] settings."
)
@click.option(
    "--ondemand",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Only write the Open OnDemand app, as to /var/www/ood/apps/sys/jobgpu.",
)
def web_command(listen: str | None, proxy: bool, folder: Path | None) -> None:
    """Open the portal, to see your jobs in a browser.

    The first line printed is its address. The token in that keeps this machine's other users out.
    """
    from jobgpu.web import ondemand, serve  # Flask takes time to load

    if bool(listen) + proxy + bool(folder) > 1:
        raise click.UsageError("give only one of --listen, --proxy and --ondemand")
    config = load_config()
    if folder:
        ondemand.write_app(folder)
        click.echo(f"Wrote the app to {click.format_filename(folder)}.")
        click.echo(f"For the dashboard's widget, copy its {ondemand.WIDGET} to {_WIDGETS},")
        click.echo("and name `jobgpu` in dashboard_layout.")
        return
    logging.basicConfig(format="%(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if proxy:
        serve.serve_proxy(config, click.echo)
    else:
        serve.serve_own(*listen_address(config, listen or "127.0.0.1:0"), own_login(), click.echo)
