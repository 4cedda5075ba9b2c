"""The nodes that a site owns, and what Slurm lets a job ask of them."""

from collections.abc import Sequence

from msgspec import Struct


class NodeShape(Struct, frozen=True, kw_only=True):
    """What a node has for jobs."""

    cpus: int
    memory_bytes: int
    gpus: dict[str, int]
    """Devices by GRES type. The type of those that have none is ''."""
    memory_counts: bool = True
    """Whether Slurm keeps one job's memory from the others."""

    @property
    def devices(self) -> int:
        """How many devices it has, of all types."""
        return sum(self.gpus.values())


class KnownNode(Struct, frozen=True, kw_only=True):
    """A GPU node, as Slurm last described it."""

    cluster: str
    name: str
    partitions: tuple[str, ...]
    shape: NodeShape
    flags: tuple[str, ...] = ()
    """The words of its state that tell whether jobs can have it, such as `drain`."""


class Ceiling(Struct, frozen=True, kw_only=True):
    """The most that one job may ask of a partition or a QOS. None is no limit."""

    time_s: float | None = None
    node_cpus: int | None = None
    node_memory_bytes: int | None = None


def lowest(ceilings: Sequence[Ceiling | None]) -> Ceiling:
    """The ceiling that keeps within all of several."""
    return Ceiling(
        **{
            name: min(filter(None, (getattr(it, name) for it in ceilings if it)), default=None)
            for name in Ceiling.__struct_fields__
        }
    )


class SlurmRules(Struct, frozen=True, kw_only=True):
    """Those of a cluster's settings that bound a request."""

    partitions: dict[str, Ceiling] = {}
    qos: dict[str, Ceiling] = {}
    memory_counts: bool = True
