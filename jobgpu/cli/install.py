import os
from pathlib import Path

import click

from jobgpu import JobgpuError
from jobgpu.config import DEFAULT_PATH, Config, load_config
from jobgpu.mail.spool import create_spool
from jobgpu.node.layout import nodes_in
from jobgpu.node.process import stop_agent
from jobgpu.scheduler.admin import slurm_settings
from jobgpu.scheduler.commands import SlurmError
from jobgpu.site.check_slurm import caller_of
from jobgpu.site.install import HOOKS, install, render, uninstall

_dir_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    callback=lambda context, option, path: Path(os.path.abspath(path)),
    default=DEFAULT_PATH.parent,
    show_default=True,
    help="The folder of the hooks and settings.",
)


@click.command("install")
@_dir_option
def install_command(folder: Path) -> None:
    """Write the hooks, and print the lines for slurm.conf.

    It also writes systemd units and, if there is none, config.toml. It never edits slurm.conf,
    and can be run again at any time.
    """
    config = install(folder)
    if config.mail.configured:
        try:
            create_spool(config)
        except JobgpuError as error:
            click.echo(f"Warning: {error}. Only the controller's machine needs it.", err=True)
    lines = "".join(f"    {line}\n" for line in render("slurm.conf", folder, config).splitlines())
    click.echo(_ADVICE.format(dir=folder, lines=lines, report=_report_advice(config)))
    if folder != DEFAULT_PATH.parent:
        click.echo(f"Commands find these settings with JOBGPU_CONFIG={folder}/config.toml.")


_ADVICE = """\
Wrote the hooks and units to {dir}. The settings are in config.toml there.

1. Add these lines to slurm.conf, and run `scontrol reconfigure`:

{lines}
   If you have hooks already, name them in config.toml as site_prolog and
   site_epilog under [agent], and run this command again. They are then called
   beside jobgpu's, and Slurm gets their exit status. Keep any PrologFlags that
   you have, and add Alloc.

2. On the machine with the database, let users ask for their own jobs:

    systemctl enable --now {dir}/systemd/jobgpu-serve.service

3. Run `jobgpu doctor`.

{report}
For end-of-job mail, fill in [mail] and set MailProg={dir}/mailprog.
To switch everything off at once: touch {dir}/disabled"""


def _report_advice(config: Config) -> str:
    return {
        "append": "A report will be appended to every GPU job's output file. If pipelines here\n"
        'parse their output, set automatic = "file" or "off" under [report].',
        "file": "Every GPU job will get a report in a file beside its output.",
        "off": "Automatic reports are off.",
    }[config.report.automatic]


@click.command("uninstall")
@_dir_option
@click.option("--force", is_flag=True, help="Go on even if Slurm still names the hooks.")
def uninstall_command(folder: Path, force: bool) -> None:
    """Stop the agent and remove the hooks. Settings and data stay."""
    settings = folder / "config.toml"
    config = load_config(settings) if settings.exists() else Config()
    if not force:
        _refuse_while_in_use(config, folder)
    removed = uninstall(folder)
    if not removed:
        click.echo(f"Nothing of jobgpu's is installed in {folder}.")
        return
    for files in nodes_in(Path(config.state_dir)):
        stop_agent(files)
    click.echo(f"Removed {len(removed)} files from {folder}.")
    click.echo(f"Kept {settings}, {config.state_dir} and {config.database}.")
    click.echo("If you enabled jobgpu's systemd units, disable them.")


def _refuse_while_in_use(config: Config, folder: Path) -> None:
    try:
        settings = slurm_settings(config.slurm)
    except SlurmError:
        return
    patterns = [each for key in ("Prolog", "Epilog", "MailProg") for each in settings.get(key, [])]
    if used := [name for name in HOOKS if caller_of(folder / name, patterns)]:
        raise JobgpuError(
            f"Slurm still calls {folder / used[0]}, and drains a node whose hook is missing. "
            "Take jobgpu's lines out of slurm.conf and run `scontrol reconfigure` first"
        )
