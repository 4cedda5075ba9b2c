"""Findings: what happened to a run's GPU-hours, and what to change."""

from collections.abc import Iterator

from jobgpu.analysis.findings import hardware, kernels, sizing, unused, waiting
from jobgpu.analysis.findings.case import Case
from jobgpu.analysis.findings.judge import SEVERITIES, trials
from jobgpu.config.findings import FindingsConfig
from jobgpu.model.assessment import Finding

# Where two rules could claim the same hours, the earlier one has them.
RULES = {
    rule.id: rule
    for rule in (
        unused.holding_memory,
        unused.never_used,
        unused.idle_gpus,
        unused.imbalanced,
        waiting.late_start,
        waiting.idle_tail,
        kernels.transfer_bound,
        kernels.small_kernels,
        waiting.starved,
        kernels.tensor_cores_unused,
        kernels.memory_bound,
        sizing.fits_smaller_gpu,
        sizing.near_memory_limit,
        hardware.throttled,
        hardware.hardware_errors,
        hardware.suspect_readings,
    )
}


def findings_of(case: Case) -> tuple[Finding, ...]:
    """Ranked by the hours at stake, then by severity."""
    found = [finding for _, _, finding in trials(case, RULES.values()) if finding]
    found.sort(key=lambda f: (-f.gpu_hours_at_stake, -SEVERITIES.index(f.severity)))
    return tuple(found)


def title_of(finding_id: str) -> str:
    """A newer collector may know findings that this release does not."""
    return RULES[finding_id].title if finding_id in RULES else finding_id


def unknown_settings(settings: FindingsConfig) -> Iterator[str]:
    """These are ignored where runs are assessed, so that a slip of the pen stops no delivery."""
    for name, changes in settings.rules.items():
        if name not in RULES:
            yield f"there is no finding {name!r}: the findings are {', '.join(RULES)}"
            continue
        known = RULES[name].thresholds
        for threshold in sorted(changes.thresholds.keys() - known.keys()):
            yield f"{name} has no threshold {threshold!r}: it has {', '.join(known) or 'none'}"
