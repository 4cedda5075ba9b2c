"""Host readings for all the jobs of a node. This runs in a child: /proc can block for ever."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from jobgpu.host.members import CGROUPS, Census, Target, in_cgroup
from jobgpu.host.programs import programs_of
from jobgpu.host.sampler import Sampler
from jobgpu.model.host import HostReading
from jobgpu.scheduler.processes import PROC

_MOST_CORES = 0.004
"""What reading one job may take. A job with hundreds of processes is read less often."""
_MOST_CORES_FOR_CENSUS = 0.0005
_LONGEST_REST_S = 30.0
_LOOKS_AT_ONCE = 4


class Ask(Struct, frozen=True, kw_only=True):
    """What the agent wants to know of one job."""

    target: Target
    gpu_pids: tuple[int, ...] = ()
    figures: bool = True
    labels: bool = True


class _Job:
    def __init__(self, proc: Path) -> None:
        self.sampler = Sampler(proc)
        self.cgroup: Path | None = None
        self.counted_at: bytes | None = None
        self.census_due_s = self.due_s = 0.0
        self.looks: dict[int, tuple[float, float]] = {}
        """For each process, when to look at its kind of program again, and the wait before that."""


class HostSource:
    """Keeps what it needs to know of each job between polls."""

    def __init__(
        self,
        proc: Path = PROC,
        cgroups: Path = CGROUPS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._proc, self._clock = proc, clock
        self._census = Census(proc, cgroups)
        self._jobs: dict[str, _Job] = {}

    def read(self, asks: dict[str, Ask], alive: Collection[str]) -> dict[str, HostReading]:
        """By run. One that was read too lately is left out, and any not `alive` is forgotten."""
        self._jobs = {run: self._jobs.get(run) or _Job(self._proc) for run in alive}
        readings = {}
        for run, ask in asks.items():
            job, now_s = self._jobs[run], self._clock()
            if now_s >= job.due_s:
                self._count(job, ask.target, now_s)
                before_s = time.process_time()
                values = job.sampler.read(self._clock(), ask.gpu_pids)
                job.due_s = now_s + _rest_s(before_s, _MOST_CORES)
                labels = self._labels(job, now_s) if ask.labels else ()
                readings[run] = HostReading(values if ask.figures else {}, tuple(labels))
        return readings

    def _count(self, job: _Job, target: Target, now_s: float) -> None:
        """Finds the job's processes anew, if the node has had any new one."""
        if now_s < job.census_due_s:
            return
        last_pid = self._census.last_pid()
        if last_pid == job.counted_at and job.sampler.pids:
            return
        before_s = time.process_time()
        pids = in_cgroup(job.cgroup) if job.cgroup else []
        if not pids:
            pids = self._census.search(target)
            job.cgroup = None if target.root_pid else self._census.cgroup_of(pids)
        job.sampler.pids, job.counted_at = set(pids), last_pid
        job.census_due_s = now_s + min(5.0, _rest_s(before_s, _MOST_CORES_FOR_CENSUS))

    def _labels(self, job: _Job, now_s: float) -> set[str]:
        """A program loads its libraries late, so each is looked at again, ever more rarely."""
        sampler, labels = job.sampler, set[str]()
        job.looks = {pid: job.looks.get(pid, (0.0, 5.0)) for pid in sampler.pids}
        due = [pid for pid, (due_s, _) in job.looks.items() if due_s <= now_s]
        for pid in sorted(due, key=lambda pid: pid not in sampler.on_gpu)[:_LOOKS_AT_ONCE]:
            wait_s = job.looks[pid][1]
            job.looks[pid] = (now_s + wait_s, 3 * wait_s)
            with suppress(OSError):
                labels |= programs_of(self._proc / str(pid), on_gpu=pid in sampler.on_gpu)
        return labels


def _rest_s(before_s: float, most_cores: float) -> float:
    """How long to wait after some work, so that it takes no more than its share of a core."""
    return min(_LONGEST_REST_S, (time.process_time() - before_s) / most_cores)
