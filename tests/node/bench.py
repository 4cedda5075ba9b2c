"""An agent on a clock that the test moves, over GPUs whose readings the test sets."""

import itertools
import os
import random
import uuid

from msgspec.structs import replace

from jobgpu.gpu.source import SourceError
from jobgpu.model.reading import Reading
from jobgpu.model.record import decode_record
from jobgpu.node.agent import Agent
from jobgpu.node.layout import NodeFiles
from jobgpu.system.clock import SteppedClock
from jobgpu.system.files import finished_files
from tests.builders import BUSY, START, card


class SetSource:
    def __init__(self, clock, count=4):
        self.clock = clock
        self.cards = [card(minor, index=minor) for minor in range(count)]
        self.readings = {each.uuid: Reading(source="nvml", values=BUSY) for each in self.cards}
        self.started, self.pauses, self.failure = {}, [], None

    def set(self, minor, **changes):
        key = self.cards[minor].uuid
        self.readings[key] = replace(self.readings[key], **changes)

    def _check(self):
        if self.failure:
            raise SourceError(self.failure)

    def devices(self):
        self._check()
        return self.cards

    def start(self, run_name, devices):
        self._check()
        self.started[run_name] = [device.uuid for device in devices]

    def read(self, uuids, *, counters):
        self._check()
        totals = {"energy_j": 600 * self.clock.uptime_s()} if counters else {}
        return {u: replace(self.readings[u], counters=totals) for u in uuids if u in self.readings}

    def stop(self, run_name):
        self.started.pop(run_name, None)
        return {}

    def pause_profiling(self, paused):
        self.pauses.append(paused)

    def close(self):
        self.started.clear()


class Bench:
    def __init__(self, config, folder):
        random.seed(0)  # for the rests
        self.config = config
        self.files = NodeFiles(folder / "n1")
        self.files.create()
        self.clock = SteppedClock(START)
        self.source = SetSource(self.clock)
        self._order = itertools.count()
        self.restart()

    def restart(self):
        self.source.close()
        self.agent = Agent(self.config, self.files, self.source, self.clock)

    def event(self, kind, job_id=1, gpus="0", **env):
        self.clock.advance(1e-6)
        name = f"{next(self._order):017}-{uuid.uuid4().hex}"
        fields = {
            "version": 1,
            "name": name,
            "kind": kind,
            "time": self.clock.time(),
            "boot_id": self.clock.boot_id,
            "uptime_s": self.clock.uptime_s(),
            "SLURM_CLUSTER_NAME": "lab",
            "SLURM_JOB_ID": job_id,
            "SLURM_JOB_GPUS": gpus,
            "SLURM_JOB_USER": "alice",
            "SLURM_JOB_UID": 4242,
            **env,
            "complete": 1,
        }
        return name, os.fsencode("".join(f"{key}={value}\0" for key, value in fields.items()))

    def leave(self, *arguments, **env):
        """A hook's call while no agent listens."""
        name, data = self.event(*arguments, **env)
        (self.files.events / name).write_bytes(data)
        return data

    def hook(self, *arguments, **env):
        self.agent.take_events([self.leave(*arguments, **env)])

    def run_for(self, seconds):
        for _ in range(int(seconds * 10)):
            self.clock.advance(0.1)
            self.agent.step()

    def records(self, *, snapshots=False):
        records = [decode_record(path.read_bytes()) for path in finished_files(self.files.outbox)]
        wanted = [record for record in records if (record.ending == "running") == snapshots]
        return sorted(wanted, key=lambda record: (record.start, record.job_id))
