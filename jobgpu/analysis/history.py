"""A device's timeline on its run's clock, so that the devices of several nodes line up."""

import math

from jobgpu.model.assessment import DeviceFigures, Figures
from jobgpu.model.run import Run

_SLACK_S = 2.0  # Slurm counts whole seconds, and starts a job before its prolog

Points = list[float | None]


def history(device: DeviceFigures, metric: str, run: Run, count: int) -> Points:
    """`count` means from the run's start to its end. None where nothing was measured."""
    summary = device.summary
    timeline = summary.timeline
    if timeline is None or metric not in timeline.series or not timeline.step_s > 0:
        return [None] * count
    values, step_s = timeline.series[metric].values(), timeline.step_s
    ratio = metric in ("gpu_util", "sm_active")
    scale = 1 / summary.share if ratio and summary.sharing and summary.share else 1.0
    cell_s = (run.until - run.start) / count
    points: Points = []
    for cell in range(count):
        from_s = cell * cell_s - device.offset_s
        known = []
        if from_s + cell_s > -_SLACK_S and from_s < len(values) * step_s + _SLACK_S:
            first = max(0, min(round(from_s / step_s), len(values) - 1))
            last = max(first + 1, round((from_s + cell_s) / step_s))
            known = [value for value in values[first:last] if value is not None]
        mean = sum(known) / len(known) * scale if known else None
        points.append(mean and min(mean, 1.0 if ratio else math.inf))
    return points


def main_metric(figures: Figures) -> str:
    return figures.efficiency_basis or "gpu_util"
