from typing import Annotated, Literal

from msgspec import Meta, Struct


class GpuConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where readings come from."""

    source: Literal["auto", "dcgm", "nvml", "replay"] = "auto"
    """`auto` takes DCGM while its engine answers and NVML otherwise. `dcgm` does the same, but
    `doctor` counts a missing engine as a fault. `replay` plays recordings and labels its records
    as simulated."""
    replay_traces: tuple[str, ...] = ()
    """For `replay`: one file for each simulated GPU, in minor order, looped."""

    def __post_init__(self) -> None:
        if self.source == "replay" and not self.replay_traces:
            raise ValueError("source = 'replay' needs replay_traces")


class AgentConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The agent on each compute node."""

    partitions: tuple[str, ...] = ()
    """For a pilot: measure only jobs in these partitions. Empty means all."""
    users: tuple[str, ...] = ()
    """For a pilot: measure only these users' jobs. Empty means all."""
    site_prolog: str | None = None
    """A prolog of the site's own, for jobgpu's to call first. Slurm gets its exit status. Run
    `jobgpu install` after changing it."""
    site_epilog: str | None = None
    """The same for the epilog, which is called last."""
    snapshot_interval_s: Annotated[float, Meta(ge=1, le=3600)] = 60
    """How often a running job's figures are sent to the collector."""
    allow_profiling: bool = False
    """Pause DCGM's profiling fields on a node while a job with `jobgpu:profiling` in its comment
    runs there, so that Nsight works on cards before Hopper. Other jobs on the node lose SM
    activity for that time."""
    drain_on_hardware_errors: bool = False
    """Drain a node when one of its cards reports a serious fault."""
    dcgm_exporter_mapping_dir: str | None = None
    """Keep dcgm-exporter's job-mapping folder here."""

    def covers(self, user: str | None, partition: str | None) -> bool:
        return (not self.users or user in self.users) and (
            not self.partitions or partition in self.partitions
        )
