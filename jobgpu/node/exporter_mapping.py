"""dcgm-exporter's job mapping: a file for each GPU or GPU instance, with one job id a line."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from jobgpu.files import write_atomically
from jobgpu.node.open_run import OpenRun

_NAME = re.compile(r"\d+(\.\d+)?")


def write_mapping(folder: Path, runs: Iterable[OpenRun]) -> None:
    jobs = defaultdict(set)
    for run in runs:
        for device in (summariser.device for summariser in run.summarisers.values()):
            if device.index is not None:
                instance = f".{device.mig.gpu_instance_id}" if device.mig else ""
                jobs[f"{device.index}{instance}"].add(run.job.job_id)
    folder.mkdir(parents=True, exist_ok=True)
    for name, job_ids in jobs.items():
        lines = "".join(f"{job_id}\n" for job_id in sorted(job_ids))
        write_atomically(folder / name, lines.encode(), mode=0o644, durable=False)
    for path in folder.iterdir():
        if _NAME.fullmatch(path.name) and path.name not in jobs:
            path.unlink()
