"""The first two lines of a report: what happened, and what to do next."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from jobgpu.analysis.findings import title_of
from jobgpu.analysis.findings.case import Case
from jobgpu.config.findings import FindingsConfig
from jobgpu.model.assessment import Figures, Finding
from jobgpu.model.units import HOUR_S, duration, gpu_time, number, percent, time_unit
from jobgpu.queries.groups import Group

_GOOD = {"sm_active": 0.6, "gpu_util": 0.75}
_WELL_COVERED = 0.9
_UNKNOWN = "The use of its GPUs is unknown, which is not the same as idle."
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_PAINTS = {"good": "green", "info": "cyan", "warning": "yellow", "critical": "red", "none": ""}


class Verdict(Struct, frozen=True, kw_only=True):
    tone: Literal["good", "info", "warning", "critical", "none"]
    headline: str
    detail: str = ""
    next_step: str | None = None


def paint_of(tone: str) -> str:
    return f"bold {_PAINTS[tone]}"


def verdict_on(case: Case, findings: Sequence[Finding]) -> Verdict:
    figures = case.figures
    if not figures.breakdown.measured and not findings:
        when = " yet" if case.running else ""
        return Verdict(tone="none", headline=f"This job has no readings{when}.", detail=_UNKNOWN)
    if found := _by_finding(figures, findings):
        return found
    if case.not_judged:
        why = case.not_judged.replace("it ran", "it has run") if case.running else case.not_judged
        return Verdict(tone="none", headline=f"Not judged, as {why}.", detail=_measured(figures))
    if not case.working and not case.idle:
        reasons = " and ".join(sorted({reason for _, reason in case.unjudged})[:2])
        return Verdict(tone="none", headline=f"Not judged, as it has {reasons}.")
    return _by_figures(figures, findings, whole=not case.unjudged)


def verdict_on_group(group: Group, settings: FindingsConfig) -> Verdict:
    use = group.use
    if not use.breakdown.measured:
        return Verdict(tone="none", headline="This job has no readings.", detail=_UNKNOWN)
    # One bad task in a thousand is not the verdict on the array.
    notable = [
        each.finding
        for each in group.findings
        if each.finding.gpu_hours_at_stake >= settings.warning_share * use.gpu_hours
        or 2 * each.runs > group.runs
    ]
    if found := _by_finding(use, notable):
        return found
    if use.device_hours * HOUR_S < settings.min_job_s * group.runs and not group.findings:
        headline = f"Not judged, as its runs were shorter than {duration(settings.min_job_s)}."
        return Verdict(tone="none", headline=headline, detail=_measured(use))
    whole = (use.coverage or 0) >= settings.min_coverage and not group.flags.suspect
    return _by_figures(use, [each.finding for each in group.findings], whole=whole)


def _by_finding(use: Figures, findings: Sequence[Finding]) -> Verdict | None:
    serious = [finding for finding in findings if finding.severity != "info"]
    if not serious:
        return None
    # Waste leads over a hot card, and a broken card leads over all.
    first = min(serious, key=lambda f: 1 if f.users_fault else 0 if f.severity == "critical" else 2)
    stake, total = first.gpu_hours_at_stake, use.gpu_hours
    detail = ""
    if not first.users_fault:
        detail = "This is not your fault."
    elif stake and total:
        share = percent(min(1.0, stake / total))
        detail = f"That cost {number(stake * time_unit(total)[2])} of {gpu_time(total)} ({share})."
    if use.coverage and use.coverage < _WELL_COVERED:
        detail += f" Only {percent(use.coverage)} of the job was measured."
    headline = f"{title_of(first.id)}."
    return Verdict(tone=first.severity, headline=headline, detail=detail, next_step=_step(first))


def _by_figures(use: Figures, findings: Sequence[Finding], *, whole: bool) -> Verdict:
    """With nothing above information to report."""
    basis, efficiency = use.efficiency_basis, use.efficiency
    good = basis is not None and efficiency is not None and efficiency >= _GOOD[basis]
    hint = next((f for f in findings if f.users_fault and f.id != "memory_bound"), None)
    step = _step(hint) if hint else None
    detail = _measured(use) + (f" {title_of(hint.id)}." if hint else "")
    if good and whole:
        headline = (
            "Good use of the GPU time" if basis == "sm_active" else "Little GPU time was idle"
        )
        headline += ", on the whole." if hint and hint.gpu_hours_at_stake else "."
        step = step or "Nothing to change."
        return Verdict(tone="good", headline=headline, detail=detail, next_step=step)
    if hint and hint.gpu_hours_at_stake >= use.gpu_hours / 4:
        headline, detail = f"{title_of(hint.id)}.", _measured(use)
    elif not whole:
        headline = "Only part of this job can be judged."
    elif use.wasted_gpu_hours > use.gpu_hours / 2:
        headline = "Most of the GPU time was idle, for no cause that the figures show."
    else:
        headline = "No single cause of waste stands out."
    return Verdict(tone="info", headline=headline, detail=detail, next_step=step)


def _measured(use: Figures) -> str:
    time = "of the time" if (use.coverage or 0) >= _WELL_COVERED else "of the measured time"
    if use.efficiency_basis == "sm_active":
        return f"The GPU cores worked {percent(use.efficiency)} {time}."
    return f"Something ran {percent(use.efficiency)} {time}." if use.efficiency_basis else ""


def _step(finding: Finding) -> str:
    return _SENTENCE_END.split(finding.fix, maxsplit=1)[0]
