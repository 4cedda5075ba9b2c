"""The simulated cluster: its devices, its scheduler, and what the collector would see of it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from jobgpu import __version__
from jobgpu.config import Config
from jobgpu.fleet.agents import note_agents
from jobgpu.fleet.division import TypicalJob
from jobgpu.fleet.looks import Survey
from jobgpu.fleet.survey import take_sighting
from jobgpu.gpu.trace import RECORDED_CARD
from jobgpu.model.device import Device, Mig
from jobgpu.model.limits import ClusterLimits, NodeKind, Partition
from jobgpu.model.record import AgentWord
from jobgpu.model.run import NodeShape, Run
from jobgpu.model.times import DAY_S
from jobgpu.model.units import GIB, HOUR_S
from jobgpu.scheduler.pending import (
    Amounts,
    JobAsk,
    PendingJob,
    QueuedJobs,
    obstacle_in,
    queued_for_resources,
)
from jobgpu.scheduler.sighting import SeenJob, SeenNode, Sighting, job_of
from jobgpu.store.associations import save_limits
from jobgpu.store.database import Database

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
_SPELLS = {"reserved": (44, 38), "drain": (34, 28.9)}
"""The odd node's states, from and to so many days ago."""
_STILL_WAITING = (
    ("sim-llm", "language", "pretrain", 16, 1.5, "Resources"),
    ("sim-md", "chemistry", "md", 1, 6, "QOSMaxGRESPerUser"),
    ("sim-vision", "imaging", "resnet-fast", 2, 3, "Dependency"),
    ("sim-cryo", "imaging", "align", 1, 20, "JobHeldUser"),
)
"""The queue at the end: user, account, name, GPUs, hours so far, and Slurm's reason."""
_FIRST_WAITING_ID = 9001
_LOOK_EVERY = 5
_SURVEY = Survey(
    at=0,
    simulated=True,
    typical={GRES_TYPE: TypicalJob(8)},
)


class GpuSlot(Struct, frozen=True):
    """A simulated device, with its node and its GRES type."""

    node: str
    gres_type: str
    device: Device

    @property
    def hot(self) -> bool:
        """Whether this is the card with bad cooling."""
        return (self.node, self.device.minor) == HOT_CARD


def record_id(job_id: int, node: str, restart_count: int = 0) -> str:
    """Makes a record's id, which is the same in every run of the demo."""
    return hashlib.sha256(f"{job_id} {node} {restart_count}".encode()).hexdigest()[:32]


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


def survey_the_past(db: Database, config: Config, runs: Sequence[Run], now: float) -> None:
    """Takes looks at the past, through the collector's own bookkeeping."""
    shapes = defaultdict[str, Counter[str]](Counter)
    for slot in all_slots():
        shapes[slot.node][slot.gres_type] += 1
    save_limits(db, CLUSTER, _limits([_node(*each, [], 0) for each in shapes.items()]), {})
    queue = [*filter(None, map(_wait_of, runs)), *_still_waiting(now)]
    every_job = list(map(job_of, runs))
    for since, until in pairwise(_times_of_looks(runs, queue, now)):
        present = [job for job in every_job if job.start < until and since < (job.end or now)]
        ended = [job for job in present if (job.end or now) < until]
        jobs = [replace(job, end=None) for job in present if (job.end or now) >= until]
        pending = [replace(j, left=None) for j in queue if j.submit <= since < (j.left or now)]
        pending[1:] = map(_behind, pending[1:])
        nodes = [_node(name, gpus, jobs, (now - since) / DAY_S) for name, gpus in shapes.items()]
        seen = Sighting(until, nodes, jobs + ended, queued_for_resources(pending), pending)
        take_sighting(db, config, CLUSTER, seen, replace(_SURVEY, at=since))


def _times_of_looks(runs: Sequence[Run], queue: Sequence[PendingJob], now: float) -> list[float]:
    """Every change of the queue or of the odd node, and some of the other starts and ends."""
    times = sorted({time for run in runs for time in (run.start, run.end) if time})[::_LOOK_EVERY]
    times += [time for run in runs if ODD_NODE in run.nodes for time in (run.start, run.end or now)]
    times += [time for job in queue for time in (job.submit, job.left or now)]
    times += [now - days * DAY_S for spell in _SPELLS.values() for days in spell]
    return sorted({*times, now})


