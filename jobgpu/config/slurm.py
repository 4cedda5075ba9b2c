from msgspec import Struct


class SlurmConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How jobgpu reaches Slurm."""

    bin_dirs: tuple[str, ...] = ()
    """Folders with Slurm's commands, searched before the PATH that `jobgpu install` saw."""
