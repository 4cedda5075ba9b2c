from typing import Literal

from msgspec import Struct


class AccessConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Who sees whose jobs. Only the collector's copy of these settings counts."""

    users_see: Literal["own", "all"] = "own"
    """`all` shows every job to every user. It makes nobody an admin."""
    coordinators: bool = True
    """An account's coordinators, as Slurm knows them, see all its jobs."""
    admins: tuple[str, ...] = ()
    """Logins that see all jobs and may use the admins' commands, as root does."""
    admin_groups: tuple[str, ...] = ()
    """Unix groups whose members are admins."""
