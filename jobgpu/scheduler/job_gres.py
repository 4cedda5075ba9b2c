"""The controller's list of a job's devices, from `scontrol --details show job`."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from jobgpu.config.slurm import SlurmConfig
from jobgpu.model.summary import Sharing
from jobgpu.scheduler.commands import SlurmError, run_slurm
from jobgpu.scheduler.hostlist import expand

_TIMEOUT_S = 2
_JOB = re.compile(r"^JobId=", re.MULTILINE)
_DETAILS = re.compile(r"^ +JOB_GRES=.*\n((?: +Nodes=.*\n)+)", re.MULTILINE)
_NODES = re.compile(r"Nodes=(\S+) .*\bGRES=(\S*)")
_ITEM = re.compile(r"(?:^|,)(gpu|shard|mps)(?::[^(),]+|:\(null\))?:(\d{1,9})\(([^)]*)\)")
_RANGE = re.compile(r"(\d{1,3})(?:-(\d{1,3}))?")
_PER_DEVICE = re.compile(r"(\d{1,9})/\d+")


class Granted(Struct, frozen=True):
    """A device that the controller has given to a job, whole or in part."""

    number: int
    sharing: Sharing | None = None
    count: int = 1
    """How many of its shards or MPS shares the job has."""


def ask_granted(config: SlurmConfig, job_id: int, node: str, slurm_conf: str) -> list[Granted]:
    """Asks the controller which devices a job has on a node."""
    ask = partial(run_slurm, config, timeout_s=_TIMEOUT_S, env={"SLURM_CONF": slurm_conf})
    text = ask("scontrol", "--details", "show", "job", str(job_id))
    if len(_JOB.findall(text)) > 1:
        # The id of an array's last task, or of a het job's leader, calls up the others too.
        labels = ask("squeue", "--noheader", "--array", f"--jobs={job_id}", "--format=%A %i")
        running = re.findall(rf"^{job_id} (\S+)$", labels, re.MULTILINE)
        if len(running) == 1:
            text = ask("scontrol", "--details", "show", "job", running[0])
    return parse_granted(text, node)


def parse_granted(text: str, node: str) -> list[Granted]:
    """Reads a job's devices on a node from scontrol's output.

    A job's name is printed as typed and can imitate any line, so repeats are refused.
    """
    details = _DETAILS.findall(text)
    if len(details) != 1 or len(_JOB.findall(text)) != 1:
        raise SlurmError("the controller's description of the job is ambiguous")
    try:
        listed = [gres for nodes, gres in _NODES.findall(details[0]) if node in expand(nodes)]
    except ValueError as error:
        raise SlurmError(f"the controller's description of the job is odd: {error}") from error
    return sorted(_granted(listed[0]), key=lambda item: item.number) if listed else []


def _granted(listed: str) -> Iterator[Granted]:
    for name, count, places in _ITEM.findall(listed):
        sharing = None if name == "gpu" else name
        if places.startswith("IDX:"):
            ranges = [range(int(a), int(b or a) + 1) for a, b in _RANGE.findall(places)]
            numbers = [number for numbers in ranges for number in numbers]
            for number in numbers:
                yield Granted(number, sharing, max(1, int(count) // len(numbers)))
        else:  # from 23.11, shares are given for each device, as in 2/4,0/4
            for number, taken in enumerate(map(int, _PER_DEVICE.findall(places))):
                if taken:
                    yield Granted(number, sharing, taken)
