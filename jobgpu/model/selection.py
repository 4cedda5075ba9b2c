"""Which runs a question is about, and which the person asking may see."""

from msgspec import Struct


class Selection(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An empty field selects everything. Times select the runs that overlap them."""

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None


class Viewer(Struct, frozen=True, kw_only=True):
    user: str | None
    accounts: tuple[str, ...] = ()
    """Those whose every job the viewer may see."""
    sees_all: bool = False
    admin: bool = False


OWNER = Viewer(user=None, sees_all=True, admin=True)
"""Whoever can open the database file."""
