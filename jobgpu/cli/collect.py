"""The collector, for one pass or as a service."""

import logging
import signal
import threading

import click

from jobgpu import JobgpuError
from jobgpu.client.address import listen_address
from jobgpu.client.home import own_database, service_database
from jobgpu.config import load_config
from jobgpu.passes.runner import STEPS, folders_to_drain, run_pass


@click.command()
def collect_command() -> None:
    """Run one pass of the collector.

    It stores the records in the shared folder, asks Slurm about their runs, writes job comments
    and sends the mail that is due. Each step runs even if another fails, and the exit status is
    then 1.
    """
    config = load_config()
    logging.basicConfig(format="%(message)s")
    # With delivery to a URL, only `serve` can make this the collector's machine.
    by_url = config.deliver_to.startswith("http")
    with own_database(config, write=True) if by_url else service_database(config) as db:
        outcome = run_pass(db, config, folders_to_drain(config), STEPS)
    tally = outcome.records
    click.echo(
        f"Records: {tally['accepted']} stored, {tally['later']} waiting, "
        f"{tally['rejected']} set aside."
    )
    if outcome.failures:
        raise JobgpuError(f"the next pass will try again: {', '.join(outcome.failures)}")


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="In place of the setting collector.listen.")
def serve_command(listen: str | None) -> None:
    """Run the collector as a service.

    It takes records from nodes, answers users' commands and the HTTP API, and runs the passes of
    `collect` on a timer. It listens on loopback unless told otherwise.
    """
    from jobgpu.collector.service import serve  # Flask takes time to load

    config, stop = load_config(), threading.Event()
    logging.basicConfig(format="%(levelname)s %(message)s", level=logging.INFO)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    serve(config, listen_address(config, listen), stop)
