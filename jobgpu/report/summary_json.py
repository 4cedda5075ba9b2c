"""A summary as JSON. Ratios run from 0 to 1, names carry units, and unknown is null."""

from typing import Any

import msgspec

from jobgpu.analysis.overview import Overview, Period, wasted_ratio
from jobgpu.analysis.usage import UsageRow, figure_columns
from jobgpu.model.breakdown import Breakdown
from jobgpu.model.units import iso_time
from jobgpu.report.job_json import SCHEMA

Json = dict[str, Any]

_UNKNOWN_WITH_NO_JOBS = frozenset(
    {"coverage", "gpu_util", "sm_active", "energy_kwh", "facility_energy_kwh", "co2_kg", "cost"}
)


def summary_json(overview: Overview) -> Json:
    selection, best = overview.selection, overview.best_change
    return {
        "schema": SCHEMA,
        "scope": overview.scope,
        **dict.fromkeys(("user", "account", "cluster")),
        overview.scope: overview.name,
        "since": iso_time(selection.since),
        "until": iso_time(selection.until),
        "time_zone": overview.time_zone,
        "currency": overview.currency,
        "simulated": overview.simulated,
        **_figures(overview.total),
        "change": overview.change,
        "earlier": list(map(_period, overview.earlier)),
        "step": overview.step,
        "steps": list(map(_period, overview.steps)),
        "best_change": best
        and {**msgspec.to_builtins(best.cause), "example": msgspec.to_builtins(best.example)},
        "findings": msgspec.to_builtins([*overview.causes, *overview.remarks]),
        "wasteful_jobs": msgspec.to_builtins(list(overview.jobs)),
        "users": [row.keys | _figures(row) for row in overview.users],
        "accounts": [row.keys | _figures(row) for row in overview.accounts],
        "smaller_devices": [
            {**msgspec.to_builtins(demand), "freed_gpu_hours": demand.freed_gpu_hours}
            for demand in overview.smaller
        ],
        "cards": msgspec.to_builtins(list(overview.cards)),
        "notes": list(overview.notes),
    }


def _period(period: Period) -> Json:
    times = {"since": iso_time(period.since), "until": iso_time(period.until)}
    return times | _figures(period.usage)


def _figures(usage: UsageRow | None) -> Json:
    names = figure_columns(())
    if usage:
        figures = {name: getattr(usage, name) for name in names}
    else:
        figures = {name: None if name in _UNKNOWN_WITH_NO_JOBS else 0 for name in names}
    breakdown = msgspec.to_builtins(usage.breakdown if usage else Breakdown())
    return figures | {"wasted_ratio": wasted_ratio(usage), "breakdown": breakdown}
