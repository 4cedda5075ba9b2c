"""Short ways to drive a source."""

from jobgpu.gpu.source import SourceError
from jobgpu.model.device import Device
from tests.lab import wait_until


def start(source, run_name, *uuids):
    source.start(run_name, [Device(uuid=uuid) for uuid in uuids])


def read_until(source, uuids, condition, *, counters=False):
    """The first readings in which every device is there and meets the condition."""

    def attempt():
        try:
            readings = source.read(uuids, counters=counters)
        except SourceError:
            return None
        return readings if all(u in readings and condition(readings[u]) for u in uuids) else None

    return wait_until(attempt, "the readings", timeout_s=30)


def has_activity(reading):
    return "sm_active" in reading.values
