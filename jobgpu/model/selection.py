"""Which runs a question is about, and which the person asking may see."""

import re

from msgspec import Struct

from jobgpu.errors import JobgpuError

_JOB = re.compile(r"(\d{1,10})(?:_(\d{1,10})|\+(\d{1,10}))?(?:\.[\w+]+)?", re.ASCII)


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


class JobRef(Struct, frozen=True):
    job_id: int
    array_task_id: int | None = None
    het_offset: int | None = None


def parse_job(text: str) -> JobRef:
    match = _JOB.fullmatch(text.strip())
    if not match:
        raise JobgpuError(f"{text!r} is no job id: write it as 123, 123_4 or 123+1")
    task, offset = (None if part is None else int(part) for part in (match[2], match[3]))
    return JobRef(int(match[1]), task, offset)
