"""The report on one run."""

import json

from jobgpu.config import Config
from jobgpu.model.assessment import Assessment
from jobgpu.report.environment import SUFFIXES, render
from jobgpu.report.job_json import job_json
from jobgpu.report.terminal import PLAIN, Style


def render_job(
    assessment: Assessment, config: Config, format: str = "text", *, style: Style = PLAIN
) -> str:
    """`format` is `text`, `markdown`, `html` or `json`."""
    if format == "json":
        return json.dumps(job_json(assessment), indent=2) + "\n"
    return render(
        f"job/report.{SUFFIXES[format]}",
        config,
        style,
        run=assessment.run,
        figures=assessment.figures,
    )
