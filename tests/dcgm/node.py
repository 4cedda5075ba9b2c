"""jobgpu's installed hooks and agent beside an engine, called as slurmd would call them."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import tomlkit

from jobgpu.model.record import Record, decode_record
from jobgpu.node.layout import NodeFiles
from jobgpu.node.process import agent_pid, stop_agent
from jobgpu.system.files import finished_files
from tests.dcgm.engine import Engine
from tests.lab import wait_until
from tests.lab.site import JOBGPU


class Node:
    """Use it in a `with` block. Without `nvml` the agent has only DCGM to go by."""

    def __init__(self, engine: Engine, *, nvml: bool = True, **agent_settings):
        self.engine = engine
        self._etc = engine.folder / "etc"
        self._delivered = engine.folder / "delivered"
        self.files = NodeFiles(engine.folder / "state" / "n1")
        self._env = engine.driver.env() if nvml else _without_nvml(engine.folder / "no-driver")
        self._jobs: dict[int, dict[str, str]] = {}
        self._settings = {
            "state_dir": str(self.files.root.parent),
            "database": str(engine.folder / "unused.db"),
            "deliver_to": str(self._delivered),
            "dcgm": engine.settings,
            "agent": agent_settings,
            "report": {"automatic": "off"},
        }

    def __enter__(self):
        self._etc.mkdir()
        self._delivered.mkdir()
        config = self._etc / "config.toml"
        config.write_text(tomlkit.dumps(self._settings))
        command = [JOBGPU, "install", "--dir", self._etc]
        env = os.environ | {"JOBGPU_CONFIG": str(config)}
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        return self

    def __exit__(self, *_):
        stop_agent(self.files)

    def prolog(self, job: int, uuids: dict[int, str], comment: str = ""):
        """The devices are given by Slurm's number for each."""
        self._jobs[job] = self._env | {
            "SLURM_CLUSTER_NAME": "simulated",
            "SLURMD_NODENAME": self.files.node,
            "SLURM_JOB_ID": str(job),
            "SLURM_JOB_USER": "alice",
            "SLURM_JOB_COMMENT": comment,
            "SLURM_JOB_GPUS": ",".join(map(str, uuids)),
            "CUDA_VISIBLE_DEVICES": ",".join(uuids.values()),
        }
        subprocess.run([self._etc / "prolog"], env=self._jobs[job], check=True)

    def epilog(self, job: int):
        subprocess.run([self._etc / "epilog"], env=self._jobs.pop(job), check=True)

    def pids(self) -> list[int]:
        """The agent, then its children."""
        pid = wait_until(lambda: agent_pid(self.files), "the agent to run")
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    def kill_agent(self):
        """With its reader, so that nothing tidies up."""
        pids = self.pids()
        os.kill(pids[0], signal.SIGSTOP)
        for pid in reversed(self.pids()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: agent_pid(self.files) != pids[0], "the agent to die")

    def records(self, count: int) -> dict[int, Record]:
        """Once that many runs have ended and been delivered."""

        def ended():
            records = (decode_record(path.read_bytes()) for path in finished_files(self._delivered))
            by_job = {record.job_id: record for record in records if record.ending != "running"}
            return by_job if len(by_job) >= count else None

        return wait_until(ended, f"{count} records")


def _without_nvml(folder: Path) -> dict[str, str]:
    """A library that cannot be loaded hides the machine's own, if it has one."""
    folder.mkdir()
    (folder / "libnvidia-ml.so.1").touch()
    return {"LD_LIBRARY_PATH": str(folder)}
