"""Running a workload as a Slurm job, and getting what jobgpu's hooks stored for it."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobgpu import JobgpuError
from jobgpu.client.ask import ask
from jobgpu.config import load_config
from jobgpu.jobs.query import JOB, JobRequest
from jobgpu.model.job_id import JobRef

JOBGPU = [sys.executable, "-m", "jobgpu"]
OUTPUT = Path(tempfile.mkdtemp(prefix="jobgpu-jobs-"))


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def workload(name, seconds):
    return [sys.executable, str(Path(__file__).with_name("workloads.py")), name, str(seconds)]


def submit(name, command, cores=8, *more):
    options = ["--parsable", "--gres=gpu:1", f"--job-name={name}", f"--output={OUTPUT}/%x-%j.out"]
    options += [f"--cpus-per-task={cores}", *more]
    return int(output_of("sbatch", *options, "--wrap", shlex.join(map(str, command))))


def wait_for_end(job_id):
    while str(job_id) in output_of("squeue", "--noheader", "--format=%A").split():
        time.sleep(0.2)


def stored(job_id, task=None, config=None):
    for _ in range(120):
        time.sleep(0.5)
        try:
            runs = ask(config or load_config(), JOB, JobRequest(job=JobRef(job_id, task))).runs
        except JobgpuError:
            continue
        if runs and runs[0].run.records and runs[0].run.records[0].ending == "epilog":
            return runs[0]
    sys.exit(f"job {job_id} was not stored")
