"""Which runs a question is about, and which the person asking may see."""

from msgspec import Struct


class Selection(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A filter on runs. An empty field selects all, and times select the runs that overlap them."""

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None


class Viewer(Struct, frozen=True, kw_only=True):
    """The person who asks, and whose jobs they may see."""

    user: str | None
    accounts: tuple[str, ...] = ()
    """The accounts whose every job the viewer may see."""
    sees_all: bool = False
    admin: bool = False


OWNER = Viewer(user=None, sees_all=True, admin=True)
"""The viewer for whoever can open the database file, and so may see everything."""
