"""How much the agent slows a job on a real GPU, with host readings and stacks on.

Run it as root on a one-GPU Slurm node whose own hooks are off. Give it a folder made by `jobgpu
install --dir`. One Slurm job runs a loop throughout, and notes when each step ends. The folder's
hooks are called for that job around every other stretch, so each is a run's first seconds, in which
it is read most closely.
"""

import argparse
import multiprocessing
import os
import pwd
import subprocess
import time
from bisect import bisect
from contextlib import suppress
from pathlib import Path
from statistics import mean, stdev

from benchmarks.agents import call_hook, node_files
from benchmarks.gpu.jobs import OUTPUT, submit, wait_for_end, workload
from jobgpu.config import load_config
from jobgpu.host.stacks.spy import NotRead, dump, find_py_spy
from jobgpu.node.process import stop_agent
from jobgpu.store.database import open_database
from jobgpu.store.runs.rows import load_records

_SETTLES_S = 0.2


def step_ends(path):
    with suppress(FileNotFoundError):
        return [
            float(line[5:]) for line in path.read_text().split("\n")[:-1] if line[:5] == "step "
        ]
    return []


def speed(ends, start, end):
    """Steps a second, between the first ends of a step after each of two times."""
    first, last = bisect(ends, start), bisect(ends, end)
    return (last - first) / (ends[last] - ends[first])


def stretch(seconds, hook):
    hook("prolog")
    time.sleep(_SETTLES_S)
    start = time.time()
    time.sleep(seconds)
    end = time.time()
    time.sleep(_SETTLES_S / 2)
    hook("epilog")
    return start, end


def compare(name, options):
    uid = pwd.getpwnam(options.user).pw_uid
    job_id = submit(name, [*workload(name, 3600), "--steps"], 4, f"--uid={options.user}")
    output = OUTPUT / f"{name}-{job_id}.out"
    hooks = {
        True: lambda kind: call_hook(options.folder, kind, job_id, uid=uid),
        False: lambda kind: None,
    }
    try:
        for _ in range(60):
            time.sleep(1)
            if (ends := step_ends(output)) and ends[-1] - ends[0] > 3:
                break
        orders = [(pair % 2 == 0, pair % 2 == 1) for pair in range(options.pairs)]
        pairs = [{on: stretch(options.seconds, hooks[on]) for on in order} for order in orders]
        time.sleep(1)
    finally:
        subprocess.run(["scancel", str(job_id)], check=True)
        wait_for_end(job_id)
    ends = step_ends(output)
    print_spread(name, [1 - speed(ends, *pair[True]) / speed(ends, *pair[False]) for pair in pairs])
    print_what_was_read(options.folder, job_id)


def print_spread(name, slowdowns):
    pairs = len(slowdowns)
    margin = 2 * stdev(slowdowns) / pairs**0.5
    print(
        f"{name}: slowed by {mean(slowdowns):.2%} ± {margin:.2%} (two standard errors, "
        f"{pairs} pairs from {min(slowdowns):.2%} to {max(slowdowns):.2%})"
    )


def print_what_was_read(folder, job_id):
    with open_database(load_config(Path(folder, "config.toml")).database) as db:
        keys = db.column("SELECT id FROM runs WHERE job_id = ?", [job_id])
        records = [record for key in keys for record in load_records(db, key)]
    summaries = [record.summaries[0] for record in records]
    looks = sum(place.looks for each in records if each.stacks for place in each.stacks.places)
    print(
        f"  of {len(records)} records, {sum('sm_active' in each.metrics for each in summaries)} "
        f"have SM activity and {sum(bool(each.host) for each in summaries)} host readings; "
        f"{looks} looks at stacks"
    )


def read_stacks_hard(rate_hz, polling):
    program = os.open(find_py_spy(), os.O_RDONLY)
    while polling.wait():
        with suppress(NotRead):
            dump(program, os.getppid())
        time.sleep(1 / rate_hz - 0.01)


def amplified(name, pairs, rate_hz=8, seconds=0.4):
    """A busy job's stacks are read too seldom to show, so this reads them 8 times a second."""
    from benchmarks.gpu.workloads import WORKLOADS, repeat

    context = multiprocessing.get_context("spawn")
    polling = context.Event()
    context.Process(target=read_stacks_hard, args=(rate_hz, polling), daemon=True).start()
    step = WORKLOADS[name]()
    repeat(step, 5)
    slowdowns = []
    for pair in range(pairs):
        speeds = {}
        for on in (True, False) if pair % 2 else (False, True):
            polling.set() if on else polling.clear()
            speeds[on] = repeat(step, seconds)
        slowdowns.append(1 - speeds[True] / speeds[False])
    polling.clear()
    print_spread(f"{name}, with {rate_hz} looks a second", slowdowns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("loops", nargs="*", default=["transformer", "tiny_kernels"])
    parser.add_argument("--user", default="nobody", help="whose job it is")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=2.3)
    parser.add_argument("--stack-pairs", type=int, default=0)
    options = parser.parse_args()
    OUTPUT.chmod(0o1777)
    try:
        for name in options.loops:
            if options.pairs:
                compare(name, options)
            if options.stack_pairs:
                amplified(name, options.stack_pairs)
    finally:
        stop_agent(node_files(options.folder))


if __name__ == "__main__":
    main()
