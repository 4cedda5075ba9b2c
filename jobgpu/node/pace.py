"""Which runs a tick reads. One whose GPUs have long been busy rests between readings.

A reading costs milliseconds inside the driver. SM activity, GPU-Util and energy are counted by the
card, so a longer window loses none of them. It blurs the moment at which the work stops.
"""

import random
from collections.abc import Iterable

from jobgpu.gpu.source import INTERVAL_S, LONGEST_REST_S, SHORTEST_REST_S
from jobgpu.model.stack_tally import BUSY_FROM, Load

RESTS_AFTER_S = 120.0
"""So the blurred time is at most a twenty-fifth of a run."""


class ReadingPace:
    """Keeps how long each run has been busy. Those that rest are all read at the same ticks."""

    def __init__(self) -> None:
        self._busy_s: dict[str, float] = {}
        self.due_s = 0.0
        """When the runs that rest are next read."""

    def note(self, run: str, loads: Iterable[Load | None], window_s: float) -> None:
        """Takes in what each of a run's devices did. One that spins, or is unknown, is not busy."""
        busy = window_s > 0 and all(load and load.work >= BUSY_FROM for load in loads)
        self._busy_s[run] = self._busy_s.get(run, 0.0) + window_s if busy else 0.0

    def forget(self, run: str) -> None:
        """Call when a run's readings stop."""
        self._busy_s.pop(run, None)

    def is_steady(self, run: str) -> bool:
        """Whether a run has been busy for long enough to rest."""
        return self._busy_s.get(run, 0.0) >= RESTS_AFTER_S

    def is_everyones_turn(self, now_s: float) -> bool:
        """Whether this tick reads the runs that rest too. Call it once for each tick."""
        if turn := now_s >= self.due_s - INTERVAL_S / 2:
            # At random, or a job with a regular period could be met at the same point each time.
            self.due_s = now_s + random.uniform(SHORTEST_REST_S, LONGEST_REST_S)
        return turn
