"""From hooks' events to records: when a run opens, and each way in which it can end."""

import logging
import os
from collections import deque
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from jobgpu import JobgpuError
from jobgpu.config import Config
from jobgpu.gpu.source import Source, SourceError
from jobgpu.host.watch import HostWatch
from jobgpu.model.device import Device
from jobgpu.model.record import Record
from jobgpu.node.hook import DEADLINE_S
from jobgpu.node.log_files import LogSource, source_in
from jobgpu.node.monitor import LONGEST_WINDOW_S, Monitor
from jobgpu.node.open_run import Ended, OpenRun
from jobgpu.scheduler.allocation import Resolver
from jobgpu.scheduler.hook_env import HookJob, exit_code_in, job_in
from jobgpu.system.clock import Clock

EVENT_VERSION = "1"

_REMEMBERED_CLOSED = 200
_CLOCK_SKEW_S = 60.0

log = logging.getLogger(__name__)


class Event(Struct, frozen=True, kw_only=True):
    """One call of the prolog or the epilog, as `hook.py` wrote it down."""

    name: str
    """The name of its file. Names sort by time, and end with the id."""
    kind: str
    id: str
    time: float
    boot_id: str
    uptime_s: float
    job: HookJob
    env: dict[str, str]


def parse_event(data: bytes) -> Event:
    """Reads an event from KEY=VALUE pairs that each end in a NUL. Ours are in lower case."""
    pairs = [os.fsdecode(pair).partition("=") for pair in data.split(b"\0")[:-1]]
    fields = {key: value for key, _, value in pairs}
    if fields.get("version") != EVENT_VERSION or "complete" not in fields:
        raise JobgpuError("the event is cut short, or from a later jobgpu")
    env = {key: value for key, value in fields.items() if key.isupper()}
    try:
        return Event(
            name=fields["name"],
            kind=fields["kind"],
            id=fields["name"].rpartition("-")[2],
            time=float(fields["time"]),
            boot_id=fields["boot_id"],
            uptime_s=float(fields["uptime_s"]),
            job=job_in(env),
            env=env,
        )
    except (KeyError, ValueError) as error:
        raise JobgpuError(f"the event is damaged: {error!r}") from error


