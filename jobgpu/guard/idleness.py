"""Whether a running job is idle beyond doubt. Any doubt is a reason to leave it alone."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec import Struct

from jobgpu.analysis.figures import all_nodes_reported, figures_of
from jobgpu.config import Config
from jobgpu.config.mail import GuardConfig
from jobgpu.model import units
from jobgpu.model.decision import DeviceEvidence
from jobgpu.model.record import Record
from jobgpu.model.run import Run
from jobgpu.model.summary import Lately, Summary
from jobgpu.model.tallies import ACTIVE_FROM

_CLOCK_SLACK_S = 60


class Doubt(Struct, frozen=True):
    """A reason to leave a job alone, as a word for programs and as a phrase for people."""

    reason: str
    message: str


def evidence_of(run: Run) -> tuple[DeviceEvidence, ...]:
    """Gathers what each of a running job's devices has done lately."""
    return tuple(
        _evidence(record, summary, summary.lately)
        for record in run.records
        for summary in record.summaries
        if summary.lately
    )


def idle_s_of(run: Run) -> float:
    """For how long all its devices have been idle. A suspension looks idle, and does not count."""
    idle_s = min((device.idle_s for device in evidence_of(run)), default=0.0)
    return max(0.0, idle_s - run.suspended_s)


def warn_after_s(run: Run, config: GuardConfig) -> float:
    """How long a run may be idle before a warning, which can depend on whether it has worked."""
    worked = any(device.worked_before for device in evidence_of(run))
    return config.warn_after_work_s if worked and config.warn_after_work_s else config.warn_after_s


def max_age_s(config: Config) -> float:
    """The age beyond which a reading no longer proves that a job is idle."""
    return config.guard.max_reading_age_s or 2 * config.agent.snapshot_interval_s + 60


def doubt_about(run: Run, config: Config, now: float) -> Doubt | None:
    """The first reason to leave a run alone, or None if it is idle beyond doubt."""
    return next(_doubts(run, config, now), None)


def _evidence(record: Record, summary: Summary, lately: Lately) -> DeviceEvidence:
    powers = [w for w in (lately.idle_power_w, lately.values.get("power_w")) if w is not None]
    return DeviceEvidence(
        node=record.node,
        uuid=summary.device.uuid,
        index=summary.device.minor if summary.device.index is None else summary.device.index,
        model=summary.device.model,
        read_at=record.end - lately.reading_age_s,
        idle_since=record.start + (summary.last_active_s or 0.0),
        idle_s=lately.idle_s,
        coverage=min(1.0, lately.idle_measured_s / lately.idle_s) if lately.idle_s else 1.0,
        worked_before=summary.last_active_s is not None,
        gpu_util=lately.values.get("gpu_util"),
        sm_active=lately.values.get("sm_active"),
        power_w=max(powers) if "power_w" in lately.values else None,
        power_limit_w=summary.device.power_limit_w,
        memory_used_bytes=lately.values.get("memory_used_bytes"),
        processes=lately.processes,
    )


def _doubts(run: Run, config: Config, now: float) -> Iterator[Doubt]:
    yield from _exemptions(run, config.guard)
    yield from _unfit_figures(run)
    devices = evidence_of(run)
    for device in devices:
        age_s = now - device.read_at
        if age_s > max_age_s(config):
            yield Doubt(
                "stale", f"the last reading on {device.node} is {units.duration(age_s)} old"
            )
        if age_s < -_CLOCK_SLACK_S:
            yield Doubt("stale", f"the clock on {device.node} is ahead of this machine's")
    if idle_s_of(run) < warn_after_s(run, config.guard):
        limit = units.duration(warn_after_s(run, config.guard))
        yield Doubt("not_idle", f"its GPUs have not all been idle for {limit}")
    for device in devices:
        yield from _disagreements(device, config.guard)


def _exemptions(run: Run, config: GuardConfig) -> Iterator[Doubt]:
    for what, name, patterns in (
        ("user", run.user, config.exempt_users),
        ("account", run.account, config.exempt_accounts),
        ("partition", run.partition, config.exempt_partitions),
        ("QOS", run.qos, config.exempt_qos),
        ("reservation", run.reservation, config.exempt_reservations),
    ):
        if name and any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns):
            yield Doubt("exempt", f"the {what} {name} is exempt")
    if run.het_job_id is not None:
        yield Doubt("exempt", "it is a part of a heterogeneous job, whose other parts may need it")


def _unfit_figures(run: Run) -> Iterator[Doubt]:
    figures = figures_of(run)
    summaries = [device.summary for device in figures.devices]
    if figures.suspect:
        suspicions = sorted({word for summary in summaries for word in summary.suspect})
        yield Doubt("suspect", f"its readings are suspect: {', '.join(suspicions)}")
    if figures.estimated:
        yield Doubt("estimated", "it shares a card, so its figures are estimates")
    if any(summary.card_failed for summary in summaries):
        yield Doubt("hardware_fault", "one of its cards has reported a fault")
    uncertain = any(record.devices_uncertain for record in run.records)
    if not summaries or uncertain or not all(summary.lately for summary in summaries):
        yield Doubt("missing", "not all of its GPUs have readings")
    if not all_nodes_reported(run, running=True):
        yield Doubt("missing", "not all of its nodes have sent readings")


def _disagreements(device: DeviceEvidence, config: GuardConfig) -> Iterator[Doubt]:
    where = f"a GPU on {device.node}"
    if device.coverage < config.min_coverage:
        covered = units.percent(device.coverage)
        yield Doubt("missing", f"{where} has readings for only {covered} of the idle time")
    if device.gpu_util is None:
        yield Doubt("missing", f"{where} gives no utilisation")
    elif max(device.gpu_util, device.sm_active or 0.0) >= ACTIVE_FROM:
        yield Doubt("not_idle", f"{where} was active lately")
    if device.power_w is None or not device.power_limit_w:
        yield Doubt("missing", f"{where} gives no power or power limit to confirm that it is idle")
    elif device.power_w > config.max_idle_power * device.power_limit_w:
        yield Doubt("power", f"{where} reads idle but has drawn {device.power_w:.0f} W")
