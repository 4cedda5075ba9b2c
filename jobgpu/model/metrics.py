"""The catalogue. A metric is declared here once, and otherwise known only to its sources."""

import math

from msgspec import Struct

# Why a metric has no value.
NOT_SUPPORTED = "not_supported"
NO_PERMISSION = "no_permission"
NO_DATA = "no_data"
INVALID = "invalid"
PAUSED = "paused_for_profiling"
STUCK = "stuck_at_zero"
SOURCE_FAILED = "source_failed"

_LOG_BINS_PER_E = 40  # 2.5 % wide


class Metric(Struct, frozen=True):
    """One quantity that is read from a device, with its unit and its range."""

    name: str
    unit: str
    limit: float
    """The highest value that can be true. The lowest is 0."""
    bin_width: float | None
    """The resolution of its percentiles, or None for a logarithmic scale."""
    profiling: bool = False
    """Whether it comes from the profiling counters, which pass 1 when they are scaled wrongly."""
    in_timeline: bool = False

    def bin_of(self, value: float) -> int:
        """The number of the histogram bin that a value falls in."""
        if self.bin_width is None:
            return round(math.log1p(value) * _LOG_BINS_PER_E)
        return round(value / self.bin_width)

    def value_of(self, bin_number: int) -> float:
        """The value in the middle of a histogram bin."""
        if self.bin_width is None:
            return math.expm1(bin_number / _LOG_BINS_PER_E)
        return bin_number * self.bin_width


def _activity(name: str, *, in_timeline: bool = False) -> Metric:
    # A MIG instance can be scaled by a neighbour up to seven times its size.
    return Metric(name, "ratio", 8, 0.01, profiling=True, in_timeline=in_timeline)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("gpu_util", "ratio", 1, 0.01, in_timeline=True),
        Metric("memory_util", "ratio", 1, 0.01),
        _activity("graphics_active"),
        _activity("sm_active", in_timeline=True),
        _activity("sm_occupancy"),
        _activity("tensor_active", in_timeline=True),
        _activity("dram_active"),
        _activity("fp64_active"),
        _activity("fp32_active"),
        _activity("fp16_active"),
        Metric("memory_used_bytes", "bytes", 2**43, None, in_timeline=True),
        Metric("power_w", "W", 5000, 2, in_timeline=True),
        Metric("temperature_c", "°C", 150, 1),
        Metric("sm_clock_mhz", "MHz", 10_000, 15),
        Metric("pcie_tx_bytes_s", "bytes/s", 2e12, None),
        Metric("pcie_rx_bytes_s", "bytes/s", 2e12, None),
        Metric("nvlink_tx_bytes_s", "bytes/s", 2e13, None),
        Metric("nvlink_rx_bytes_s", "bytes/s", 2e13, None),
    )
}

# Counters only rise. Each is given with the most that it can rise in a second.
COUNTERS = {
    "energy_j": 5000,
    "throttled_power_s": 1.1,
    "throttled_thermal_s": 1.1,
    "throttled_hardware_s": 1.1,
    "ecc_corrected": 1e6,
    "ecc_uncorrected": 1e6,
    "pcie_replays": 1e6,
}
