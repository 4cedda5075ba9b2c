"""The truth to measure against: NVML polled every 0.1 s, with none of jobgpu's code."""

import threading
import time
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple

import pynvml

_BEAT_S = 0.11


class Poll(NamedTuple):
    time: float
    gpu_util: float
    sm_active: float
    """Since the poll before."""
    energy_j: float


class Reference:
    def __init__(self):
        pynvml.nvmlInit()
        self.card = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.polls = []
        threading.Thread(target=self._poll, daemon=True).start()

    def _poll(self):
        samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        request = pynvml.c_nvmlGpmMetricsGet_t(version=1, numMetrics=1)
        request.metrics[0].metricId = pynvml.NVML_GPM_METRIC_SM_UTIL
        pynvml.nvmlGpmSampleGet(self.card, samples[1])
        while True:
            # The card renews its counters about every 0.1 s. A poll takes longer while it is busy,
            # so only a fixed beat gives busy and idle windows the same number of renewals.
            time.sleep(_BEAT_S - time.monotonic() % _BEAT_S)
            samples.reverse()
            pynvml.nvmlGpmSampleGet(self.card, samples[1])
            now = time.time()
            request.sample1, request.sample2 = samples
            sm_active = pynvml.nvmlGpmMetricsGet(request).metrics[0].value / 100
            gpu_util = pynvml.nvmlDeviceGetUtilizationRates(self.card).gpu / 100
            energy_j = pynvml.nvmlDeviceGetTotalEnergyConsumption(self.card) / 1000
            self.polls.append(Poll(now, gpu_util, sm_active, energy_j))

    def _around(self, start, end):
        times = [poll.time for poll in self.polls]
        return self.polls[bisect_right(times, start) - 1 : bisect_left(times, end) + 1]

    def _parts(self, start, end):
        for before, after in pairwise(self._around(start, end)):
            yield before, after, min(end, after.time) - max(start, before.time)

    def mean(self, name, start, end):
        total = sum(getattr(after, name) * part_s for _, after, part_s in self._parts(start, end))
        return total / (end - start)

    def energy_j(self, start, end):
        return sum(
            (after.energy_j - before.energy_j) * part_s / (after.time - before.time)
            for before, after, part_s in self._parts(start, end)
        )

    def slow_polls(self, interval_s, start, end):
        """The GPU-Util that a slower poll gives, for each phase at which it sees the job at all."""
        polls = self._around(start, end)[1:-1]
        stride = round(interval_s * len(polls) / (end - start))
        phases = [polls[phase::stride] for phase in range(min(stride, len(polls)))]
        return [sum(poll.gpu_util for poll in seen) / len(seen) for seen in phases]
