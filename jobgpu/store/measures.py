"""The columns that add up, and how runs are counted so that their number adds up too."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from jobgpu.model.breakdown import PARTS

MEASURES = (
    "device_hours",
    *PARTS,
    "wasted_gpu_hours",
    "excused_gpu_hours",
    "gpu_util_hours",
    "gpu_util_sum",
    "sm_active_hours",
    "sm_active_sum",
    "energy_kwh",
    "energy_gpu_hours",
    "estimated_energy_kwh",
    "simulated_gpu_hours",
)
THROTTLING = ("throttled_power_hours", "throttled_thermal_hours", "throttled_hardware_hours")
KNOWN = ("throttle_known_hours", "ecc_known_hours")
"""The device-hours for which the card gave those counters: with none, a 0 there means unknown."""
EVENTS = ("ecc_uncorrected", "xids")
"""Whole numbers, which go undivided to the period in which their run ends."""

RUN_KEYS = ("user", "account", "cluster", "partition", "qos", "state")
KIND_KEYS = ("model", "mig_profile")
DEVICE_KEYS = ("node", "device", "minor", *KIND_KEYS)

# A run with several devices must count once in each row of a grouping. So each of its devices has
# a bit in `first_of` for each way to group devices, which is set if it is the first in its row.
_GROUPINGS: tuple[tuple[str, ...], ...] = (
    (),
    ("model",),
    ("mig_profile",),
    KIND_KEYS,
    ("node",),
    ("node", "model"),
    ("node", "mig_profile"),
    ("node", *KIND_KEYS),
    DEVICE_KEYS,
)
_PLACES = [[DEVICE_KEYS.index(key) for key in grouping] for grouping in _GROUPINGS]
KIND_BITS = 0b000001111
NODE_BITS = 0b111110000


def counting_bit(by: Collection[str]) -> int:
    return 1 << _GROUPINGS.index(tuple(key for key in DEVICE_KEYS if key in by))


@lru_cache(maxsize=1024)
def first_of(devices: tuple[tuple[object, ...], ...]) -> Sequence[int]:
    """For the devices of one run, each given by its `DEVICE_KEYS`."""
    bits = [0] * len(devices)
    columns = list(zip(*devices, strict=True))
    for bit, places in enumerate(_PLACES if devices else ()):
        rows = zip(*[columns[place] for place in places], strict=True) if places else [()]
        firsts: dict[object, int] = {}
        for position, row in enumerate(rows):
            if firsts.setdefault(row, position) == position:
                bits[position] |= 1 << bit
    return bits
