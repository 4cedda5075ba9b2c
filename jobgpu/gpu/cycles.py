"""From shares of a card's clock cycles, which is how it counts activity, to shares of time."""

from typing import NamedTuple

from jobgpu.model.metrics import METRICS

_BY_SM_CLOCK = [name for name, each in METRICS.items() if each.profiling and name != "dram_active"]
_EDGE = 0.5


class Moment(NamedTuple):
    """A card's GPU-Util and SM clock, at one end of a window."""

    util: float
    clock_mhz: float


def moment_of(util: float | None, clock_mhz: float | None) -> Moment | None:
    """None unless both are known."""
    return Moment(util, clock_mhz) if util is not None and clock_mhz else None


def by_time(values: dict[str, float], start: Moment | None, end: Moment | None) -> dict[str, float]:
    """Corrects the activity of a window in which the work began or ended.

    At its power limit a card works at a lower clock than it idles at, so the work has too few of
    the cycles. With no program it idles at a far lower one, and wakes up at some time unknown.
    """
    worked = values.get("graphics_active")
    if worked is None or start is None or end is None or abs(end.util - start.util) < _EDGE:
        return values
    idle, busy = sorted((start, end))
    idle_mhz = max(idle.clock_mhz, (idle.clock_mhz + busy.clock_mhz) / 2)
    cycles = worked + max(0.0, 1 - worked) * busy.clock_mhz / idle_mhz
    return values | {name: values[name] / cycles for name in _BY_SM_CLOCK if name in values}
