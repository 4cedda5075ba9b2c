"""A question about usage, and a row of its answer."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from jobgpu.analysis.figures import weighted_mean
from jobgpu.model.breakdown import Breakdown, add_up
from jobgpu.model.selection import Selection

Key = Literal[
    "user",
    "account",
    "partition",
    "qos",
    "cluster",
    "state",
    "model",
    "mig_profile",
    "node",
    "device",
    "finding",
    "day",
    "week",
    "month",
]
KEYS: tuple[Key, ...] = get_args(Key)


class UsageRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    by: tuple[Key, ...] = ()
    """With none, the answer is one row for everything."""
    selection: Selection = Selection()
    """Only the hours between its times count."""
    sort: str | None = None
    """A key, which rises, or a figure, which falls. By default time, then the GPU-hours."""
    reverse: bool = False
    limit: Annotated[int, Meta(ge=1, le=1 << 40)] | None = None
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0
    total: bool = False


class UsageRow(Struct, frozen=True, kw_only=True):
    keys: dict[str, str | int | None]
    """By name. `device` brings `node`, `minor`, `model` and `mig_profile` with it."""
    jobs: int
    """The runs with time in this row."""
    gpu_hours: float
    device_hours: float
    idle_gpu_hours: float
    wasted_gpu_hours: float
    """The idle hours that are held against users: neither suspect nor excused."""
    excused_gpu_hours: float
    unmeasured_gpu_hours: float
    coverage: float | None
    gpu_util: float | None
    gpu_util_hours: float
    sm_active: float | None
    sm_active_hours: float
    energy_kwh: float | None
    energy_gpu_hours: float
    """The hours of the devices whose energy is known."""
    estimated_energy_kwh: float
    facility_energy_kwh: float | None
    co2_kg: float | None
    cost: float | None
    unpriced_gpu_hours: float
    """Those that no rate fits, and so are not in `cost`."""
    simulated_gpu_hours: float
    breakdown: Breakdown
    gpu_hours_at_stake: float | None = None
    """By finding only, where the other figures are those of the whole runs that have it."""
    throttled_hours: float | None = None
    """By node or device only, like the rest. For heat or by the hardware: a power cap is normal."""
    throttled_power_hours: float | None = None
    throttled_thermal_hours: float | None = None
    throttled_hardware_hours: float | None = None
    ecc_uncorrected: int | None = None
    xids: int | None = None


FIGURES = tuple(name for name in UsageRow.__struct_fields__ if name not in ("keys", "breakdown"))
_WEIGHTS = {"coverage": "gpu_hours", "gpu_util": "gpu_util_hours", "sm_active": "sm_active_hours"}
HEALTH_FIGURES = FIGURES[FIGURES.index("throttled_hours") :]


@lru_cache
def key_columns(by: tuple[Key, ...]) -> tuple[str, ...]:
    device = ("node", "minor", "device", "model", "mig_profile")
    return tuple(dict.fromkeys(n for key in by for n in (device if key == "device" else [key])))


@lru_cache
def figure_columns(by: tuple[Key, ...]) -> tuple[str, ...]:
    absent = () if "node" in by or "device" in by else HEALTH_FIGURES
    absent += () if "finding" in by else ("gpu_hours_at_stake",)
    return tuple(name for name in FIGURES if name not in absent)


def add_up_rows(rows: Sequence[UsageRow]) -> UsageRow:
    """Of rows that have no run in common."""
    figures: dict[str, Any] = {}
    for name in figure_columns(()):
        known = [value for row in rows if (value := getattr(row, name)) is not None]
        figures[name] = round(sum(known), 8) if known else None
    for mean, weight in _WEIGHTS.items():
        value = weighted_mean((getattr(row, mean), getattr(row, weight)) for row in rows)
        figures[mean] = value and round(value, 8)
    return UsageRow(keys={}, breakdown=add_up(row.breakdown for row in rows), **figures)
