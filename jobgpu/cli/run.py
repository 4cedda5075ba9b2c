import os
import signal
import sys
from typing import TextIO

import click
from msgspec.structs import replace

from jobgpu.analysis.assess import assess
from jobgpu.cli.options import format_option
from jobgpu.config import load_config
from jobgpu.node.command import measure_command
from jobgpu.report.job import render_job
from jobgpu.report.terminal import PLAIN, terminal_style


@click.command("run", context_settings={"allow_interspersed_args": False})
@format_option("text", "json", "markdown", "html")
@click.option(
    "--output",
    "-o",
    type=click.File("w", encoding="utf-8", lazy=False),
    help="Write the report to this file, and not to stderr.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run_command(format: str, output: TextIO | None, command: tuple[str, ...]) -> None:
    """Measure one command on this machine.

    It needs no Slurm and no root, and stores nothing. Signals and the exit status pass through,
    and the report goes to stderr. It measures the GPUs in CUDA_VISIBLE_DEVICES, or else all.
    """
    config = load_config()
    if config.gpu.source == "auto":  # a site's engine is for its agent to keep tidy
        config = replace(config, gpu=replace(config.gpu, source="nvml"))
    try:
        status, run = measure_command(config, command, _warn)
    except (FileNotFoundError, PermissionError) as error:
        _warn(f"cannot run {command[0]}: {error.strerror}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    if run:
        style = PLAIN if output else terminal_style(sys.stderr)
        report = render_job(assess(run, config), config, format, style=style)
        click.echo(report, file=output, err=True, nl=False, color=style.colour)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _warn(message: str) -> None:
    click.echo(f"jobgpu: {message}", err=True)
