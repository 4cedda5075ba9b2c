"""Profiling metrics on Hopper and later. Each value covers the time between two samples."""

from typing import Any

import pynvml

from jobgpu.gpu.nvml.inventory import optional, reason_for
from jobgpu.model.metrics import NO_DATA
from jobgpu.model.units import MIB

FIELDS = {
    "graphics_active": (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, 0.01),
    "sm_active": (pynvml.NVML_GPM_METRIC_SM_UTIL, 0.01),
    "sm_occupancy": (pynvml.NVML_GPM_METRIC_SM_OCCUPANCY, 0.01),
    "tensor_active": (pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 0.01),
    "dram_active": (pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL, 0.01),
    "fp64_active": (pynvml.NVML_GPM_METRIC_FP64_UTIL, 0.01),
    "fp32_active": (pynvml.NVML_GPM_METRIC_FP32_UTIL, 0.01),
    "fp16_active": (pynvml.NVML_GPM_METRIC_FP16_UTIL, 0.01),
    "pcie_tx_bytes_s": (pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, MIB),
    "pcie_rx_bytes_s": (pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, MIB),
    "nvlink_tx_bytes_s": (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, MIB),
    "nvlink_rx_bytes_s": (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, MIB),
}
_SHORTEST_WINDOW_S = 0.1  # nvml.h asks for more than this between two samples
_LONGEST_WINDOW_S = 9.5  # values are weighted by clock cycles, which skews longer windows

Result = tuple[dict[str, float], dict[str, str]]
"""The metrics' values, and the reason for each that has none."""


class Gpm:
    """Reads the profiling metrics of one card or MIG instance, from pairs of samples."""

    def __init__(self, card_handle: Any, gpu_instance_id: int | None) -> None:
        self._card = card_handle
        self._instance_id = gpu_instance_id
        self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        self._sampled_s: float | None = None
        self._result: Result = ({}, {})
        self._request = pynvml.c_nvmlGpmMetricsGet_t()
        self._request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = len(FIELDS)
        self._metrics = self._request.metrics[: len(FIELDS)]
        for metric, (number, _) in zip(self._metrics, FIELDS.values(), strict=True):
            metric.metricId = number

    def read(self, now_s: float) -> Result:
        """Takes a sample, and returns the metrics since the one before.

        Too soon after the last sample, that one's values stand.
        """
        window_s = None if self._sampled_s is None else now_s - self._sampled_s
        if window_s is not None and window_s <= _SHORTEST_WINDOW_S:
            return self._result
        try:
            self._sample()
            self._sampled_s = now_s
            usable = window_s is not None and window_s <= _LONGEST_WINDOW_S
            self._result = self._compute() if usable else ({}, dict.fromkeys(FIELDS, NO_DATA))
        except pynvml.NVMLError as error:
            self._sampled_s = None
            self._result = ({}, dict.fromkeys(FIELDS, reason_for(error.value)))
        return self._result

    def skip(self, now_s: float, *, stay_ready: bool) -> None:
        """Forgets the last sample, since another source has covered the time up to now.

        With `stay_ready` it takes a new one, so that the next read has values.
        """
        self._sampled_s, self._result = None, ({}, {})
        if stay_ready:
            self.read(now_s)

    def _sample(self) -> None:
        self._samples.reverse()
        if self._instance_id is None:
            pynvml.nvmlGpmSampleGet(self._card, self._samples[1])
        else:
            pynvml.nvmlGpmMigSampleGet(self._card, self._instance_id, self._samples[1])

    def _compute(self) -> Result:
        self._request.sample1, self._request.sample2 = self._samples
        pynvml.nvmlGpmMetricsGet(self._request)
        values, missing = {}, {}
        for metric, (name, (_, factor)) in zip(self._metrics, FIELDS.items(), strict=True):
            if metric.nvmlReturn == pynvml.NVML_SUCCESS:
                values[name] = metric.value * factor
            else:
                missing[name] = reason_for(metric.nvmlReturn)
        return values, missing

    def close(self) -> None:
        """Frees the driver's sample buffers."""
        for sample in self._samples:
            optional(pynvml.nvmlGpmSampleFree, sample)
