"""Calling installed hooks as Slurm does, and reading what the agent's processes cost."""

import json
import os
import subprocess
import time
from pathlib import Path

from jobgpu.config import load_config
from jobgpu.node.layout import NodeFiles
from jobgpu.node.process import agent_pid
from jobgpu.site.install import install
from jobgpu.system.files import TRACES_DIR

NODE = "bench"


def install_replay(folder, gpus, deliver_to="local"):
    traces = [str(path) for path in sorted(TRACES_DIR.glob("*.csv"))[:gpus]]
    Path(folder, "config.toml").write_text(
        f'state_dir = "{folder}/state"\ndatabase = "{folder}/jobgpu.db"\n'
        f'deliver_to = "{deliver_to}"\n[slurm]\naccounting = "off"\n'
        f'[gpu]\nsource = "replay"\nreplay_traces = {json.dumps(traces)}\n'
    )
    return install(Path(folder)).config


def call_hook(folder, kind, job_id, gpus="0", uid=None):
    """Returns the seconds that it took."""
    env = {
        "SLURM_JOB_ID": str(job_id),
        "SLURM_JOB_USER": "alice",
        "SLURM_JOB_UID": str(os.getuid() if uid is None else uid),
        "SLURM_JOB_COMMENT": "jobgpu:no-report",
        "SLURM_CLUSTER_NAME": "bench",
        "SLURMD_NODENAME": NODE,
    }
    start = time.perf_counter()
    subprocess.run(
        Path(folder, kind), env=env | ({"SLURM_JOB_GPUS": gpus} if gpus else {}), check=True
    )
    return time.perf_counter() - start


def node_files(folder, node=NODE):
    return NodeFiles(Path(load_config(Path(folder, "config.toml")).state_dir) / node)


def agent_pids(folder, node=NODE):
    agent = agent_pid(node_files(folder, node))
    return [agent, *map(int, Path(f"/proc/{agent}/task/{agent}/children").read_text().split())]


def cpu_s(pids):
    """With that of their children that have ended, such as those that deliver."""
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def pss_mb(pids, kind="Pss"):
    """`Pss_Anon` leaves out libraries, whose part changes as other programs come and go."""
    texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(int(text.partition(f"\n{kind}:")[2].split()[0]) for text in texts) * 1024 / 1e6


def memory(pids):
    return f"{pss_mb(pids):.1f} MB, {pss_mb(pids, 'Pss_Anon'):.1f} of it data"
