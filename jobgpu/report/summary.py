"""The summary of a period, in each format."""

import math
from typing import Any

from jobgpu.analysis.overview import Overview, Period, wasted_ratio
from jobgpu.config import Config
from jobgpu.report import summary_words
from jobgpu.report.environment import SUFFIXES, render
from jobgpu.report.job_json import as_json
from jobgpu.report.summary_json import summary_json
from jobgpu.report.terminal import PLAIN, Style

_ROUND_TOPS = (1, 2, 3, 4, 5, 6, 8, 10)


def render_summary(
    overview: Overview, config: Config, format: str = "text", *, style: Style = PLAIN
) -> str:
    """`format` is `text`, `markdown`, `html` or `json`."""
    if format == "json":
        return as_json(summary_json(overview))
    template = f"summary/report.{SUFFIXES[format]}"
    return render(template, config, style, **summary_values(overview, config))


def summary_values(overview: Overview, config: Config) -> dict[str, Any]:
    """What the templates in summary/ are given."""
    selection = overview.selection
    this = Period(since=selection.since or 0.0, until=selection.until or 0.0, usage=overview.total)
    step_hours = [step.usage.gpu_hours if step.usage else 0.0 for step in overview.steps]
    return {
        "overview": overview,
        "words": summary_words,
        "wasted_ratio": wasted_ratio,
        "periods": [*reversed(overview.earlier), this],
        "step_hours": step_hours,
        "chart_top": _round_top(max(step_hours, default=0.0)),
        "footer": config.report.footer,
    }


def _round_top(value: float) -> float:
    if value <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(value))
    return next((top * unit for top in _ROUND_TOPS if top * unit >= value), value)
