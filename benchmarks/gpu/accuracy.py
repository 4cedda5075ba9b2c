"""jobgpu, a 30 s poll and DCGM's job stats against a 0.1 s reference, all on the same jobs.

Run it as root on a one-GPU Slurm node, Hopper or later, with PyTorch and jobgpu's hooks. To judge
another source on the same jobs, install it with `--dir`, have Slurm call its hooks too, and name
that folder with --also.
"""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path
from statistics import mean

from benchmarks.gpu.jobs import stored, submit, wait_for_end, workload
from benchmarks.gpu.reference import Reference
from jobgpu.config import load_config

JOBS = {"transformer": 251, "bursty": 33, "starved": 18, "one_sm": 12, "matmul": 7}


class DcgmJobStats:
    """NVIDIA's recipe at its default interval, with plain watches, which change no setting."""

    def __init__(self, socket, config):
        sys.path.append(config.bindings_dir)
        import dcgm_agent
        import dcgm_structs
        import pydcgm

        dcgm_structs._dcgmInit(config.library_dir)
        self.agent = dcgm_agent
        self.connection = pydcgm.DcgmHandle(unixSocketPath=socket)
        self.handle = handle = self.connection.handle
        self.group = dcgm_agent.dcgmGroupCreate(handle, dcgm_structs.DCGM_GROUP_DEFAULT, "recipe")
        fields = dcgm_agent.dcgmFieldGroupCreate(handle, [155, 156, 203, 204], "recipe")
        dcgm_agent.dcgmWatchFields(handle, self.group, fields, 30_000_000, 3600, 0)

    def start(self, name):
        self.agent.dcgmJobStartStats(self.handle, self.group, name)

    def gpu_util_error(self, name, reference):
        self.agent.dcgmJobStopStats(self.handle, name)
        stats = self.agent.dcgmJobGetStats(self.handle, name).gpus[0]
        self.agent.dcgmJobRemove(self.handle, name)
        time.sleep(0.3)
        truth = reference.mean("gpu_util", stats.startTime / 1e6, stats.endTime / 1e6)
        return 100 * (stats.smUtilization.average / 100 - truth)


def errors(assessment, reference):
    figures, record = assessment.figures, assessment.run.records[0]
    summary, span = record.summaries[0], (record.start, record.end)
    util, sm = (reference.mean(metric, *span) for metric in ("gpu_util", "sm_active"))
    return {
        "seconds": record.end - record.start,
        "sources_s": summary.sources_s,
        "unmeasured_s": record.end - record.start - summary.breakdown_s.measured,
        "without_sm_s": record.end - record.start - summary.metrics["sm_active"].measured_s,
        "true_gpu_util": 100 * util,
        "true_sm_active": 100 * sm,
        "sm_active_error": 100 * (figures.sm_active - sm),
        "gpu_util_error": 100 * (figures.gpu_util - util),
        "energy_error_pct": 100 * (figures.energy_j / reference.energy_j(*span) - 1),
        "poll_30s_error": 100 * mean(abs(x - util) for x in reference.slow_polls(30, *span)),
    }


def measure(name, seconds, configs, reference, recipe, during=lambda: None):
    job_id = submit(name, workload(name, seconds))
    if recipe:
        recipe.start(f"job-{job_id}")
    during()
    wait_for_end(job_id)
    if recipe:
        show({"job": name, "dcgm_30s_error": recipe.gpu_util_error(f"job-{job_id}", reference)})
    for config in configs:
        show({"job": name} | errors(stored(job_id, config=config), reference))


def show(row):
    rounded = {name: round(x, 2) if isinstance(x, float) else x for name, x in row.items()}
    print(json.dumps(rounded), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--also", type=Path, metavar="FOLDER", help="another installation")
    parser.add_argument("--recipe-engine", metavar="SOCKET", help="an engine for DCGM's job stats")
    parser.add_argument("--kill", type=int, metavar="PID", help="kill this engine in a last job")
    parser.add_argument("jobs", nargs="*", metavar="WORKLOAD=SECONDS")
    options = parser.parse_args()
    configs = [
        load_config(),
        *([load_config(options.also / "config.toml")] if options.also else []),
    ]
    reference = Reference()
    recipe = options.recipe_engine and DcgmJobStats(options.recipe_engine, configs[-1].dcgm)
    time.sleep(0.5)
    for name, seconds in [job.split("=") for job in options.jobs] or JOBS.items():
        measure(name, seconds, configs, reference, recipe)
    if options.kill:

        def kill_engine():
            time.sleep(12)
            os.kill(options.kill, signal.SIGKILL)

        measure("matmul", 12, configs, reference, None, kill_engine)


if __name__ == "__main__":
    main()
