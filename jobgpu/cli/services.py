"""The collector, for one pass or as a service, and the portal."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from jobgpu import JobgpuError
from jobgpu.cli.options import folder_option, own_login
from jobgpu.client.home import own_database, service_database
from jobgpu.config import Config, load_config
from jobgpu.passes.runner import FOLDER_PATIENCE_S, folders_to_drain, run_pass
from jobgpu.passes.steps import STEPS
from jobgpu.system.patience import Stuck, any_stuck, unless_stuck

_WIDGETS = "/etc/ood/config/apps/dashboard/views/widgets"


@click.command()
def collect_command() -> None:
    """Run one pass of the collector.

    It stores the records in the shared folder, asks Slurm about their runs, writes job comments
    and sends the mail that is due. Each step runs even if another fails or is stuck, and the exit
    status is then 1.
    """
    config = load_config()
    logging.basicConfig(format="%(message)s")
    _check_in_reach(config)
    # With delivery to a URL, only `serve` can make this the collector's machine.
    by_url = config.deliver_to.startswith("http")
    with own_database(config, write=True) if by_url else service_database(config) as db:
        outcome = run_pass(db, config, folders_to_drain(config), STEPS)
    tally = outcome.records
    click.echo(
        f"Records: {tally['accepted']} stored, {tally['later']} waiting, "
        f"{tally['rejected']} set aside."
    )
    if any_stuck():
        click.echo("Error: a part of the pass is stuck, and the next will try again", err=True)
        os._exit(1)  # Python would wait for its threads
    if outcome.failures:
        raise JobgpuError(f"the next pass will try again: {', '.join(outcome.failures)}")


def _check_in_reach(config: Config) -> None:
    """Fails if the mount of the database or of the state folder hangs."""
    for path in (config.database, os.path.join(config.state_dir, ".probe")):
        try:
            unless_stuck(path, partial(os.path.exists, path), FOLDER_PATIENCE_S)
        except Stuck as error:
            raise JobgpuError(f"{os.path.dirname(path)}: {error}") from error


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="In place of the setting collector.listen.")
def serve_command(listen: str | None) -> None:
    """Run the collector as a service.

    It takes records from nodes, answers users' commands and the HTTP API, and runs the passes of
    `collect` on a timer. It listens on loopback unless told otherwise.
    """
    from jobgpu.collector.listening import listen_address  # Flask takes time to load
    from jobgpu.collector.service import serve

    config = load_config()
    logging.basicConfig(format="%(levelname)s %(message)s", level=logging.INFO)
    serve(config, listen_address(config, listen), _catch(signal.SIGTERM, signal.SIGINT))


def _catch(*signals: int) -> Callable[[], object]:
    """Catches signals from now on, and gives a function that returns once one has come.

    A handler alone would not do: Python runs it only when the main thread is awake, and a signal
    that comes just before a wait, or to another thread, does not wake that.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in signals:
        signal.signal(number, lambda *_: None)
    return partial(os.read, reader, 1)


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="A loopback address. By default 127.0.0.1 and a free port.",
)
@click.option(
    "--proxy", is_flag=True, help="Serve everyone, to the sign-on proxy in the [portal] settings."
)
@folder_option(
    "--ondemand", help="Only write the Open OnDemand app, as to /var/www/ood/apps/sys/jobgpu."
)
def web_command(listen: str | None, proxy: bool, folder: Path | None) -> None:
    """Open the portal, to see your jobs in a browser.

    The first line printed is its address. The token in that keeps this machine's other users out.
    """
    from jobgpu.collector.listening import listen_address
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
