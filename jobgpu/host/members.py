"""Which processes make up a job on this node."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from jobgpu.scheduler.processes import Owner, job_cgroup, owner_of

CGROUPS = Path("/sys/fs/cgroup")


class Target(Struct, frozen=True):
    """A job whose processes are to be read."""

    names: tuple[str, ...]
    """Its id and its SLUID, by either of which Slurm names a cgroup."""
    root_pid: int | None = None
    """Outside Slurm, the job is the tree of this process."""

    def owns(self, owner: Owner) -> bool:
        """Whether the process is the job's."""
        if self.root_pid is None:
            return owner.job in self.names
        return self.root_pid in owner.ancestors


class Census:
    """Finds jobs' processes: in a job's cgroup once that is known, and else among all of /proc."""

    def __init__(self, proc: Path, cgroups: Path = CGROUPS) -> None:
        self._proc, self._cgroups = proc, cgroups
        self._owners: dict[int, Owner | None] = {}
        self._young: set[int] = set()

    def last_pid(self) -> bytes:
        """The newest process or thread of the node. While it stays, no job has gained one."""
        return (self._proc / "loadavg").read_bytes().split()[-1]

    def search(self, target: Target) -> list[int]:
        """The job's processes among all that there are."""
        pids = [int(name) for name in os.listdir(self._proc) if name.isdigit()]
        # A process is looked at twice, since Slurm moves it into its job just after it is born.
        settled = self._owners.keys() - self._young
        self._young = set(pids) - self._owners.keys()
        by_cgroup = target.root_pid is None
        self._owners = {
            pid: self._owners[pid]
            if pid in settled
            else owner_of(pid, self._proc, by_cgroup=by_cgroup)
            for pid in pids
        }
        return [pid for pid, owner in self._owners.items() if owner and target.owns(owner)]

    def cgroup_of(self, pids: list[int]) -> Path | None:
        """The folder of the job to which those processes belong, if Slurm has made one."""
        for pid in pids:
            with suppress(OSError):
                if (path := job_cgroup(pid, self._proc)) and (self._cgroups / path).is_dir():
                    return self._cgroups / path
        return None


def in_cgroup(folder: Path) -> list[int]:
    """The processes of a cgroup, and of all those below it: a job has one for each step."""
    pids: list[int] = []
    for parent, _, _ in os.walk(folder):
        with suppress(OSError), open(f"{parent}/cgroup.procs", "rb") as file:
            pids += map(int, file.read().split())
    return pids
