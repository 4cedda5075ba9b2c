"""The simulated cluster's devices, and a scheduler that gives each to one job at a time."""

import hashlib

from msgspec import Struct
from msgspec.structs import replace

from jobgpu.gpu.trace import RECORDED_CARD
from jobgpu.model.device import Device, Mig

CLUSTER = "demo"
PARTITION = "gpu"
GRES_TYPE = "h100"
CARDS_A_NODE = 4
HOT_CARD = ("n3", 2)
"""The node and minor of the card with bad cooling."""

CPUS_A_NODE = 32
MEMORY_A_NODE_BYTES = 512 << 30
ODD_NODE = "n7"
"""Reserved and then repaired, it takes only jobs that want all its cores, and ends silent."""

_NODES = ("n1", "n2", "n3", "n4", "n5")
_MIG_NODE = "n6"
_MIG_CARDS = ((1, 7, 10_468_982_784), (3, 2, 42_412_802_048))
"""Slices of an instance, instances on the card, and the bytes of one."""


class GpuSlot(Struct, frozen=True):
    """A simulated device, with its node and its GRES type."""

    node: str
    gres_type: str
    device: Device

    @property
    def hot(self) -> bool:
        """Whether this is the card with bad cooling."""
        return (self.node, self.device.minor) == HOT_CARD


def record_id(job_id: int, node: str) -> str:
    """Makes a record's id, which is the same in every run of the demo."""
    return hashlib.sha256(f"{job_id} {node}".encode()).hexdigest()[:32]


def _card(node: str, minor: int) -> Device:
    return replace(RECORDED_CARD, uuid=f"GPU-simulated-{node}-{minor}", minor=minor, index=minor)


def all_slots() -> list[GpuSlot]:
    """Every device of the cluster."""
    slots = [
        GpuSlot(n, GRES_TYPE, _card(n, minor))
        for n in (*_NODES, ODD_NODE)
        for minor in range(CARDS_A_NODE)
    ]
    for minor, (slices, count, memory_bytes) in enumerate(_MIG_CARDS):
        card, profile = _card(_MIG_NODE, minor), f"{slices}g.{round(memory_bytes / 2**30)}gb"
        layout = (slices,) * count
        mig = Mig(
            profile=profile, slices=slices, card_slices=7, parent_uuid=card.uuid, layout=layout
        )
        for number in range(count):
            uuid = f"MIG-simulated-{_MIG_NODE}-{minor}-{number}"
            device = replace(
                card, uuid=uuid, mig=mig, memory_total_bytes=memory_bytes, sm_count=None
            )
            slots.append(GpuSlot(_MIG_NODE, profile, device))
    return slots


class Scheduler:
    """Remembers when each simulated device is next free."""

    def __init__(self) -> None:
        self._free_at = dict.fromkeys(all_slots(), 0.0)

    def place(
        self, submitted: float, elapsed_s: float, gres_type: str, count: int, odd: bool
    ) -> tuple[float, list[GpuSlot]]:
        """The job's start and its devices, on the nodes that have been free for longest."""
        free_at, by_node = self._free_at, dict[str, list[GpuSlot]]()
        for slot in sorted(free_at, key=free_at.__getitem__):
            if slot.gres_type == gres_type and (slot.node == ODD_NODE) == odd:
                by_node.setdefault(slot.node, []).append(slot)
        each = min(count, CARDS_A_NODE)
        nodes = sorted(by_node, key=lambda node: free_at[by_node[node][each - 1]])[: count // each]
        slots = [slot for node in nodes for slot in by_node[node][:each]]
        start = max(submitted, *(free_at[slot] for slot in slots))
        free_at.update(dict.fromkeys(slots, start + elapsed_s + 1))
        return start, sorted(slots, key=lambda slot: (slot.node, slot.device.minor))
