"""A question about usage, a row of its answer, and which of a site's rates applies."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from jobgpu.analysis.figures import weighted_mean
from jobgpu.analysis.measures import BY_NAME, shown
from jobgpu.config.accounting import Rate
from jobgpu.model.breakdown import PARTS, Breakdown
from jobgpu.model.selection import Selection

Key = Literal[
    "user",
    "account",
    "partition",
    "qos",
    "cluster",
    "state",
    "model",
    "mig_profile",
    "node",
    "device",
    "finding",
    "day",
    "week",
    "month",
]
KEYS: tuple[Key, ...] = get_args(Key)


class UsageRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A question about usage: which runs, grouped by what, and in what order."""

    by: tuple[Key, ...] = ()
    """The keys to group by. With none, the answer is one row for everything."""
    selection: Selection = Selection()
    """The runs to count, of which only the hours between its times count."""
    sort: str | None = None
    """A key, which rises, or a figure, which falls. By default time, then the GPU-hours."""
    reverse: bool = False
    limit: Annotated[int, Meta(ge=1, le=1 << 40)] | None = None
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0
    total: bool = False


class UsageRow(Struct, frozen=True):
    """One group's figures. Each of `analysis.measures` is an attribute, or None if unknown."""

    keys: dict[str, str | int | None]
    """The group's keys by name. `device` brings `node`, `minor`, `model` and `mig_profile`."""
    figures: dict[str, int | float | None]

    def __getattr__(self, name: str) -> Any:
        if name not in BY_NAME:
            raise AttributeError(name)
        return self.figures.get(name)

    @property
    def breakdown(self) -> Breakdown:
        """Where the row's GPU-hours went."""
        return Breakdown(*[self.figures[part] or 0.0 for part in PARTS])


@lru_cache
def key_columns(by: tuple[Key, ...]) -> tuple[str, ...]:
    """The key columns of a grouping, in which `device` stands for five."""
    device = ("node", "minor", "device", "model", "mig_profile")
    return tuple(dict.fromkeys(n for key in by for n in (device if key == "device" else [key])))


@lru_cache
def figure_columns(by: tuple[Key, ...]) -> tuple[str, ...]:
    """The figures that the rows of a grouping have, in order."""
    return tuple(measure.name for measure in shown(*key_columns(by)))


def add_up_rows(rows: Sequence[UsageRow]) -> UsageRow:
    """Adds up rows that have no run in common."""
    figures = {}
    for measure in shown():
        known = [(value, row) for row in rows if (value := row.figures[measure.name]) is not None]
        total = sum(value for value, _ in known) if known else None
        if weight := measure.weight:
            total = weighted_mean((value, getattr(row, weight)) for value, row in known)
        figures[measure.name] = total and round(total, 8)
    return UsageRow({}, figures)


def rate_for(
    rates: Sequence[Rate], day: date, model: str | None, mig_profile: str | None, qos: str | None
) -> Rate | None:
    """Picks the rate that applies to a device on a day, by the order that `Rate` describes."""
    fitting = [
        rate
        for rate in reversed(rates)
        if (rate.since or date.min) <= day < (rate.until or date.max)
        and (rate.model is None or _has_words(model or "", rate.model))
        and (rate.mig_profile is None or rate.mig_profile.lower() == mig_profile)
        and (rate.qos is None or rate.qos.lower() == (qos or "").lower())
    ]
    return max(fitting, key=_precedence, default=None)


def price_changes(rates: Sequence[Rate]) -> set[date]:
    """The days on which any rate begins or ends."""
    return {day for rate in rates for day in (rate.since, rate.until) if day}


def _precedence(rate: Rate) -> tuple[int, date]:
    named = sum(part is not None for part in (rate.model, rate.mig_profile, rate.qos))
    return named, rate.since or date.min


def _has_words(name: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(words)}(?![a-z0-9])", name, re.IGNORECASE))
