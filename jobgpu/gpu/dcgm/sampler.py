"""Turns the engine's newest samples into readings.

The engine samples on its own clock, so a reading lags by up to one interval. One call fetches the
newest sample of everything. History costs a call for each series, so it is asked for only when a
sample has been missed.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from jobgpu.gpu.cycles import Moment, by_time, moment_of
from jobgpu.gpu.dcgm import fields
from jobgpu.gpu.dcgm.connection import Connection, Entity, FieldValue, refusal_ignored
from jobgpu.gpu.dcgm.watches import PROFILING_KEEP_S, Watch, Watches
from jobgpu.gpu.source import INTERVAL_S, SHORTEST_REST_S
from jobgpu.model.metrics import NO_DATA, NOT_SUPPORTED, PAUSED
from jobgpu.model.reading import Reading

_STALE_AFTER_S = 3 * INTERVAL_S
_MISSED_AFTER_S = 1.5 * INTERVAL_S
_CAUGHT_UP = (fields.GRAPHICS_ACTIVE, fields.SM_ACTIVE)
# On a crowded node some run is always on the edge of a sample. Past this, the newest one stands,
# except for a run that has rested.
_HISTORIES_A_READ = 2


@dataclass
class _Series:
    """How far the samples of one entity have been read."""

    first_valid_s: float
    """Earlier profiling samples are ignored: each is a mean that may reach into an earlier job."""
    activity_seen_s: float
    read_s: float
    start: Moment | None = None
    end: Moment | None = None
    """The two ends of the newest activity sample's window."""


class Sampler:
    """Reads the watched entities, and remembers how far each has been read."""

    def __init__(self, connection: Connection, watches: Watches) -> None:
        self._connection = connection
        self._watches = watches
        self._series: dict[Entity, _Series] = {}

    def follow(self, now_s: float) -> None:
        """Starts tracking newly watched entities, and forgets those that are no longer watched."""
        self._series = {
            entity: self._series.get(entity) or _Series(now_s + INTERVAL_S / 2, now_s, now_s)
            for entity in self._watches.of
        }

    def read(self, entities: Collection[Entity], now_s: float) -> dict[Entity, Reading]:
        """Makes a reading for each entity. One whose samples have stopped coming is left out."""
        readings = {}
        histories: dict[int, list[FieldValue]] = {}
        for entity, samples in self._fresh_samples(entities, now_s).items():
            watch, series = self._watches.of[entity], self._series[entity]
            reading = _reading(samples, watch, series, self._watches.paused and not watch.has_gpm)
            if "sm_active" in reading.values:
                newest_s = next(s.at_s for s in samples if s.field == fields.SM_ACTIVE)
                if newest_s > series.activity_seen_s:
                    end = moment_of(*map(reading.values.get, ("gpu_util", "sm_clock_mhz")))
                    series.start, series.end = series.end, end
                if newest_s - series.activity_seen_s > _MISSED_AFTER_S:
                    reading.values.update(self._catch_up(entity, histories, now_s))
                    series.start = None
                elif watch.has_gpm:  # older cards count in another way
                    reading.values.update(by_time(reading.values, series.start, series.end))
                series.activity_seen_s = newest_s
            series.read_s = now_s
            readings[entity] = reading
        return readings

    def _fresh_samples(
        self, entities: Collection[Entity], now_s: float
    ) -> dict[Entity, list[FieldValue]]:
        # The engine logs an error for each field that is asked for and not watched.
        alike = defaultdict(list)
        for entity in entities:
            watch = self._watches.of[entity]
            alike[watch.plain + watch.profiling].append(entity)
        fresh = defaultdict(list)
        for watched, some in alike.items():
            for sample in self._connection.latest(some, watched):
                if abs(now_s - sample.at_s) <= _STALE_AFTER_S:
                    fresh[sample.entity].append(sample)
        return fresh

    def _catch_up(
        self, entity: Entity, histories: dict[int, list[FieldValue]], now_s: float
    ) -> dict[str, float]:
        """Mean activity over the samples not yet seen. `histories` has this read's, by group."""
        group, series = self._watches.of[entity].group, self._series[entity]
        # What came before the last read was some other reading's, or some other source's.
        since_s = max(series.read_s - INTERVAL_S, now_s - PROFILING_KEEP_S)
        rested = now_s - series.read_s > SHORTEST_REST_S - INTERVAL_S
        if group not in histories and (rested or len(histories) < _HISTORIES_A_READ):
            with refusal_ignored():
                histories[group] = self._connection.since(group, _CAUGHT_UP, since_s)
        since_s = max(since_s, series.activity_seen_s, series.first_valid_s)
        means = {}
        for field in _CAUGHT_UP:
            own = [s for s in histories.get(group, ()) if s.entity == entity and s.field == field]
            if (mean := weighted_mean(own, since_s)) is not None:
                means[fields.METRIC_OF[field][0]] = mean
        return means


def _reading(samples: list[FieldValue], watch: Watch, series: _Series, paused: bool) -> Reading:
    values, reasons, blanks = {}, {}, 0
    for _, field, at_s, value in samples:
        if field >= fields.GRAPHICS_ACTIVE and (paused or at_s < series.first_valid_s):
            continue
        name, scale = fields.METRIC_OF[field]
        if reason := fields.blank_reason(value):
            reasons[name] = reason
            blanks += reason == NO_DATA and at_s > series.read_s
        else:
            values[name] = value * scale
    missing = {
        name: reasons.get(name) or _reason(field, watch, paused)
        for field, (name, _) in fields.METRIC_OF.items()
        if name not in values
    }
    return Reading(source="dcgm", values=values, missing=missing, invalid=blanks)


def weighted_mean(samples: Sequence[FieldValue], since_s: float) -> float | None:
    """The mean of the samples after a time, each weighted by the time since the one before.

    They need not be evenly spaced, since another watcher can change the pace.
    """
    total = measured_s = 0.0
    for sample in samples:
        window_s = sample.at_s - since_s
        if window_s > 0:
            since_s = sample.at_s
            if not fields.blank_reason(sample.value):
                total += sample.value * window_s
                measured_s += window_s
    return total / measured_s if measured_s else None


def _reason(field: int, watch: Watch, paused: bool) -> str:
    if field in watch.profiling:
        return PAUSED if paused else NO_DATA
    if field in (fields.GPU_PROFILING if watch.whole_gpus else fields.MIG_PROFILING):
        return watch.refused or NOT_SUPPORTED
    return NO_DATA if field in watch.plain else NOT_SUPPORTED
