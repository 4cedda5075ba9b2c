"""The CPU and memory of this node's agents, beside a poll of `nvidia-smi` every 30 s.

Start it as root together with a healthy job. Each FOLDER was made by `jobgpu install --dir`, and
Slurm calls its hooks. A run is read more closely until it has been busy for two minutes, so that
time is given apart.
"""

import argparse
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

from benchmarks.agents import agent_pids, cpu_s, pss_mb
from jobgpu.cli.agent import this_node

POLL = ["nvidia-smi", "--format=csv,noheader"]
POLL += ["--query-gpu=timestamp,uuid,utilization.gpu,memory.used,power.draw"]
POLL_S = 30


def when_still(measure, folder):
    """A child can end while it is being read."""
    while True:
        with suppress(FileNotFoundError, ProcessLookupError, IndexError):
            return measure(agent_pids(folder, this_node()))


def watch_agent(folder, seconds):
    before_s, start_s, sizes = when_still(cpu_s, folder), time.monotonic(), []
    while time.monotonic() < start_s + seconds:
        sizes.append(when_still(pss_mb, folder))
        time.sleep(0.05)
    cores = (when_still(cpu_s, folder) - before_s) / (time.monotonic() - start_s)
    data_mb = when_still(lambda pids: pss_mb(pids, "Pss_Anon"), folder)
    return (
        f"{folder}: {100 * cores:.2f} % of a core; {median(sizes):.1f} MB, {data_mb:.1f} of it "
        f"data, and at most {max(sizes):.1f}"
    )


def poll(seconds):
    used = []
    for _ in range(int(seconds / POLL_S)):
        process = subprocess.Popen(POLL, stdout=subprocess.DEVNULL)
        used.append(os.wait4(process.pid, 0)[2])
        time.sleep(POLL_S - 1)
    each_s = sum(usage.ru_utime + usage.ru_stime for usage in used) / len(used)
    return f"nvidia-smi: {100 * each_s / POLL_S:.2f} % of a core, {1000 * each_s:.0f} ms a call"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=["/etc/jobgpu"], metavar="FOLDER")
    parser.add_argument("--first-seconds", type=float, default=135)
    parser.add_argument("--seconds", type=float, default=240)
    options = parser.parse_args()
    for title, seconds in {"At first": options.first_seconds, "Then": options.seconds}.items():
        with ThreadPoolExecutor() as threads:
            lines = [threads.submit(watch_agent, folder, seconds) for folder in options.folders]
            lines.append(threads.submit(poll, seconds))
        print(f"{title}, for {seconds:.0f} s:", *(line.result() for line in lines), sep="\n  ")


if __name__ == "__main__":
    main()
