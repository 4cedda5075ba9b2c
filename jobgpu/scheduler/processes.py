"""Which job a process belongs to: by its cgroup, or else by its ancestors."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

PROC = Path("/proc")
# v1 has /slurm/uid_1/job_2, v2 slurmstepd.scope/job_2, and 26.05 a SLUID in place of job_2.
_CGROUP = re.compile(
    r"^[^:]*:[^:]*:(?:/slurm[^/]*/uid_\d+|(?:/(?!user\.slice)[^/\n]+)*?/[^/\n]*slurmstepd\.scope)"
    r"/(?:job_(\d+)|(s[0-9A-Z]{13}))(?:/|$)",
    re.MULTILINE,
)
_STEP = re.compile(r"slurmstepd: \[(\d+)\.")
_SERVICES = ("nvidia-cuda-mps", "nv-hostengine", "Xorg")  # /proc cuts names to 15 characters
_MAX_ANCESTORS = 64


class Owner(Struct, frozen=True, kw_only=True):
    """Whose a process is: its user's, and its job's where that can be told."""

    uid: int
    job: str | None = None
    """A job's id or SLUID."""
    ancestors: tuple[int, ...] = ()
    """The process and its ancestors, upwards. Empty where its cgroup named the job."""
    service: bool = False
    """It sits on the card on behalf of others."""


def owner_of(pid: int, proc: Path = PROC) -> Owner | None:
    """Traces a process to its user and its job.

    Returns None for a process that is gone, or that the driver numbers in another namespace.
    """
    try:
        status = _status(proc, pid)
        uid, service = int(status["Uid"].split()[0]), status["Name"] in _SERVICES
        cgroup = proc / str(pid) / "cgroup"
        if match := _CGROUP.search(_text(cgroup) if cgroup.exists() else ""):
            return Owner(uid=uid, job=match[1] or match[2], service=service)
        ancestors = []
        for ancestor, by_root in _ancestors(proc, pid):
            ancestors.append(ancestor)
            # Anyone can call a process slurmstepd, but only root's is the real one.
            if by_root and (match := _STEP.match(_text(proc / str(ancestor) / "cmdline"))):
                return Owner(uid=uid, job=match[1], ancestors=tuple(ancestors), service=service)
        return Owner(uid=uid, ancestors=tuple(ancestors), service=service)
    except (OSError, KeyError, ValueError):
        return None


def _ancestors(proc: Path, pid: int) -> Iterator[tuple[int, bool]]:
    for _ in range(_MAX_ANCESTORS):
        status = _status(proc, pid)
        yield pid, status["Uid"].split()[0] == "0"
        pid = int(status["PPid"])
        if pid <= 1:
            return


def _status(proc: Path, pid: int) -> dict[str, str]:
    lines = _text(proc / str(pid) / "status").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _text(path: Path) -> str:
    return path.read_text(errors="replace")