def hear_from_agents(db: Database, runs: Sequence[Run]) -> None:
    """Notes each node's last record, as if it had arrived at once."""
    records = sorted((record for run in runs for record in run.records), key=lambda it: it.end)
    for record in {record.node: record for record in records}.values():
        word = AgentWord(version=__version__, at=record.end, backlog=0)
        note_agents(db, [replace(record, agent=word)], record.end)


def _limits(nodes: Sequence[SeenNode]) -> ClusterLimits:
    kinds = defaultdict[str, tuple[NodeKind, ...]](tuple)
    for node in nodes:
        kind = NodeKind(
            cpus=node.shape.cpus, memory_bytes=node.shape.memory_bytes, gpus=node.shape.gpus
        )
        kinds[node.partitions[0]] += (kind,)
    return ClusterLimits(
        partitions={
            name: Partition(nodes=each, max_time_s=7 * DAY_S) for name, each in kinds.items()
        }
    )


def _wait_of(run: Run) -> PendingJob | None:
    """A run as it was in the queue, if it had to wait."""
    if run.eligible is None or run.eligible >= run.start:
        return None
    return replace(_pending(run, "Resources"), left=run.start)


def _still_waiting(now: float) -> Iterator[PendingJob]:
    for place, (user, account, name, gpus, hours, reason) in enumerate(_STILL_WAITING):
        asked = Run(
            cluster=CLUSTER,
            job_id=_FIRST_WAITING_ID + place,
            start=now,
            eligible=now - hours * HOUR_S,
            user=user,
            account=account,
            partition=PARTITION,
            qos="normal",
            name=name,
            node_count=ceil(gpus / CARDS_A_NODE),
            gpus={GRES_TYPE: gpus},
            cpus=8 * gpus,
            host_memory_bytes=48 * GIB * gpus,
        )
        yield _pending(asked, reason)


def _pending(run: Run, reason: str) -> PendingJob:
    ((gres_type, devices),), nodes = run.gpus.items(), run.node_count or 1
    need = QueuedJobs(
        partitions=(run.partition or "",),
        gres_type=gres_type,
        devices=devices,
        on_a_node=devices // nodes,
        constraint=_feature(ODD_NODE in run.nodes),
    )
    amounts = Amounts(run.gpus, {}, run.cpus or 0, run.host_memory_bytes or 0)
    return PendingJob(
        job_id=run.job_id,
        label=run.label,
        user=run.user or "",
        account=run.account or "",
        qos=run.qos or "",
        name=run.name or "",
        ask=JobAsk(needs=(need,), amounts=amounts, node_count=nodes),
        submit=run.eligible or run.start,
        eligible=run.eligible if obstacle_in(reason) in ("resources", "limit") else None,
        obstacle=obstacle_in(reason),
        slurm_reason=reason,
    )


def _feature(odd: bool) -> str:
    """The feature by which a job is kept to the odd node, or away from it."""
    return "whole" if odd else "shared"


def _behind(job: PendingJob) -> PendingJob:
    """Slurm says `Resources` only of the first job in line."""
    return replace(job, slurm_reason="Priority") if job.obstacle == "resources" else job


def _node(name: str, gpus: Counter[str], jobs: Sequence[SeenJob], days_ago: float) -> SeenNode:
    own = [(job.amounts, len(job.nodes)) for job in jobs if name in job.nodes]
    cpus, memory_bytes = CPUS_A_NODE, MEMORY_A_NODE_BYTES
    spells = _SPELLS.items() if name == ODD_NODE else ()
    return SeenNode(
        name=name,
        partitions=(PARTITION if GRES_TYPE in gpus else "mig",),
        shape=NodeShape(cpus=cpus, memory_bytes=memory_bytes, gpus=dict(gpus)),
        flags=tuple(flag for flag, (first, last) in spells if first >= days_ago > last),
        features=frozenset({_feature(name == ODD_NODE)}),
        used={kind: sum(has.gpus.get(kind, 0) // nodes for has, nodes in own) for kind in gpus},
        free_cpus=cpus - sum(has.cpus // nodes for has, nodes in own),
        free_memory_bytes=memory_bytes - sum(has.memory_bytes // nodes for has, nodes in own),
    )
