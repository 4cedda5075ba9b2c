"""The agent's work: events in, readings, checkpoints and records out."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from jobgpu import JobgpuError
from jobgpu.config import Config
from jobgpu.gpu.source import INTERVAL_S, Source
from jobgpu.host.watch import HostWatch
from jobgpu.node import outbox
from jobgpu.node.autoreport import queue as autoreport_queue
from jobgpu.node.layout import NodeFiles
from jobgpu.node.lifecycle import Event, Lifecycle, parse_event
from jobgpu.node.log_watch import LogWatch
from jobgpu.node.open_run import (
    Ended,
    OpenRun,
    forget_checkpoint,
    load_checkpoints,
    save_checkpoint,
)
from jobgpu.node.upkeep import (
    ADOPTION_INTERVAL_S,
    UPKEEP_INTERVAL_S,
    Adoption,
    Steps,
    Upkeep,
    write_mapping,
)
from jobgpu.system.clock import Clock

CHECKPOINT_INTERVAL_S = 15.0
FIRST_SNAPSHOT_S = 5.0
_LAST_LOOKS_S = 3.0

log = logging.getLogger(__name__)


class Agent:
    """Keeps one node's runs measured, checkpointed and reported. The daemon drives it."""

    def __init__(
        self,
        config: Config,
        files: NodeFiles,
        source: Source,
        clock: Clock,
        hosts: HostWatch | None = None,
        steps: Steps = dict,
    ) -> None:
        self.config = config
        self.files = files
        self.has_records = True
        """Set when there is something to deliver. Whoever delivers clears it."""
        self.has_reports = bool(autoreport_queue.waiting(files))
        self._clock = clock
        self._lifecycle = Lifecycle(config, files.node, source, clock, self._hand_over, hosts)
        self._upkeep = Upkeep(config, files.node, self._lifecycle)
        self._adoption = Adoption(config, files.node, self._lifecycle, steps)
        self._logs = LogWatch(config.slurm, files.node)
        self._unsent: dict[str, Ended] = {}
        self._seen: deque[str] = deque(maxlen=1000)
        self._due_s = dict.fromkeys(("tick", "checkpoint", "snapshot", "upkeep", "adoption"), 0.0)
        self._fresh = True
        for state in list(load_checkpoints(files)):
            if isinstance(state, OpenRun):
                try:
                    self._lifecycle.restore(state)
                except Exception:  # or no agent could start until someone removed the file
                    log.exception("job %d's checkpoint cannot be used", state.job.job_id)
            else:
                self._unsent[state.record.id] = state
        self._send_ended()
        self._write_mapping()

    @property
    def runs(self) -> list[OpenRun]:
        """The runs that are open on this node."""
        return self._lifecycle.runs

    def take_events(self, sent: Iterable[bytes] = ()) -> None:
        """Acts on the hooks' events, in the order in which they happened.

        It takes those in the folder and those sent to the socket: on a full disk they have no file.
        """
        names = [name for name in os.listdir(self.files.events) if not name.startswith(".")]
        events = [self._parse((self.files.events / name).read_bytes(), name) for name in names]
        events += [self._parse(data) for data in sent if data]
        now = self._clock.boot_id
        # Within one boot, order by uptime: the wall clock may have stepped between two events.
        waiting = sorted(
            filter(None, events),
            key=lambda event: (
                event.boot_id == now,
                event.uptime_s if event.boot_id == now else event.time,
            ),
        )
        for position, event in enumerate(waiting, 1):
            if event.name not in self._seen:
                self._seen.append(event.name)
                try:
                    self._act_on(event)
                except Exception:  # the others may have no file to be read from again
                    log.exception("the %s of job %d failed", event.kind, event.job.job_id)
            (self.files.events / event.name).unlink(missing_ok=True)
            self._read_between(waiting[position:])

    def step(self) -> float:
        """Does what is due. Returns the uptime at which more will be."""
        if self._fresh:
            self._fresh = False
            self._upkeep.close_missed(self._clock.uptime_s())
        if self._is_due("adoption", ADOPTION_INTERVAL_S):
            for run in self._adoption.look(self._clock.uptime_s()):
                self._begin(run)
        self._logs.step(self.runs)
        if self._awaits_logs():
            self._send_ended()
        if not self.runs and not self._unsent:
            return math.inf
        monitor = self._lifecycle.monitor
        if self._clock.uptime_s() >= monitor.rests_until_s and self._is_due("tick", INTERVAL_S):
            monitor.tick()
        if self._is_due("upkeep", UPKEEP_INTERVAL_S):
            self._upkeep.step(self._clock.uptime_s())
            self._send_ended()
        if self._is_due("checkpoint", CHECKPOINT_INTERVAL_S):
            self.save_checkpoints()
        if self._is_due("snapshot", self.config.agent.snapshot_interval_s):
            self._send_snapshots()
        return max(self._due_s["tick"], monitor.rests_until_s)

    def save_checkpoints(self) -> None:
        """Writes every open run to disk, so that another agent could carry on."""
        for run in self.runs:
            save_checkpoint(self.files, run)

    def leave(self) -> None:
        """Writes out for the next agent all that is only in memory, if the disk has room by now."""
        self._send_ended(by_s=time.monotonic() + _LAST_LOOKS_S)
        self.save_checkpoints()

    def close_runs(self, reason: str) -> None:
        """Ends every open run without its epilog, with the reason as a note in its record."""
        for run in self.runs:
            self._lifecycle.close(run, reason)
        self._send_ended(by_s=time.monotonic() + _LAST_LOOKS_S)

    def _read_between(self, waiting: list[Event]) -> None:
        """Takes a reading that falls due between two events.

        An array's prologs come all at once. But a run whose epilog waits may not be read.
        """
        only_prologs = waiting and all(event.kind == "prolog" for event in waiting)
        if only_prologs and not self._fresh and self._is_due("tick", INTERVAL_S):
            self._lifecycle.monitor.tick()

    def _awaits_logs(self) -> bool:
        return any(ended.log_source for ended in self._unsent.values())

    def _is_due(self, name: str, interval_s: float) -> bool:
        now_s = self._clock.uptime_s()
        if now_s < self._due_s[name]:
            return False
        on_time = now_s - self._due_s[name] < interval_s / 2
        self._due_s[name] = (self._due_s[name] if on_time else now_s) + interval_s
        return True

    def _parse(self, data: bytes, file_name: str | None = None) -> Event | None:
        try:
            return parse_event(data)
        except JobgpuError as error:
            log.warning("an event was set aside: %s", error)
            if file_name:
                (self.files.events / file_name).rename(self.files.events / f".bad-{file_name}")
            return None

    def _act_on(self, event: Event) -> None:
        if event.kind == "epilog":
            ending = [run for run in self.runs if run.job.job_id == event.job.job_id]
            self._lifecycle.epilog(event)
            if not self._awaits_logs():  # with no record, reconciliation has the job to find
                self.has_records = True
            for ended in ending:
                self._upkeep.drain_if_broken(ended)
            return
        self._adoption.told_of(event.job)
        if run := self._lifecycle.prolog(event):
            self._begin(run)

    def _begin(self, run: OpenRun) -> None:
        self._logs.begin(run)
        save_checkpoint(self.files, run)
        now_s = self._clock.uptime_s()
        first_s = now_s + min(FIRST_SNAPSHOT_S, self.config.agent.snapshot_interval_s)
        if len(self.runs) == 1:
            # DCGM samples a second after the start too, and its sample should come first.
            self._due_s |= {"tick": now_s + 1.1 * INTERVAL_S, "snapshot": first_s}
        self._due_s["snapshot"] = min(self._due_s["snapshot"], first_s)
        self._write_mapping()

    def _hand_over(self, ended: Ended) -> None:
        save_checkpoint(self.files, ended)
        self._unsent[ended.record.id] = ended
        self._send_ended()
        self._write_mapping()

    def _send_ended(self, by_s: float | None = None) -> None:
        """Sends those whose output has been read, and with `by_s` all, once that time is up."""
        for record_id, waiting in list(self._unsent.items()):
            if not (ended := self._logs.completed(waiting, self._clock.time(), by_s)):
                continue
            self._unsent[record_id] = ended
            try:
                outbox.put(self.files, ended.record)
                self.has_records = True
                if ended.report_env is not None:
                    env = {os.fsdecode(k): os.fsdecode(v) for k, v in ended.report_env.items()}
                    autoreport_queue.put(self.files, ended.record, env)
                    self.has_reports = True
                forget_checkpoint(self.files, record_id)
            except OSError as error:
                log.warning("job %d's record waits in memory: %s", ended.record.job_id, error)
                return
            del self._unsent[record_id]

    def _send_snapshots(self) -> None:
        try:
            for run in self.runs:
                outbox.put(self.files, run.record("running"))
                self.has_records = True
        except OSError as error:
            log.warning("cannot write a snapshot: %s", error)

    def _write_mapping(self) -> None:
        if folder := self.config.agent.dcgm_exporter_mapping_dir:
            try:
                write_mapping(Path(folder), self.runs)
            except OSError as error:
                log.warning("cannot keep dcgm-exporter's job mapping: %s", error)
