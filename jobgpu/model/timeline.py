"""A device's main metrics over time, in a fixed size whatever the job's length."""

from msgspec import Struct

MAX_POINTS = 320
_TOP = 250
_GAP = 255


class Series(Struct, frozen=True, array_like=True):
    top: float
    """The value of a byte of 250. A byte of 255 is a gap."""
    points: bytes

    def values(self) -> list[float | None]:
        return [None if point == _GAP else point * self.top / _TOP for point in self.points]


class Timeline(Struct, frozen=True):
    step_s: float
    """Point N is the mean from N steps after the record's start to N + 1 steps."""
    series: dict[str, Series]


class TimelineBuilder(Struct):
    step_s: float = 1.0
    length: int = 0
    sums: dict[str, list[float]] = {}
    seconds: dict[str, list[float]] = {}

    def add(self, start_s: float, end_s: float, values: dict[str, float]) -> None:
        while end_s > self.step_s * MAX_POINTS:
            self._halve()
        point = int(start_s / self.step_s)
        while point * self.step_s < end_s:
            overlap_s = min(end_s, (point + 1) * self.step_s) - max(start_s, point * self.step_s)
            for name, value in values.items():
                if name not in self.sums:
                    self.sums[name], self.seconds[name] = [0.0] * MAX_POINTS, [0.0] * MAX_POINTS
                self.sums[name][point] += value * overlap_s
                self.seconds[name][point] += overlap_s
            point += 1
        self.length = max(self.length, point)

    def _halve(self) -> None:
        for points in (*self.sums.values(), *self.seconds.values()):
            pairs = [points[n] + points[n + 1] for n in range(0, MAX_POINTS, 2)]
            points[:] = pairs + [0.0] * (MAX_POINTS // 2)
        self.step_s *= 2
        self.length = (self.length + 1) // 2

    def build(self) -> Timeline | None:
        series = {name: self._series(name) for name in self.sums}
        return Timeline(self.step_s, series) if series else None

    def _series(self, name: str) -> Series:
        pairs = zip(self.sums[name][: self.length], self.seconds[name], strict=False)
        return series_of([total / seconds if seconds > 0 else None for total, seconds in pairs])


def series_of(values: list[float | None]) -> Series:
    top = max([1.0, *(value for value in values if value is not None)])
    points = bytes(_GAP if value is None else round(value / top * _TOP) for value in values)
    return Series(float(f"{top:.5g}"), points)
