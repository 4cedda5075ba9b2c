"""The agent's CPU and memory with 8 replayed GPUs: python -m benchmarks.agent_cost [PART...]

live   real processes in real time, with a job of 1 or 8 GPUs, delivering to a folder and locally
host   reading a real job of 4 threads and one of 2,000, as often as the agent ever does
short  real processes, fed 10,000 jobs through the agent's socket as the hooks' client feeds them
month  the agent's logic in this process, over a 30-day job on a clock that is stepped
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from benchmarks.agents import NODE, agent_pids, call_hook, cpu_s, install_replay, memory, node_files
from jobgpu.config.node import AgentConfig
from jobgpu.gpu.replay import ReplaySource
from jobgpu.gpu.trace import load_trace
from jobgpu.host.members import JobHandle
from jobgpu.host.source import Ask, HostSource
from jobgpu.node import agent, hook
from jobgpu.node.process import stop_agent
from tests.host import programs
from tests.node.bench import Bench

ALL_GPUS = "0,1,2,3,4,5,6,7"


@contextmanager
def installed(local=False):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "spool").mkdir()
        install_replay(folder, 8, "local" if local else f"{folder}/spool")
        try:
            yield folder
        finally:
            stop_agent(node_files(folder))


def live(seconds=660):
    """Side by side, so that all meet the same load, and for long enough to hold several passes."""
    with ExitStack() as stack:
        nodes = {
            (gpus, local): stack.enter_context(installed(local))
            for gpus in (1, 8)
            for local in (False, True)
        }
        for (gpus, _), folder in nodes.items():
            call_hook(folder, "prolog", 1, ",".join(map(str, range(gpus))))
        time.sleep(10)
        starts_s = {node: cpu_s(agent_pids(folder)) for node, folder in nodes.items()}
        time.sleep(seconds)
        used_s = {node: cpu_s(agent_pids(nodes[node])) - starts_s[node] for node in nodes}
        for (gpus, local), folder in nodes.items():
            used = used_s[gpus, local]
            print(
                f"{gpus} GPUs, {'locally' if local else 'to a folder'}: "
                f"{100 * used / seconds:.3f} % of a core, {used / used_s[gpus, False]:.2f} times "
                f"a folder's, after {starts_s[gpus, local]:.2f} s of CPU in the first 10 s; "
                f"{memory(agent_pids(folder))}"
            )


def host(seconds=180):
    """The GPU's level changes all the time, so each job is due every second."""
    cores = {}
    with ExitStack() as stack:
        sources = {}
        for name in ("few_threads", "many_threads"):
            job = stack.enter_context(subprocess.Popen([sys.executable, programs.__file__, name]))
            stack.callback(job.kill)
            ask = Ask(handle=JobHandle((), root_pid=job.pid), gpu_pids=(job.pid,))
            sources[name], cores[name] = (HostSource(), ask), 0.0
        answers = dict.fromkeys(sources, 0)
        for _ in range(seconds):
            time.sleep(1)
            for name, (source, ask) in sources.items():
                before_s = time.process_time()
                answers[name] += len(source.read({name: ask}, [name]))
                cores[name] += (time.process_time() - before_s) / seconds
    for name, used in cores.items():
        print(f"{name}: {100 * used:.3f} % of a core, {answers[name]} readings in {seconds} s")


def short(jobs=10_000):
    with installed() as folder:
        call_hook(folder, "prolog", 0, "7")  # keeps the reader from being replaced while idle
        os.environ.update(SLURMD_NODENAME=NODE, SLURM_JOB_COMMENT="jobgpu:no-report")
        for job_id in range(1, jobs + 1):
            os.environ.update(SLURM_JOB_ID=str(job_id), SLURM_JOB_GPUS=str(job_id % 7))
            for kind in ("prolog", "epilog"):
                hook.main(kind, f"{folder}/config.toml")
            if job_id in (100, 1000, 5000, jobs):
                time.sleep(3)
                delivered = len(list(Path(folder, "spool").glob("*.epilog.json")))
                print(f"{job_id} jobs, {delivered} delivered: {memory(agent_pids(folder))}")


def month(days=30, step_s=5):
    """For speed it reads every 5 s, the longest window that counts, and writes once an hour."""
    agent.CHECKPOINT_INTERVAL_S = 3600
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        config = replace(install_replay(folder, 8), agent=AgentConfig(snapshot_interval_s=3600))
        bench = Bench(config, Path(folder))
        traces = [load_trace(path) for path in config.gpu.replay_traces]
        slowed = [[replace(poll, window_s=25 * poll.window_s) for poll in each] for each in traces]
        bench.source = ReplaySource(slowed, NODE, bench.clock.uptime_s)
        bench.restart()
        bench.hook("prolog", 1, ALL_GPUS)
        for day in range(1, days + 1):
            for _ in range(int(86400 / (step_s - 0.01))):
                bench.clock.advance(step_s - 0.01)
                bench.agent.step()
            if day in (1, 10, 20, days):
                (checkpoint,) = bench.files.checkpoints.iterdir()
                kilobytes = checkpoint.stat().st_size / 1000
                print(f"day {day}: {memory([os.getpid()])}, checkpoint {kilobytes:.0f} kB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("live", "host", "short", "month"):
        {"live": live, "host": host, "short": short, "month": month}[part]()
