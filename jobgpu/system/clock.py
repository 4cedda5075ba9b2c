"""The time, as an argument, so that tests and the demo can play a month in a moment."""

import time
from pathlib import Path
from typing import Protocol


class Clock(Protocol):
    """A source of both the wall-clock time and a time that never steps."""

    boot_id: str

    def uptime_s(self) -> float:
        """Seconds since boot, which never step and mean the same to every process."""

    def time(self) -> float:
        """The wall-clock time, in seconds since 1970."""


class SystemClock:
    """The machine's real clocks."""

    def __init__(self) -> None:
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def uptime_s(self) -> float:
        """Seconds since boot, including any time for which the machine slept."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def time(self) -> float:
        """The wall-clock time, in seconds since 1970."""
        return time.time()


class SteppedClock:
    """A clock that moves only when it is told to, so that a month can be played in a moment."""

    def __init__(self, start: float, boot_id: str = "stepped") -> None:
        self.boot_id = boot_id
        self.boot_time = start
        self._uptime_s = 0.0

    def advance(self, seconds: float) -> None:
        """Moves the uptime and the wall-clock time forward together."""
        self._uptime_s += seconds

    def uptime_s(self) -> float:
        """The seconds by which the clock has been advanced."""
        return self._uptime_s

    def time(self) -> float:
        """The simulated wall-clock time, in seconds since 1970."""
        return self.boot_time + self._uptime_s
