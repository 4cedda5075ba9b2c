"""GPU-Util from the driver's buffer, which has five samples a second where a poll sees one."""

from typing import Any

import pynvml

from jobgpu.gpu.nvml.probes import Probes

_STALE_S = 2.0
YOUNG_S = 120.0
"""Until a run is this old, one second of it can move its means by a point."""
_DRAIN_INTERVAL_S = 10.0  # the buffer holds 14 s


class UtilBuffer:
    """Works out one card's GPU-Util from the driver's buffer and from polls.

    Reading the buffer takes 3 ms, and a poll next to nothing. So once a run is long enough for a
    second not to matter, polls stand in, and what they got wrong is made up after the next drain.
    Times are the wall clock's, as the driver's stamps are.
    """

    def __init__(self, card_handle: Any, probes: Probes, now: float) -> None:
        self._card = card_handle
        self._probes = probes
        self._young_until = now + YOUNG_S
        self._read_at = self._drained_at = now
        self._guessed_s = 0.0
        self._owed_s = 0.0

    def mean(self, now: float, polled: float | None, *, drain: bool) -> float | None:
        """The GPU-Util since the last call, corrected for what earlier polls got wrong."""
        window_s, self._read_at = now - self._read_at, now
        span_s = now - self._drained_at
        if window_s <= 0 or span_s > _DRAIN_INTERVAL_S + _STALE_S:  # a gap, or the clock stepped
            self._drained_at, self._guessed_s, self._owed_s = now, 0.0, 0.0
            return polled
        due = drain or now < self._young_until or span_s >= _DRAIN_INTERVAL_S
        if due or polled is None or polled > 1:
            true = held_mean(self._samples(), self._drained_at, now)
            guessed_s, self._guessed_s, self._drained_at = self._guessed_s, 0.0, now
            if true is None:
                return polled
            self._owed_s += true * span_s - guessed_s
        else:
            self._guessed_s += polled * window_s
            self._owed_s += polled * window_s
        value = min(1.0, max(0.0, self._owed_s / window_s))
        self._owed_s -= value * window_s
        return value

    def _samples(self) -> list[tuple[float, float]]:
        kind, since = pynvml.NVML_GPU_UTILIZATION_SAMPLES, self._drained_at - _STALE_S
        call = pynvml.nvmlDeviceGetSamples
        answer = self._probes.ask("gpu_util", call, self._card, kind, int(since * 1e6))
        samples = answer[1] if answer else []
        return [(each.timeStamp / 1e6, each.sampleValue.uiVal / 100) for each in samples]


def held_mean(samples: list[tuple[float, float]], start: float, end: float) -> float | None:
    """The mean of (time, value) pairs that each stand until the next. None if they are stale."""
    valid = sorted(sample for sample in samples if sample[0] <= end and sample[1] <= 1)
    if not valid or valid[-1][0] < end - _STALE_S:
        return None
    total, until = 0.0, end
    for at, value in reversed(valid):
        total += value * (until - max(at, start))
        until = max(at, start)
    return min(1.0, (total + valid[0][1] * (until - start)) / (end - start))
