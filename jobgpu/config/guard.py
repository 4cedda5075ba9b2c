from typing import Annotated

from msgspec import Meta, Struct

_Seconds = Annotated[float, Meta(ge=1, le=366 * 86400)]


class GuardConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`jobgpu guard`: warnings about running jobs whose GPUs are all idle."""

    enabled: bool = False
    """Until this is set, `jobgpu guard` does nothing."""
    dry_run: bool = True
    """Only log what would be done: no mail, and no job cancelled."""
    warn_after_s: _Seconds = 3600
    """Warn when all of a job's GPUs have been idle for this long."""
    warn_after_work_s: _Seconds | None = None
    """In place of `warn_after_s` for a job that has used a GPU before, and so may be between two
    stages."""
    cancel_after_warning_s: _Seconds | None = None
    """Cancel a job that is still idle this long after its warning was sent. Unless this is set,
    no job is ever cancelled."""
    max_cancellations: Annotated[int, Meta(ge=0)] = 5
    """The most jobs that one pass cancels."""
    max_reading_age_s: _Seconds | None = None
    """Older readings prove nothing. Unless set: twice `agent.snapshot_interval_s`, and a minute."""
    min_coverage: Annotated[float, Meta(ge=0.5, le=1)] = 0.9
    """The part of the idle time that must have readings, on every device."""
    max_idle_power: Annotated[float, Meta(gt=0, le=1)] = 0.4
    """A card that draws more than this part of its power limit is not taken to be idle."""
    exempt_users: tuple[str, ...] = ()
    """Their jobs are left alone. Here and below, `*` stands for any text."""
    exempt_accounts: tuple[str, ...] = ()
    """Jobs in these accounts are left alone."""
    exempt_partitions: tuple[str, ...] = ()
    """Jobs in these partitions are left alone."""
    exempt_qos: tuple[str, ...] = ()
    """Jobs with one of these QOS are left alone."""
    exempt_reservations: tuple[str, ...] = ()
    """Jobs in these reservations are left alone."""
