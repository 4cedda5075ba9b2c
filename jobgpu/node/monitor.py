"""Measuring runs. The agent, `jobgpu run` and the demo all measure through this."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from jobgpu.gpu.source import INTERVAL_S, LONGEST_REST_S, Source, SourceError
from jobgpu.host.members import JobHandle
from jobgpu.host.source import Ask
from jobgpu.host.watch import HostWatch
from jobgpu.model.device import Device
from jobgpu.model.host import HostReading
from jobgpu.model.reading import Reading
from jobgpu.model.summariser import Summariser
from jobgpu.node.attribution import Holder, OwnerOf, leftovers, own_part
from jobgpu.node.open_run import OpenRun
from jobgpu.node.pace import ReadingPace
from jobgpu.node.stack_reads import DeviceReading, RunReading, read_stacks
from jobgpu.scheduler.processes import Owner, owner_of
from jobgpu.system.clock import Clock

COUNTERS_INTERVAL_S = 30.0
LONGEST_WINDOW_S = 5 * INTERVAL_S
"""A reading that comes later than this after the last cannot stand for the time between."""
_LONGEST_RESTING_WINDOW_S = LONGEST_WINDOW_S + LONGEST_REST_S - INTERVAL_S
_RETRY_S = 5.0
_BUSY_FROM = 0.5

OnReading = Callable[[Reading, Device, float, float], None]
"""Is given each reading that counts, with its device, its end and its window."""
_Part = tuple[OpenRun, Summariser, Reading, float]

log = logging.getLogger(__name__)


class Monitor:
    """Reads the devices of the open runs, and gives each run its part of every reading."""

    def __init__(
        self,
        source: Source,
        clock: Clock,
        *,
        allow_profiling: bool = False,
        find_owner: OwnerOf = owner_of,
        hosts: HostWatch | None = None,
        on_reading: OnReading | None = None,
        may_rest: bool = False,
    ) -> None:
        self.runs: dict[str, OpenRun] = {}
        self._source = source
        self._clock = clock
        self._allow_profiling = allow_profiling
        self._find_owner = find_owner
        self._hosts = hosts
        self._on_reading = on_reading
        self._may_rest, self._pace = may_rest, ReadingPace()
        self._started: set[str] = set()
        self._read_at_s: dict[str, float] = {}
        self._owners: dict[int, Owner | None] = {}
        self._counters_due_s = clock.uptime_s() + COUNTERS_INTERVAL_S
        self._retry_at_s = 0.0
        self._paused = False

    def add(self, run: OpenRun, *, new: bool = False) -> None:
        """Starts to read a run's devices, or starts again if they have changed.

        The job of a `new` run has not begun, so whatever is on its devices is another's.
        """
        self.runs[run.id] = run
        self._stop(run)
        readings = self._start(run)
        for summariser in run.summarisers.values() if new else ():
            reading = readings.get(summariser.device.uuid or "")
            if reading and not summariser.sharing:
                for incident in leftovers(reading, self._owner):
                    summariser.add_incident(incident, 0)

    @property
    def rests_until_s(self) -> float:
        """The uptime before which a tick would have nothing to do."""
        return self._pace.due_s if self.runs and all(map(self._rests, self.runs)) else 0.0

    def tick(self) -> None:
        """Takes one reading of every run that does not rest. Call it every `INTERVAL_S`."""
        now_s = self._clock.uptime_s()
        everyone = self._pace.is_everyones_turn(now_s)
        due = [run for run in self.runs.values() if everyone or not self._rests(run.id)]
        counters = now_s >= self._counters_due_s and len(due) == len(self.runs)
        if counters:
            self._counters_due_s = now_s + COUNTERS_INTERVAL_S
            self._owners.clear()  # process ids are used again
        self._read([run for run in due if run.id in self._started], counters, ticking=True)
        for run in due:
            run.elapsed_s = max(run.elapsed_s, now_s - run.start_uptime_s)
            if run.id not in self._started and now_s >= self._retry_at_s:
                self._start(run)

    def remove(self, run: OpenRun, *, read: bool = True) -> None:
        """Stops reading a run, after a last reading.

        Turn `read` off if the run ended a while ago, since its devices may be another's by now.
        """
        if read and run.id in self._started:
            self._read([run], counters=True)
        del self.runs[run.id]
        if self._hosts:
            self._hosts.forget(run.id)
        stats = self._stop(run)
        for summariser in run.summarisers.values():
            summariser.dcgm_stats = stats.get(summariser.device.uuid or "", {})

    def _rests(self, run_id: str) -> bool:
        """A look at stacks is judged by the second that it fell in, so it ends a rest."""
        stacks = self._hosts and self._hosts.stacks
        return self._pace.is_steady(run_id) and not (stacks and stacks.is_looking_at(run_id))

    def _start(self, run: OpenRun) -> dict[str, Reading]:
        devices = [each.device for each in run.summarisers.values() if each.device.uuid]
        if not devices:
            return {}
        try:
            self._source.start(run.name, devices)
            self._started.add(run.id)
            self._pause_as_asked()
        except SourceError as error:
            self._fail(error)
            return {}
        return self._read([run], counters=True, starting=run)

    def _stop(self, run: OpenRun) -> dict[str, dict[str, float]]:
        if run.id not in self._started:
            return {}
        self._started.remove(run.id)
        self._pace.forget(run.id)
        for uuid in set(run.uuids) - self._holders().keys():
            self._read_at_s.pop(uuid, None)
        try:
            stats = self._source.stop(run.name)
            self._pause_as_asked()
        except SourceError as error:
            self._fail(error)
            return {}
        return stats

    def _pause_as_asked(self) -> None:
        wanted = self._allow_profiling and any(r.job.wants_profiling for r in self.runs.values())
        if wanted != self._paused:
            self._source.pause_profiling(wanted)
            self._paused = wanted

    def _read(
        self,
        runs: Iterable[OpenRun],
        counters: bool,
        starting: OpenRun | None = None,
        *,
        ticking: bool = False,
    ) -> dict[str, Reading]:
        uuids = list({uuid: None for run in runs for uuid in run.uuids})
        if not uuids:
            return {}
        now_s = self._clock.uptime_s()
        try:
            readings = self._source.read(uuids, counters=counters)
        except SourceError as error:
            self._fail(error)
            return {}
        holders, parts = self._holders(), list[_Part]()
        for uuid, reading in readings.items():
            window_s = now_s - self._read_at_s.get(uuid, now_s)
            self._read_at_s[uuid] = now_s
            for run, summariser in holders[uuid]:
                steady = self._pace.is_steady(run.id)
                longest_s = _LONGEST_RESTING_WINDOW_S if steady else LONGEST_WINDOW_S
                valid = run is not starting and window_s <= longest_s
                run.elapsed_s = now_s - run.start_uptime_s
                own = own_part(reading, (run, summariser), holders[uuid], self._owner)
                parts.append((run, summariser, own, window_s if valid else 0))
        # A hook waits for a run's first and last readings, so those go without the host's.
        hosts = self._hosts.read(_asks(parts), now_s) if self._hosts and ticking else {}
        for run, summariser, own, window_s in parts:
            if (host := hosts.get(run.id)) and not own.host:  # a trace brings its own
                own = replace(own, host=host.values, programs=own.programs or host.programs)
            summariser.add(own, run.elapsed_s, window_s)
            if self._on_reading and window_s >= 0.001:
                self._on_reading(own, summariser.device, run.elapsed_s, window_s)
        if ticking:
            self._follow(parts, hosts, now_s)
        return readings

    def _follow(self, parts: list[_Part], hosts: dict[str, HostReading], now_s: float) -> None:
        """Sets the pace of each run's readings, and of the looks at its stacks, by what it did."""
        by_run = defaultdict[str, list[DeviceReading]](list)
        for run, summariser, own, window_s in parts:
            by_run[run.id].append((summariser, own, window_s))
        seen = [RunReading(self.runs[key], own, hosts.get(key)) for key, own in by_run.items()]
        for each in seen if self._may_rest else ():
            self._pace.note(each.run.id, each.loads, min(each.windows_s))
        if self._hosts and self._hosts.stacks:
            read_stacks(self._hosts.stacks, seen, now_s)

    def _holders(self) -> dict[str, list[Holder]]:
        holders = defaultdict(list)
        for run in self.runs.values():
            for summariser in run.summarisers.values():
                if run.id in self._started and summariser.device.uuid:
                    holders[summariser.device.uuid].append((run, summariser))
        return holders

    def _owner(self, pid: int) -> Owner | None:
        if pid not in self._owners:
            self._owners[pid] = self._find_owner(pid)
        return self._owners[pid]

    def _fail(self, error: SourceError) -> None:
        """Notes that the source has failed. Every run is started afresh once it is back."""
        if self._started or any(run.trouble != str(error) for run in self.runs.values()):
            log.warning("no readings: %s", error)
        self._source.close()
        self._started.clear()
        self._pace = ReadingPace()
        self._read_at_s.clear()
        self._paused = False
        self._retry_at_s = self._clock.uptime_s() + _RETRY_S
        for run in self.runs.values():
            run.trouble = str(error)


def _asks(parts: list[_Part]) -> dict[str, tuple[Ask, float]]:
    """For each run, what to ask about its processes, and the level of its least busy device."""
    asks: dict[str, tuple[Ask, float]] = {}
    for run, summariser, reading, _ in parts:
        names = tuple(filter(None, (str(run.job.job_id), run.job.sluid)))
        ask, lowest = asks.get(run.id) or (Ask(handle=JobHandle(names, run.root_pid)), 1.0)
        own = tuple(process.pid for process in reading.processes or ())
        pids = None if ask.gpu_pids is None or reading.processes is None else ask.gpu_pids + own
        level = reading.values.get("gpu_util", reading.values.get("graphics_active", 1.0))
        if level < _BUSY_FROM:
            ask = replace(ask, idle_gpu_pids=ask.idle_gpu_pids + own)
        # A GPU that is never used would hide the waits of those that are.
        if not summariser.activity.bursts and any(
            each.activity.bursts for each in run.summarisers.values()
        ):
            level = 1.0
        asks[run.id] = replace(ask, gpu_pids=pids), min(lowest, level)
    return asks
