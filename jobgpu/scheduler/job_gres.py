"""The controller's list of a job's devices, from `scontrol --details show job`."""

import re
from collections.abc import Iterator

from msgspec import Struct

from jobgpu.model.summary import Sharing
from jobgpu.scheduler.commands import SlurmError
from jobgpu.scheduler.hostlist import expand

_DETAILS = re.compile(r"^ +JOB_GRES=.*\n((?: +Nodes=.*\n)+)", re.MULTILINE)
_NODES = re.compile(r"Nodes=(\S+) .*\bGRES=(\S*)")
_ITEM = re.compile(r"(?:^|,)(gpu|shard|mps)(?::[^(),]+|:\(null\))?:(\d{1,9})\(([^)]*)\)")
_RANGE = re.compile(r"(\d{1,3})(?:-(\d{1,3}))?")
_PER_DEVICE = re.compile(r"(\d{1,9})/\d+")


class Granted(Struct, frozen=True):
    number: int
    sharing: Sharing | None = None
    count: int = 1
    """Of shards or MPS shares."""


def parse_granted(text: str, job_id: int, node: str) -> list[Granted]:
    """A job's name and comment are printed as typed, and can imitate any line. So can they the
    start of another job's part: anything that appears twice is refused.
    """
    # The id of an array's last task also calls up the other tasks.
    parts = re.split(r"^JobId=(\d+) ", text, flags=re.MULTILINE)[1:]
    ids, bodies = parts[::2], parts[1::2]
    details = [_DETAILS.findall(body) for body in bodies]
    one_array = all(body.startswith("ArrayJobId=") for body in bodies)
    honest = len(set(ids)) == len(ids) and (len(ids) == 1 or one_array or "HetJobId=" in text)
    if not honest or str(job_id) not in ids or len(details[ids.index(str(job_id))]) != 1:
        raise SlurmError("the controller's description of the job is ambiguous")
    for nodes, listed in _NODES.findall(details[ids.index(str(job_id))][0]):
        if node in expand(nodes):
            return sorted(_granted(listed), key=lambda item: item.number)
    return []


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
