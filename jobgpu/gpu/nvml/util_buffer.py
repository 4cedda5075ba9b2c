"""GPU-Util from the driver's buffer, which has five samples a second where a poll sees one."""

from typing import Any

import pynvml

from jobgpu.gpu.nvml.probes import Probes

_STALE_S = 2.0


class UtilBuffer:
    """Times are the wall clock's, as the driver's stamps are."""

    def __init__(self, card_handle: Any, probes: Probes, now: float) -> None:
        self._card = card_handle
        self._probes = probes
        self._read_at = now

    def mean(self, now: float) -> float | None:
        """Since the last call, with each sample standing until the next."""
        start, self._read_at = min(self._read_at, now - 1e-6), now
        kind, since_us = pynvml.NVML_GPU_UTILIZATION_SAMPLES, int((start - _STALE_S) * 1e6)
        call = pynvml.nvmlDeviceGetSamples
        answer = self._probes.ask("gpu_util", call, self._card, kind, since_us)
        return held_mean(
            [(each.timeStamp / 1e6, each.sampleValue.uiVal / 100) for each in answer[1]]
            if answer
            else [],
            start,
            now,
        )


def held_mean(samples: list[tuple[float, float]], start: float, end: float) -> float | None:
    """Of (time, value) pairs. None if they are not current, as after a clock step."""
    valid = sorted(sample for sample in samples if sample[0] <= end and sample[1] <= 1)
    if not valid or valid[-1][0] < end - _STALE_S:
        return None
    total, until = 0.0, end
    for at, value in reversed(valid):
        total += value * (until - max(at, start))
        until = max(at, start)
    return min(1.0, (total + valid[0][1] * (until - start)) / (end - start))
