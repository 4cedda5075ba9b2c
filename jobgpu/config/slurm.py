from typing import Annotated, Literal

from msgspec import Meta, Struct


class SlurmConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How jobgpu reaches Slurm."""

    bin_dirs: tuple[str, ...] = ()
    """Folders with Slurm's commands, searched before the PATH that `jobgpu install` saw."""
    accounting: Literal["auto", "pyslurm", "sacct", "controller", "off"] = "auto"
    """Where a job's name, final state and the like come from. `auto` takes pyslurm where it is
    installed, else sacct, and the controller where Slurm has no accounting. `off` asks nobody."""
    clusters: tuple[str, ...] = ()
    """The clusters whose accounting is searched for GPU jobs that no node reported. Empty means
    the local one."""
    first_look_back_s: Annotated[float, Meta(ge=0)] = 86400
    """How far back the first search on a new database goes. `jobgpu import` reads older history."""
    timeout_s: Annotated[float, Meta(gt=0)] = 60
    """How long one question to Slurm's accounting may take."""
    shards_per_gpu: Annotated[int, Meta(ge=1)] | None = None
    """Turns the shards of an unmeasured job into GPU-hours. If unset, the controller is asked,
    and such jobs in a saved dump are left out."""
    mps_per_gpu: Annotated[int, Meta(ge=1)] | None = None
    """The same for MPS. It is 100 at most sites."""
    write_js1: bool = False
    """Put each job's GPU figures in its empty AdminComment, in jobstats' `JS1:` format, for
    reportseff and the like. Needs Slurm 23.02. Whoever may see a job in sacct can read them."""