class Lifecycle:
    """Opens a run at its prolog, and hands over its record when it ends."""

    def __init__(
        self,
        config: Config,
        node: str,
        source: Source,
        clock: Clock,
        hand_over: Callable[[Ended], None],
        hosts: HostWatch | None,
    ) -> None:
        profiling = config.agent.allow_profiling
        self.monitor = Monitor(source, clock, allow_profiling=profiling, hosts=hosts, may_rest=True)
        self._config = config
        self._node = node
        self._source = source
        self._clock = clock
        self._hand_over = hand_over
        self._resolver = Resolver(config.slurm, node, clock.uptime_s)
        self._closed: dict[int, Record] = {}
        self._ended: deque[tuple[int, int | None]] = deque(maxlen=_REMEMBERED_CLOSED)

    @property
    def runs(self) -> list[OpenRun]:
        """The open runs, as a list that stays the same while they are closed."""
        return list(self.monitor.runs.values())

    def restore(self, run: OpenRun) -> None:
        """Takes up a run that began while this agent was not watching, or closes it after a reboot.

        It is read again from the next tick, by when the events that waited may have ended it.
        """
        self.monitor.runs[run.id] = run
        if run.boot_id != self._clock.boot_id:
            self.close(run, f"{self._node} restarted while the job ran.")

    def prolog(self, event: Event) -> OpenRun | None:
        """Opens the run that a prolog announces, and closes those whose devices it takes.

        Returns None if no run was opened, as for a repeated call or a job that is not to be
        measured.
        """
        job = event.job
        # A site's scripts may call the hook twice, and an event can come after an adoption.
        if any(run.job == job or _adopted_as(run, event) for run in self.runs):
            return None
        covered = self._config.agent.covers(job.user, job.partition)
        if not covered and not any(old.summarisers.keys() & job.gpu_numbers for old in self.runs):
            return None
        self._closed.pop(job.job_id, None)
        run = self._open(event)
        self._resolve(run)
        self._close_displaced_by(run)
        if not covered:
            return None
        if self._is_recent(event):
            # Once the hook has given up, a process on the card may be the job's own.
            self.monitor.add(run, new=self._is_recent(event, DEADLINE_S))
        else:
            run.trouble = "the agent was busy or not running"
            self.restore(run)
        return run if run.id in self.monitor.runs else None

    def adopt(self, job: HookJob) -> OpenRun:
        """Opens a run for a job that is under way. Its time so far is unmeasured."""
        now, late_s = self._clock.time(), max(0.0, self._clock.time() - (job.start or 0))
        run = OpenRun(
            id=os.urandom(16).hex(),
            job=job,
            node=self._node,
            start=now - late_s,
            boot_id=self._clock.boot_id,
            start_uptime_s=self._clock.uptime_s() - late_s,
            elapsed_s=late_s,
            adopted_at_s=late_s,
            simulated=self._config.gpu.source == "replay",
        )
        self._closed.pop(job.job_id, None)
        self._resolve(run)
        self._close_displaced_by(run)
        self.monitor.add(run)
        return run

    def epilog(self, event: Event) -> None:
        """Ends a job's run and hands over its record, an unmeasured one if it had no prolog."""
        job = event.job
        # A job that shrank, or was requeued away from this node, goes on: its end is its limit.
        goes_on = max(job.start or 0, job.end or 0) > event.time + _CLOCK_SKEW_S
        slurm_end = None if goes_on else job.end
        repeated = (job.job_id, job.start) in self._ended
        self._ended.append((job.job_id, job.start))
        if run := next((run for run in self.runs if run.job.job_id == job.job_id), None):
            if job.start in (run.job.start, None):  # an adopted run knows more than 22.05's hooks
                self.monitor.remove(run, read=self._is_recent(event))
                run.elapsed_s = max(run.elapsed_s, event.uptime_s - run.start_uptime_s)
                self._end(run.record("epilog", slurm_end=slurm_end), event, run.log_source)
                return
            self.close(run)
        closed = self._closed.pop(job.job_id, None)
        covered = self._config.agent.covers(job.user, job.partition)
        if closed and job.start in (closed.slurm_start, None):
            self._end(replace(closed, ending="epilog", slurm_end=slurm_end), event)
        elif job.start and covered and not goes_on and not repeated:
            self._end(self._without_prolog(event, job.start), event)

    def close(self, run: OpenRun, reason: str | None = None) -> None:
        """Ends a run whose epilog has not come, with what is known."""
        reason = reason or f"The job's epilog did not reach jobgpu on {self._node}."
        log.warning("job %d: %s", run.job.job_id, reason)
        self.monitor.remove(run, read=False)
        self._closed[run.job.job_id] = record = run.record("no_epilog", reason)
        if len(self._closed) > _REMEMBERED_CLOSED:
            del self._closed[next(iter(self._closed))]
        self._hand_over(Ended(record))

    def resolve_again(self, run: OpenRun) -> None:
        """Tries again to identify a run's devices, and watches them if they have changed."""
        before, doubt = run.uuids, run.doubt
        self._resolve(run)
        if run.uuids != before:
            run.trouble = doubt or run.trouble
            self.monitor.add(run)

    def _open(self, event: Event) -> OpenRun:
        return OpenRun(
            id=event.id,
            job=event.job,
            node=self._node,
            start=event.time,
            boot_id=event.boot_id,
            start_uptime_s=event.uptime_s,
            log_source=source_in(event.env, self._node),
            simulated=self._config.gpu.source == "replay",
        )

    def _resolve(self, run: OpenRun) -> None:
        devices: list[Device] = []
        try:
            devices = self._source.devices()
        except SourceError as error:
            if run.trouble != str(error):
                log.warning("job %d is not measured: %s", run.job.job_id, error)
            run.trouble = str(error)
        allocation = self._resolver.resolve(run.job, devices)
        if allocation.doubt not in (None, run.doubt):
            log.warning("job %d's devices are uncertain: %s", run.job.job_id, allocation.doubt)
        run.take(allocation)

    def _close_displaced_by(self, new: OpenRun) -> None:
        """Closes the runs that must be over, as Slurm has given away their id or devices."""
        for old in self.runs:
            taken = any(
                not (old.summarisers[number].sharing and new.summarisers[number].sharing)
                for number in old.summarisers.keys() & new.summarisers.keys()
            )
            # Without the node's table, a job's shard cannot be told from a whole card.
            if old.job.job_id == new.job.job_id or (taken and not old.doubt and not new.doubt):
                self.close(old)

    def _without_prolog(self, event: Event, start: float) -> Record:
        run = self._open(event)
        run.job = replace(event.job, restart_count=None)  # a requeue has raised it already
        run.start, run.elapsed_s = start, max(0, (event.job.end or event.time) - start)
        self._resolve(run)
        note = f"The job's prolog did not reach jobgpu on {self._node}, so nothing was measured."
        return run.record("no_prolog", note, slurm_end=event.job.end)

    def _end(self, record: Record, event: Event, known: LogSource | None = None) -> None:
        wanted = event.job.wants_report and self._config.report.automatic != "off"
        env = {os.fsencode(key): os.fsencode(value) for key, value in event.env.items()}
        source = source_in(event.env, self._node)
        record = replace(record, exit_code=exit_code_in(event.env))
        self._hand_over(Ended(record, env if wanted else None, source and (known or source)))

    def _is_recent(self, event: Event, within_s: float = LONGEST_WINDOW_S) -> bool:
        age_s = self._clock.uptime_s() - event.uptime_s
        return event.boot_id == self._clock.boot_id and age_s <= within_s


def _adopted_as(run: OpenRun, prolog: Event) -> bool:
    """Whether a prolog is that of a run which has been adopted already."""
    same_restart = (run.job.restart_count or 0) == (prolog.job.restart_count or 0)
    return run.job.job_id == prolog.job.job_id and same_restart and run.adopted_at_s is not None
