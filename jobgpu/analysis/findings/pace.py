"""When a device worked. The blips of making a context or loading a model are no work."""

from bisect import bisect_right
from itertools import accumulate

from jobgpu.model.summary import Summary
from jobgpu.model.timeline import Series

FEW_BURSTS = 6
"""Starting and stopping a program can make this many."""
_SET_UP_BUSY_S = 30.0
_BLIP_BUSY_S = 5.0
_BLIP_SHARE = 0.02
_NOISE = 0.01
_GAP = b"\xff"
_FULL = 250


def idle_ends(summary: Summary, unmeasured_s: float) -> tuple[float, float]:
    """The measured idle seconds before the work began and after it ended, never too many."""
    if summary.first_active_s is None or summary.last_active_s is None:
        return 0.0, 0.0
    before_s = max(0.0, summary.first_active_s - unmeasured_s)
    after_s = max(0.0, summary.breakdown_s.measured - summary.last_active_s)
    timeline = summary.timeline
    series = timeline and (timeline.series.get("gpu_util") or timeline.series.get("sm_active"))
    if not timeline or not series:
        return before_s, after_s
    backwards = Series(series.top, series.points[::-1])
    last_point_s = timeline.step_s  # the run may have ended at any time within it
    return (
        max(before_s, _idle_at_first(series, timeline.step_s)),
        max(after_s, _idle_at_first(backwards, timeline.step_s) - last_point_s),
    )


def _idle_at_first(series: Series, step_s: float) -> float:
    work = series.points.replace(_GAP, b"\0")
    level = series.top / _FULL
    sums = [0, *accumulate(work)]
    if not sums[-1] or not step_s * level > 0:
        return 0.0
    blips = max(_BLIP_SHARE * sums[-1], min(_BLIP_BUSY_S / step_s / level, 0.15 * sums[-1]))
    start = bisect_right(sums, blips) - 1
    while start and work[start - 1] * level > _NOISE:
        start -= 1
    return (start - series.points.count(_GAP, 0, start) - sums[start] * level) * step_s


def did_nothing(summary: Summary, idle_ends_s: float, idle_below: float) -> bool:
    measured_s, busy_s = summary.breakdown_s.measured, summary.breakdown_s.busy
    if busy_s < idle_below * measured_s:
        # An hour of real work is not nothing, even if a week of waiting follows it.
        real = idle_ends_s > 0 and busy_s > max(_SET_UP_BUSY_S, 0.1 * (measured_s - idle_ends_s))
        return not real
    return (
        busy_s < min(_SET_UP_BUSY_S, 5 * idle_below * measured_s)
        and 0 < summary.active_s < 0.15 * measured_s
        and summary.bursts <= FEW_BURSTS
    )
