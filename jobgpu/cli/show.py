import click

from jobgpu.collector.client import ask
from jobgpu.config import load_config
from jobgpu.errors import JobgpuError
from jobgpu.model.selection import parse_job
from jobgpu.queries.jobs import JOB, JobRequest
from jobgpu.report.job import render_job
from jobgpu.report.terminal import terminal_style


@click.command()
@click.argument("job")
@click.option("--format", type=click.Choice(["text", "json"]), default="text", help="The format.")
def show_command(job: str, format: str) -> None:
    """Report on one job."""
    config = load_config()
    runs = ask(config, JOB, JobRequest(job=parse_job(job))).runs
    if not runs:
        raise JobgpuError(f"no run of job {job} is stored")
    style = terminal_style()
    click.echo(render_job(runs[0], config, format, style=style), nl=False, color=style.colour)
