"""Joins a run's readings with looks at its stacks: what to ask for, and what its GPUs did."""

from collections.abc import Sequence
from functools import partial

from jobgpu.host.stacks.look import Order
from jobgpu.host.stacks.watch import StackWatch, Wanted
from jobgpu.model.host import HostReading
from jobgpu.model.reading import Reading
from jobgpu.model.stack_tally import Load
from jobgpu.model.summariser import Summariser
from jobgpu.node.open_run import OpenRun

DeviceReading = tuple[Summariser, Reading, float]
"""One device's part of a reading, with its window."""


class RunReading:
    """One reading of all of a run's devices, in their order. None for one that gave none."""

    def __init__(
        self, run: OpenRun, parts: Sequence[DeviceReading], host: HostReading | None
    ) -> None:
        self.run, self.host = run, host
        own, devices = {id(summariser): reading for summariser, reading, _ in parts}, run.in_order
        self.readings = [own.get(id(each)) for each in devices]
        pairs = zip(devices, self.readings, strict=True)
        self.loads = [load_of(device, reading) if reading else None for device, reading in pairs]
        self.windows_s = [window_s for _, _, window_s in parts]


def read_stacks(watch: StackWatch, runs: Sequence[RunReading], now_s: float) -> None:
    """Tallies each run's latest reading and the looks that have come, and asks for more."""
    wanted, by_id = {}, {each.run.id: each.run for each in runs}
    for each in runs:
        run, readings, host, window_s = each.run, each.readings, each.host, max(each.windows_s)
        if not run.job.wants_stacks:
            run.stacks.unread, run.stacks.failed = "opted_out", 1
        elif window_s and (uid := run.job.uid) is not None:
            work = _tallied(run, each.loads, window_s)
            ranks = max(len(readings), len(host.gpu_pids) if host else 0)
            wanted[run.id] = Wanted(
                partial(_order, run, uid, readings, host), work, window_s, ranks
            )
    for run_id, at_s, look in watch.tick(wanted, now_s):
        if seen := by_id.get(run_id):
            seen.stacks.add_look(max(0.0, at_s - seen.start_uptime_s), look)


def _tallied(run: OpenRun, loads: list[Load | None], window_s: float) -> float:
    """Tallies a reading, and returns the share of it in which the least busy GPU worked."""
    devices = run.in_order
    run.stacks.add_reading(run.elapsed_s, window_s, loads)
    # A GPU that is never used would hide that the others are busy.
    used = (load for load, d in zip(loads, devices, strict=True) if load and d.activity.bursts)
    return min((load.work for load in used), default=0.0)


def _order(
    run: OpenRun, uid: int, readings: Sequence[Reading | None], host: HostReading | None
) -> Order:
    return Order(
        uid=uid,
        node=run.node,
        folder=run.job.work_dir,
        started=run.start,
        pids=host.pids if host else (),
        on_gpu=_on_gpu(readings, host) if host else {},
        stand_ins=len(readings) if run.simulated else 0,
    )


def load_of(summariser: Summariser, reading: Reading) -> Load | None:
    """GPU-Util lags, and covers only a part of the window. The graphics engine's is exact."""
    names = ("graphics_active", "gpu_util", "sm_active")
    level = next((reading.values[name] for name in names if name in reading.values), None)
    if level is None or not 0 <= level < float("inf"):
        return None
    return Load(min(1.0, level), summariser.stillness.spins_now)


def _on_gpu(readings: Sequence[Reading | None], host: HostReading) -> dict[int, int | None]:
    """Each process's device: the one where it has most memory, if that is all that it drives."""
    held = sorted(
        (process.memory_bytes or 0, place, process.pid)
        for place, reading in enumerate(readings)
        for process in (reading and reading.processes) or ()
        if process.pid in host.pids
    )
    only = 0 if len(readings) == 1 else None
    if not held:  # in a container the driver's process ids are another namespace's
        return dict.fromkeys(host.gpu_pids, only)
    devices = {pid: place for _, place, pid in held}
    unmanned = {place for _, place, _ in held} - set(devices.values())
    drive_several = {pid for _, place, pid in held if place in unmanned}
    return {pid: None if pid in drive_several else place for pid, place in devices.items()}
