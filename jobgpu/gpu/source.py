"""What the agent asks of DCGM, NVML or a recording.

A source lives in the agent's reader process, which is killed if a call takes over 10 s. It is made
when that process starts, and must hold no GPU open while no run is started.
"""

from collections.abc import Sequence
from typing import Protocol

from jobgpu import JobgpuError
from jobgpu.model.device import Device
from jobgpu.model.reading import Reading

INTERVAL_S = 1.0
SHORTEST_REST_S, LONGEST_REST_S = 3.0, 5.0
"""Between the readings of a run whose GPUs have long been busy."""


class SourceError(JobgpuError):
    """The source as a whole cannot be used at present."""


class Source(Protocol):
    """Where readings come from."""

    def devices(self) -> list[Device]:
        """Lists every card and MIG compute instance as of now, each with its UUID and minor."""

    def start(self, run_name: str, devices: Sequence[Device]) -> None:
        """Begins to watch a run's devices. Runs may share devices.

        The name is `jobgpu-<job id>`, at most 40 characters, and unique among the started runs.
        A new reader is given the runs that its predecessor had started, under the same names.
        """

    def read(self, uuids: Sequence[str], *, counters: bool) -> dict[str, Reading]:
        """What each started device did since it was last read, or started.

        Called each second or after a rest, and straight after `start` and before `stop`, so a
        window can be a millisecond long. A device that cannot be read is left out and costs no
        other. The costly counters are asked for at both ends of a run and every 30 s.
        """

    def stop(self, run_name: str) -> dict[str, dict[str, float]]:
        """Stops watching a run, and returns DCGM's valid job stats by UUID, if any."""

    def pause_profiling(self, paused: bool) -> None:
        """Frees the profiling counters for Nsight, where reading them locks it out."""

    def close(self) -> None:
        """Lets go of everything. Runs that are still started may be taken up by a later reader."""
