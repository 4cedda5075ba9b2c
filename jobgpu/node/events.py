"""An event is one call of a hook. `hook.py` writes them."""

import os

from msgspec import Struct

from jobgpu import JobgpuError
from jobgpu.scheduler.hook_env import HookJob, job_in

EVENT_VERSION = "1"


class Event(Struct, frozen=True, kw_only=True):
    """One call of the prolog or the epilog: when it came, and for which job."""

    name: str
    """The name of its file. Names sort by time, and end with the id."""
    kind: str
    id: str
    time: float
    boot_id: str
    uptime_s: float
    job: HookJob
    env: dict[str, str]


def parse_event(data: bytes) -> Event:
    """Reads an event from KEY=VALUE pairs that each end in a NUL. Ours are in lower case."""
    pairs = [os.fsdecode(pair).partition("=") for pair in data.split(b"\0")[:-1]]
    fields = {key: value for key, _, value in pairs}
    if fields.get("version") != EVENT_VERSION or "complete" not in fields:
        raise JobgpuError("the event is cut short, or from a later jobgpu")
    env = {key: value for key, value in fields.items() if key.isupper()}
    try:
        return Event(
            name=fields["name"],
            kind=fields["kind"],
            id=fields["name"].rpartition("-")[2],
            time=float(fields["time"]),
            boot_id=fields["boot_id"],
            uptime_s=float(fields["uptime_s"]),
            job=job_in(env),
            env=env,
        )
    except (KeyError, ValueError) as error:
        raise JobgpuError(f"the event is damaged: {error!r}") from error
