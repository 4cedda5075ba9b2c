"""Whether the site's changes to findings and templates can take effect."""

from collections.abc import Iterator
from pathlib import Path

from jobgpu.analysis.findings import unknown_settings
from jobgpu.config import Config
from jobgpu.site.check import Check


def checks(config: Config) -> Iterator[Check]:
    for problem in unknown_settings(config.findings):
        yield Check("Findings", "fault", problem, "correct the name under [findings.rules]")
    folder = config.report.templates_dir
    if folder and not Path(folder).is_dir():
        message = f"{folder} is no folder here, so the shipped templates are used"
        yield Check("Templates", "warning", message, "correct templates_dir under [report]")
