"""A trace is a recording of one card: a CSV file with one row for each poll."""

import csv
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from jobgpu import JobgpuError
from jobgpu.model.device import Device
from jobgpu.model.metrics import METRICS, NOT_SUPPORTED
from jobgpu.model.reading import Process, Reading

_MIB = 1 << 20
COLUMNS = {
    "gpu_util_pct": ("gpu_util", 0.01),
    "mem_util_pct": ("memory_util", 0.01),
    "graphics_pct": ("graphics_active", 0.01),
    "sm_active_pct": ("sm_active", 0.01),
    "sm_occupancy_pct": ("sm_occupancy", 0.01),
    "tensor_pct": ("tensor_active", 0.01),
    "dram_pct": ("dram_active", 0.01),
    "fp64_pct": ("fp64_active", 0.01),
    "fp32_pct": ("fp32_active", 0.01),
    "fp16_pct": ("fp16_active", 0.01),
    "memory_used_bytes": ("memory_used_bytes", 1),
    "power_mw": ("power_w", 0.001),
    "temperature_c": ("temperature_c", 1),
    "sm_clock_mhz": ("sm_clock_mhz", 1),
    "pcie_tx_mib_s": ("pcie_tx_bytes_s", _MIB),
    "pcie_rx_mib_s": ("pcie_rx_bytes_s", _MIB),
}

RECORDED_CARD = Device(
    uuid=None,
    model="NVIDIA H100 80GB HBM3",
    memory_total_bytes=85_520_809_984,
    power_limit_w=700,
    sm_count=132,
    has_gpm=True,
)
"""The card behind the traces that come with jobgpu. A replayed GPU poses as one."""


class Poll(Struct, frozen=True):
    window_s: float
    reading: Reading


def poll_of(row: Mapping[str, float | None], source: str) -> Poll:
    """From a row's numbers, by column name."""
    window_s = row.get("window_s")
    if window_s is None or not 0 < window_s < math.inf:
        raise ValueError("window_s must be a positive number")
    values = {
        metric: value * factor
        for column, (metric, factor) in COLUMNS.items()
        if (value := row.get(column)) is not None
    }
    energy_mj = row.get("energy_counter_mj")
    return Poll(
        window_s,
        Reading(
            source=source,
            values=values,
            missing={name: NOT_SUPPORTED for name in METRICS if name not in values},
            processes=_processes(row.get("processes"), row.get("process_memory_bytes")),
            counters={} if energy_mj is None else {"energy_j": energy_mj / 1000},
        ),
    )


def _processes(count: float | None, memory_bytes: float | None) -> tuple[Process, ...] | None:
    if count is None or not 0 <= count <= 1000:
        return None
    known = memory_bytes is not None and 0 <= memory_bytes < math.inf
    each = int((memory_bytes or 0) / max(count, 1)) if known else None
    return (Process(0, each),) * int(count)


def load_trace(path: str | Path) -> list[Poll]:
    """For replay, which takes a trace only as it was recorded."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            return _polls(path, csv.DictReader(file))
    except (OSError, UnicodeError, csv.Error) as error:
        raise JobgpuError(f"cannot read the trace {path}: {error}") from error


def _polls(path: str | Path, rows: Iterable[dict[str, str]]) -> list[Poll]:
    polls = []
    for number, row in enumerate(rows, 2):
        try:
            polls.append(poll_of({k: float(v) if v else None for k, v in row.items()}, "replay"))
        except (ValueError, TypeError) as error:
            raise JobgpuError(f"{path}, line {number}: not a row of a trace: {error}") from error
    if not polls:
        raise JobgpuError(f"the trace {path} has no rows")
    return polls
