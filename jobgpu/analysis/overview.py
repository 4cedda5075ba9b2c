"""The summary of a period, for a user, an account or the whole cluster."""

from typing import Literal

from msgspec import Struct

from jobgpu.analysis.usage import UsageRow
from jobgpu.model.assessment import Finding
from jobgpu.model.selection import Selection

Scope = Literal["user", "account", "cluster"]
Change = Literal["better", "same", "worse"]

_NOTABLE_CHANGE = 0.05
_COMPARABLE_GPU_HOURS = 1.0


def wasted_ratio(usage: UsageRow | None) -> float | None:
    """Of the measured hours, so that a gap in the readings moves it neither way."""
    if usage is None or usage.breakdown.measured <= 0:
        return None
    return min(1.0, usage.wasted_gpu_hours / usage.breakdown.measured)


class Period(Struct, frozen=True, kw_only=True):
    since: float
    until: float
    usage: UsageRow | None
    """None if no job ran."""

    @property
    def wasted_ratio(self) -> float | None:
        return wasted_ratio(self.usage)


class Cause(Struct, frozen=True, kw_only=True):
    """One finding, over all the jobs that had it."""

    id: str
    title: str
    advice: str
    """One general sentence."""
    waste: bool
    """False for information, and for what is not the user's fault."""
    users_fault: bool
    jobs: int
    user_count: int
    gpu_hours_at_stake: float
    example_job: str
    """The label of the job with most at stake."""
    example_name: str | None


class JobGroup(Struct, frozen=True, kw_only=True):
    """One job, an array, or all of a user's jobs with one name."""

    user: str | None
    name: str | None
    label: str
    """The array's id if all are its tasks, and else that of the job that wasted most."""
    jobs: int
    array: bool
    gpu_hours: float
    wasted_gpu_hours: float
    wasted_ratio: float
    finding: str | None
    """The main one of the job that wasted most."""
    title: str | None


class BestChange(Struct, frozen=True, kw_only=True):
    cause: Cause
    example: Finding | None
    """As its example job's report has it, with the concrete fix and commands."""


class SmallerDemand(Struct, frozen=True, kw_only=True):
    """Jobs on one whole card that would have fitted a part of it, and no smaller part."""

    model: str | None
    card_fraction: float
    memory_bytes: int
    jobs: int
    user_count: int
    gpu_hours: float

    @property
    def freed_gpu_hours(self) -> float:
        return self.gpu_hours * (1 - self.card_fraction)


class CardTrouble(Struct, frozen=True, kw_only=True):
    cluster: str | None
    node: str | None
    minor: int | None
    uuid: str | None
    model: str | None
    throttled_hours: float
    throttled_ratio: float
    """Of its measured time in jobs, for heat or by the hardware."""
    ecc_uncorrected: int
    xids: int


class Overview(Struct, frozen=True, kw_only=True):
    scope: Scope
    name: str | None
    """The user, the account, or the clusters. None for a cluster with no jobs."""
    selection: Selection
    """With both of its times set."""
    time_zone: str
    currency: str
    total: UsageRow | None
    """None if no job ran, and then all the lists are empty."""
    earlier: tuple[Period, ...] = ()
    """Periods of the same length, the latest first, back to the first that has jobs."""
    step: Literal["day", "week", "month"] = "day"
    steps: tuple[Period, ...] = ()
    """The period in steps, for a chart."""
    causes: tuple[Cause, ...] = ()
    """The findings that are waste, by the hours at stake."""
    remarks: tuple[Cause, ...] = ()
    """The findings that are only information, or not the user's fault."""
    best_change: BestChange | None = None
    jobs: tuple[JobGroup, ...] = ()
    """By wasted hours."""
    users: tuple[UsageRow, ...] = ()
    """Of an account or the cluster, by wasted hours."""
    user_count: int = 0
    accounts: tuple[UsageRow, ...] = ()
    """Of the cluster, like the two below."""
    smaller: tuple[SmallerDemand, ...] = ()
    cards: tuple[CardTrouble, ...] = ()
    pruned: bool = False
    """Some of the period's jobs are only in `total`, and their findings are gone."""
    notes: tuple[str, ...] = ()
    """Sentences on what the figures leave out."""

    @property
    def wasted_ratio(self) -> float | None:
        return wasted_ratio(self.total)

    @property
    def all_clear(self) -> bool:
        return self.wasted_ratio is not None and not (self.causes or self.jobs or self.pruned)

    @property
    def previous(self) -> Period | None:
        return self.earlier[0] if self.earlier and self.earlier[0].usage else None

    @property
    def change(self) -> Change | None:
        """Of the wasted share since the period before, if both have enough hours to tell."""
        ratios = []
        for usage in (self.total, self.previous.usage if self.previous else None):
            if usage is None or usage.breakdown.measured < _COMPARABLE_GPU_HOURS:
                return None
            ratios.append(wasted_ratio(usage) or 0.0)
        if abs(ratios[0] - ratios[1]) < _NOTABLE_CHANGE:
            return "same"
        return "better" if ratios[0] < ratios[1] else "worse"

    @property
    def simulated(self) -> bool:
        rows = (self.total, *(period.usage for period in self.earlier))
        return any(row.simulated_gpu_hours > 0 for row in rows if row)
