"""All the checks of a site."""

from collections.abc import Callable, Iterator
from pathlib import Path

from jobgpu import JobgpuError
from jobgpu.analysis.findings import unknown_settings
from jobgpu.config import Config, load_config
from jobgpu.site import (
    check_accounting,
    check_dcgm,
    check_delivery,
    check_gpus,
    check_mail,
    check_slurm,
)
from jobgpu.site.check import Check


def examine(settings: Path, node: str) -> Iterator[Check]:
    """Runs every check on this machine. A group of checks that fails does not stop the others."""
    try:
        config = load_config(settings)
    except JobgpuError as error:
        yield Check("Settings", "fault", str(error), "mend the file; no job is measured until then")
        return
    yield Check("Settings", "ok", str(settings) if settings.exists() else "the defaults")
    parts: dict[str, Callable[[], Iterator[Check]]] = {
        "Slurm": lambda: check_slurm.checks(config, settings.absolute().parent),
        # This one forks, so it comes before DCGM's, which starts a thread.
        "GPUs": lambda: check_gpus.checks(config, node),
        "DCGM": lambda: check_dcgm.checks(config),
        "Accounting": lambda: check_accounting.checks(config),
        "Delivery": lambda: check_delivery.checks(config),
        "Findings": lambda: _findings_checks(config),
        "Mail": lambda: check_mail.checks(config),
    }
    for subject, checks in parts.items():
        try:
            yield from checks()
        except (JobgpuError, OSError) as error:
            yield Check(subject, "fault", str(error), "mend that, and run this again as root")


def _findings_checks(config: Config) -> Iterator[Check]:
    for problem in unknown_settings(config.findings):
        yield Check("Findings", "fault", problem, "correct the name under [findings.rules]")
    folder = config.report.templates_dir
    if folder and not Path(folder).is_dir():
        message = f"{folder} is no folder here, so the shipped templates are used"
        yield Check("Templates", "warning", message, "correct templates_dir under [report]")
