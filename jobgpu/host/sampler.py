"""Turns the kernel's counters for one job's processes and threads into rates.

Sums come from each process, and cover all its threads and its ended children. Only the busiest
thread, the wait for a core and blocking need single threads. Those are read for the few that were
active lately, while the rest are looked over a few at a time, so thousands cost little more.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_MIB = 1 << 20
_MOST_WATCHED = 48
_LOOKED_OVER, _SEARCHED = 4, 64
_FORGOTTEN_AFTER = 10
"""Polls in which a watched thread neither ran nor was blocked."""
_UNEXPLAINED_CORES = 0.3
_CUDA_THREAD = b"(cuda"
"""The driver starts threads of such names in a process that opens a GPU. A forked worker inherits
the open device files, but no threads."""
_IO = {"read_mib_s": 1, "write_mib_s": 3, "disk_read_mib_s": 9}  # places of words in /proc/PID/io


class _Thread:
    __slots__ = ("pid", "quiet_polls", "ran_s", "waited_s")

    def __init__(self, pid: int, ran_s: float, waited_s: float | None) -> None:
        self.pid, self.ran_s, self.waited_s, self.quiet_polls = pid, ran_s, waited_s, 0


class Sampler:
    """Reads one job, again and again."""

    def __init__(self, proc: Path) -> None:
        self._proc = str(proc)
        self._read_at_s: float | None = None
        self._own_s: dict[int, float] = {}
        self._sums: dict[str, float] = {}
        self._watched: dict[int, _Thread] = {}
        self._ticks: dict[int, int] = {}
        """Of each thread, when it was last looked over."""
        self._unvisited: list[tuple[int, int]] = []
        self._with_cuda: set[int] = set()
        self.pids: set[int] = set()
        self.on_gpu: set[int] = set()

    def read(self, now_s: float, gpu_pids: Collection[int]) -> dict[str, float]:
        """The job's figures since the last call. `gpu_pids` are those that the driver lists."""
        own_s, sums = self._read_processes()
        # In a container the driver's process ids are another namespace's.
        self._with_cuda &= self.pids
        self.on_gpu = self.pids.intersection(gpu_pids) or set(self._with_cuda)
        window_s = 0.0 if self._read_at_s is None else now_s - self._read_at_s
        ran_s = {pid: s - self._own_s[pid] for pid, s in own_s.items() if pid in self._own_s}
        # A sum falls when a process leaves the job's tree, and its rate is then unknown.
        rises = {name: sums[name] - self._sums[name] for name in sums.keys() & self._sums.keys()}
        seconds = {name: rise for name, rise in rises.items() if rise >= 0}
        self._read_at_s, self._own_s, self._sums = now_s, own_s, sums
        threads_s, waited_s, blocked = self._read_watched()
        unexplained_s = sum(ran_s.values()) - sum(s for _, s in threads_s)
        self._look_over(ran_s, hurry=unexplained_s >= _UNEXPLAINED_CORES * window_s)
        if window_s <= 0 or "cores" not in seconds:
            return {}
        if waited_s is not None:
            seconds["waiting_for_cpu"] = waited_s
        if self.on_gpu or not gpu_pids:
            seconds |= self._by_role(ran_s, threads_s)
        counts = {"blocked_threads": blocked, "gpu_processes": len(self.on_gpu)}
        return {name: value / window_s for name, value in seconds.items()} | counts

    def _by_role(
        self, ran_s: dict[int, float], threads_s: list[tuple[int, float]]
    ) -> dict[str, float]:
        own = [s for pid, s in threads_s if pid in self.on_gpu]
        helpers = [s for pid, s in threads_s if pid not in self.on_gpu]
        return {
            "gpu_process_cores": sum(ran_s.get(pid, 0.0) for pid in self.on_gpu),
            "gpu_process_busiest_thread": max(own, default=0.0),
            "helper_busiest_thread": max(helpers, default=0.0),
        }

    def _read_processes(self) -> tuple[dict[int, float], dict[str, float]]:
        """Each process's own CPU seconds, and the job's running totals."""
        own_s, cpu_s, io, io_known = {}, 0.0, dict.fromkeys(_IO, 0.0), False
        for pid in list(self.pids):
            try:
                fields = _stat(_content(f"{self._proc}/{pid}/stat"))
            except OSError:
                self.pids.remove(pid)
                continue
            own_s[pid] = (int(fields[11]) + int(fields[12])) / _TICKS_A_SECOND
            cpu_s += own_s[pid] + (int(fields[13]) + int(fields[14])) / _TICKS_A_SECOND
            with suppress(OSError):  # only root may read that of a setuid program
                words = _content(f"{self._proc}/{pid}/io").split()
                io_known = True
                for name, place in _IO.items():
                    io[name] += int(words[place]) / _MIB
        return own_s, ({"cores": cpu_s} if own_s else {}) | (io if io_known else {})

    def _read_watched(self) -> tuple[list[tuple[int, float]], float | None, int]:
        """How long each watched thread ran, how long all waited for a core, and how many block."""
        threads_s, waits_s, blocked = [], [], 0
        for tid, thread in list(self._watched.items()):
            try:
                fields = _stat(_content(f"{self._proc}/{thread.pid}/task/{tid}/stat"))
            except OSError:
                del self._watched[tid]
                continue
            ran_s = (int(fields[11]) + int(fields[12])) / _TICKS_A_SECOND
            active = ran_s > thread.ran_s or fields[0] in (b"D", b"R")
            blocked += fields[0] == b"D"
            if active:
                waited_s = self._waited_s(thread.pid, tid)
                if waited_s is not None and thread.waited_s is not None:
                    waits_s.append(waited_s - thread.waited_s)
                threads_s.append((thread.pid, ran_s - thread.ran_s))
                thread.ran_s, thread.waited_s, thread.quiet_polls = ran_s, waited_s, 0
            else:
                thread.quiet_polls += 1
                # A job that does nothing for a while most often goes on in its GPU process.
                if thread.quiet_polls > _FORGOTTEN_AFTER and tid not in self.on_gpu:
                    del self._watched[tid]
        return threads_s, sum(waits_s) if waits_s or not threads_s else None, blocked

    def _look_over(self, ran_s: dict[int, float], *, hurry: bool) -> None:
        """Looks for activity in the main threads of processes that ran, and in some others."""
        mains = [pid for pid in self.pids if ran_s.get(pid, 1) > 0 and pid not in self._watched]
        if not self._unvisited:
            self._unvisited = list(self._threads())
            self._ticks = {t: self._ticks[t] for _, t in self._unvisited if t in self._ticks}
        new = any(tid not in self._ticks for _, tid in self._unvisited[:_SEARCHED])
        count = _SEARCHED if hurry or new else _LOOKED_OVER
        others, self._unvisited = self._unvisited[:count], self._unvisited[count:]
        for pid, tid in [*((pid, pid) for pid in mains[:_MOST_WATCHED]), *others]:
            if tid not in self._watched:
                with suppress(OSError):
                    self._look_at(pid, tid)

    def _look_at(self, pid: int, tid: int) -> None:
        text = _content(f"{self._proc}/{pid}/task/{tid}/stat")
        fields = _stat(text)
        if _CUDA_THREAD in text and tid != pid:
            self._with_cuda.add(pid)
        ticks = int(fields[11]) + int(fields[12])
        active = ticks > self._ticks.get(tid, 0) or fields[0] in (b"D", b"R")
        self._ticks[tid] = ticks
        if active and len(self._watched) >= _MOST_WATCHED:
            dullest = max(self._watched, key=lambda each: self._watched[each].quiet_polls)
            if self._watched[dullest].quiet_polls or pid == tid:
                del self._watched[dullest]
        if active and len(self._watched) < _MOST_WATCHED:
            self._watched[tid] = _Thread(pid, ticks / _TICKS_A_SECOND, self._waited_s(pid, tid))

    def _threads(self) -> Iterable[tuple[int, int]]:
        for pid in self.pids:
            with suppress(OSError):
                yield from ((pid, int(tid)) for tid in os.listdir(f"{self._proc}/{pid}/task"))

    def _waited_s(self, pid: int, tid: int) -> float | None:
        """None where the kernel is built without scheduler statistics."""
        try:
            return int(_content(f"{self._proc}/{pid}/task/{tid}/schedstat").split()[1]) / 1e9
        except OSError:
            return None


def _content(path: str) -> bytes:
    """With no file object, which would cost several times the read itself."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1024)
    finally:
        os.close(descriptor)


def _stat(text: bytes) -> list[bytes]:
    """The fields from the state on. The name before them can hold anything."""
    return text.rpartition(b") ")[2].split(maxsplit=15)
