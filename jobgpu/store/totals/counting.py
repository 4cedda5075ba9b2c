"""The keys of the totals, and how runs are counted so that their number adds up too."""

from collections.abc import Collection, Sequence
from functools import lru_cache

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
# Each table of totals keeps only the bits that it can be grouped by, or its rows would multiply.
NODE_BITS = sum(1 << bit for bit, keys in enumerate(_GROUPINGS) if "node" in keys)
KIND_BITS = sum(1 << bit for bit, keys in enumerate(_GROUPINGS) if "node" not in keys)


def counting_bit(by: Collection[str]) -> int:
    """The bit of `first_of` that counts each run once in each row of this grouping."""
    return 1 << _GROUPINGS.index(tuple(key for key in DEVICE_KEYS if key in by))


@lru_cache(maxsize=1024)
def first_of(devices: tuple[tuple[object, ...], ...]) -> Sequence[int]:
    """The bits of each device of one run. Each is given by its `DEVICE_KEYS`."""
    bits = [0] * len(devices)
    columns = list(zip(*devices, strict=True))
    for bit, places in enumerate(_PLACES if devices else ()):
        rows = zip(*[columns[place] for place in places], strict=True) if places else [()]
        firsts: dict[object, int] = {}
        for position, row in enumerate(rows):
            if firsts.setdefault(row, position) == position:
                bits[position] |= 1 << bit
    return bits
