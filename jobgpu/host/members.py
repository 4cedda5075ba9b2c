"""Which processes make up a job on this node."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from jobgpu.host.procfs import content, numbers_in, read_stat
from jobgpu.scheduler.processes import job_cgroup, owner_of

CGROUPS = Path("/sys/fs/cgroup")


class JobHandle(Struct, frozen=True):
    """A job whose processes are to be read."""

    names: tuple[str, ...]
    """Its id and its SLUID, by either of which Slurm names a cgroup."""
    root_pid: int | None = None
    """Outside Slurm, the job is the tree of this process."""


class _Process(Struct, frozen=True):
    parent: int
    job: str | None


class Census:
    """Finds jobs' processes: in a job's cgroup once that is known, and else among all of /proc."""

    def __init__(self, proc: Path, cgroups: Path = CGROUPS) -> None:
        self._proc, self._cgroups = proc, cgroups
        self._processes: dict[int, _Process | None] = {}
        self._young: set[int] = set()
        self._listed_at_s: float | None = None

    def last_pid(self) -> bytes | None:
        """The newest process or thread of the node. While it stays, no job has gained one.

        None in a sandbox, which may lack the file or fill it with zeros.
        """
        last = content(f"{self._proc}/loadavg").rpartition(b" ")[2].strip()
        return None if last in (b"", b"0") else last

    def search(self, handle: JobHandle, before: set[int], now_s: float) -> set[int]:
        """The job's processes among all that there are, given those that it had `before`."""
        if now_s != self._listed_at_s:  # the jobs of one poll share a listing
            self._listed_at_s = now_s
            self._list(in_slurm=handle.root_pid is None)
        known = {pid: process for pid, process in self._processes.items() if process}
        if handle.root_pid is None:
            return {pid for pid, process in known.items() if process.job in handle.names}
        children = defaultdict(list)
        for pid, process in known.items():
            children[process.parent].append(pid)
        # An orphan stays in the tree, though its line of parents is broken.
        tree = [handle.root_pid, *(pid for pid in before if pid in known)]
        for pid in tree:
            tree += children.pop(pid, ())
        return set(tree)

    def _list(self, *, in_slurm: bool) -> None:
        known = self._processes
        pids = numbers_in(str(self._proc))
        # A process is looked at twice, since Slurm moves it into its job just after it is born.
        settled = known.keys() - self._young if in_slurm else known.keys()
        self._young = set(pids) - known.keys()
        self._processes = {
            pid: known[pid] if pid in settled else self._look_at(pid, in_slurm) for pid in pids
        }

    def _look_at(self, pid: int, in_slurm: bool) -> _Process | None:
        stat = read_stat(f"{self._proc}/{pid}")
        if stat is None or stat.in_kernel:  # a large node has thousands of the kernel's own
            return None
        owner = owner_of(pid, self._proc) if in_slurm else None
        return _Process(stat.parent, owner.job if owner else None)

    def cgroup_of(self, pids: set[int]) -> Path | None:
        """The folder of the job to which those processes belong, if Slurm has made one."""
        for pid in pids:
            with suppress(OSError):
                if (path := job_cgroup(pid, self._proc)) and (self._cgroups / path).is_dir():
                    return self._cgroups / path
        return None


def in_cgroup(folder: Path) -> set[int]:
    """The processes of a cgroup, and of all those below it: a job has one for each step."""
    pids: set[int] = set()
    for parent, _, _ in os.walk(folder):
        with suppress(OSError), open(f"{parent}/cgroup.procs", "rb") as file:
            pids.update(map(int, file.read().split()))
    return pids
