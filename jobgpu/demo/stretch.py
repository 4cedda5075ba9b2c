"""Summaries of long jobs, from the agent's summariser fed with the recordings in coarse steps."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle

from msgspec.structs import replace

from jobgpu.demo.cluster import GpuSlot
from jobgpu.demo.habits import EMPTY, UNREAD, Plan
from jobgpu.demo.recordings import RECORDINGS, polls_between
from jobgpu.gpu.trace import RECORDED_CARD, Poll
from jobgpu.model.metrics import NOT_SUPPORTED
from jobgpu.model.reading import Reading
from jobgpu.model.summariser import Summariser
from jobgpu.model.summary import Summary
from jobgpu.model.tallies import Means

_STEPS = 100
_POLLS_A_STEP = 12
_HOT_THROTTLED_SHARE = 0.4
_HOT_DEGREES = 25
_HOT_FROM_W = 400


def summary_on(slot: GpuSlot, plan: Plan, length_s: float, elapsed_s: float) -> Summary:
    """Of the first `elapsed_s` of a job that lasts `length_s`."""
    device = slot.device
    summary = _summary(plan, length_s, elapsed_s, device.share, slot.hot)
    return replace(summary, device=device, gres_type=slot.gres_type)


@cache
def _summary(plan: Plan, length_s: float, elapsed_s: float, share: float, hot: bool) -> Summary:
    summariser = Summariser(device=RECORDED_CARD, share=share)
    throttled_s = 0.0
    summariser.add(Reading(source="replay", values={}, counters=_counters(0)), 0, 0)
    for start_s, end_s, reading in _steps(plan, length_s):
        end_s = min(end_s, elapsed_s)
        if start_s >= end_s:
            break
        values, missing = dict(reading.values), reading.missing
        if hot and values["power_w"] > _HOT_FROM_W:
            values["temperature_c"] += _HOT_DEGREES
            throttled_s += _HOT_THROTTLED_SHARE * (end_s - start_s)
        if share < 1:
            del values["gpu_util"], values["memory_util"]
            missing = missing | dict.fromkeys(("gpu_util", "memory_util"), NOT_SUPPORTED)
        reading = replace(reading, values=values, missing=missing, counters=_counters(throttled_s))
        summariser.add(reading, end_s, end_s - start_s)
    return summariser.summary(running_at_s=elapsed_s if elapsed_s < length_s else None)


def _counters(throttled_s: float) -> dict[str, float]:
    return {"throttled_thermal_s": throttled_s, "throttled_hardware_s": 0, "ecc_uncorrected": 0}


def _steps(plan: Plan, length_s: float) -> Iterator[tuple[float, float, Reading]]:
    step_s, done = length_s / _STEPS, 0
    for share, recording in plan:
        count = round(share * _STEPS)
        readings = cycle(_readings(recording))
        for step, reading in zip(range(done, done + count), readings, strict=False):
            yield step * step_s, (step + 1) * step_s, reading
        done += count


@cache
def _readings(recording: str) -> list[Reading]:
    if recording == UNREAD:
        return []
    if recording == EMPTY:
        return [polls_between("training", 2, 3)[0].reading]
    first_s, last_s = RECORDINGS[recording].steady_s
    polls = polls_between(recording, first_s + 1, last_s)  # GPU-Util lags by up to a second
    starts = range(0, len(polls) - _POLLS_A_STEP + 1, _POLLS_A_STEP)
    return [_mean(polls[start : start + _POLLS_A_STEP]) for start in starts]


def _mean(polls: list[Poll]) -> Reading:
    values, host = Means(), Means()
    for poll in polls:
        values.add(poll.reading.values, poll.window_s)
        host.add(poll.reading.host, poll.window_s)
    return replace(polls[-1].reading, values=values.all(), host=host.all())
