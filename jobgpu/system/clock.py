"""The time, as an argument, so that tests and the demo can play a month in a moment."""

import time
from pathlib import Path
from typing import Protocol


class Clock(Protocol):
    boot_id: str

    def uptime_s(self) -> float:
        """Never steps, and means the same to every process until the next boot."""

    def time(self) -> float: ...


class SystemClock:
    def __init__(self) -> None:
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def uptime_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def time(self) -> float:
        return time.time()


class SteppedClock:
    """Moves only when it is told to, so that a month can be played in a moment."""

    def __init__(self, start: float, boot_id: str = "stepped") -> None:
        self.boot_id = boot_id
        self.boot_time = start
        self._uptime_s = 0.0

    def advance(self, seconds: float) -> None:
        self._uptime_s += seconds

    def uptime_s(self) -> float:
        return self._uptime_s

    def time(self) -> float:
        return self.boot_time + self._uptime_s
