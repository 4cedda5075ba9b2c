"""jobgpu, a 30 s poll and DCGM's job stats against a 0.1 s reference, all on the same jobs.

Run it as root on a one-GPU Slurm node, Hopper or later, with PyTorch and jobgpu's hooks. The hooks
measure with the source in the settings, and `jobgpu run` inside each job with NVML.
"""

import argparse
import json
import os
import signal
import sys
import time
from statistics import mean

from benchmarks.gpu.jobs import JOBGPU, OUTPUT, stored, submit, wait_for_end, workload
from benchmarks.gpu.reference import Reference
from jobgpu.config import load_config

JOBS = {"steady": 55, "bursty": 55, "starved": 55, "one_sm": 55, "matmul": 16}


class DcgmJobStats:
    """NVIDIA's recipe at its default interval, with plain watches, which change no setting."""

    def __init__(self, socket):
        config = load_config().dcgm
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


def measure(name, seconds, reference, recipe, during=lambda: None):
    inside = OUTPUT / f"{name}.json"
    command = [*JOBGPU, "run", "--format=json", f"--output={inside}", "--"]
    job_id = submit(name, command + workload(name, seconds))
    if recipe:
        recipe.start(f"job-{job_id}")
    during()
    wait_for_end(job_id)
    recipe_error = recipe.gpu_util_error(f"job-{job_id}", reference) if recipe else None
    assessment = stored(job_id)
    figures, record = assessment.figures, assessment.run.records[0]
    summary, span = record.summaries[0], (record.start, record.end)
    util, sm = (reference.mean(metric, *span) for metric in ("gpu_util", "sm_active"))
    nvml = json.loads(inside.read_text())
    # `jobgpu run` starts a moment after the hooks, while the card is still idle.
    nvml_sm = nvml["sm_active"] * nvml["elapsed_s"] / (record.end - record.start)
    return {
        "job": name,
        "seconds": record.end - record.start,
        "sources_s": summary.sources_s,
        "unmeasured_s": record.end - record.start - summary.breakdown_s.measured,
        "without_sm_s": record.end - record.start - summary.metrics["sm_active"].measured_s,
        "true_gpu_util": 100 * util,
        "true_sm_active": 100 * sm,
        "sm_active_error": 100 * (figures.sm_active - sm),
        "sm_active_less_nvml": 100 * (figures.sm_active - nvml_sm),
        "gpu_util_error": 100 * (figures.gpu_util - util),
        "energy_error_pct": 100 * (figures.energy_j / reference.energy_j(*span) - 1),
        "poll_30s_error": 100 * mean(abs(x - util) for x in reference.slow_polls(30, *span)),
        "dcgm_30s_error": recipe_error,
        "kept_dcgm_stats": summary.dcgm_stats,
    }


def show(row):
    print(json.dumps({k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe-engine", metavar="SOCKET", help="an engine for DCGM's job stats")
    parser.add_argument("--kill", type=int, metavar="PID", help="kill this engine in a last job")
    parser.add_argument("jobs", nargs="*", metavar="WORKLOAD=SECONDS")
    options = parser.parse_args()
    jobs = dict(job.split("=") for job in options.jobs) or JOBS
    reference = Reference()
    recipe = DcgmJobStats(options.recipe_engine) if options.recipe_engine else None
    time.sleep(0.5)
    rows = []
    for name, seconds in jobs.items():
        rows.append(measure(name, seconds, reference, recipe))
        show(rows[-1])
    columns = ["gpu_util_error", "poll_30s_error", *["dcgm_30s_error"] * bool(recipe)]
    show({f"mean_{column}": mean(abs(row[column]) for row in rows) for column in columns})
    if options.kill:

        def kill_engine():
            time.sleep(12)
            os.kill(options.kill, signal.SIGKILL)

        show(measure("matmul", 20, reference, None, kill_engine))


if __name__ == "__main__":
    main()
