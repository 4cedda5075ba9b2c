"""A run's devices and resources, in a few lines however large it is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from msgspec import Struct

from jobgpu.analysis.figures import weighted_mean
from jobgpu.analysis.findings.case import own_memory_bytes
from jobgpu.analysis.history import Points, history, main_metric, of_own_share
from jobgpu.analysis.names import device_name, nodes_of
from jobgpu.model import units
from jobgpu.model.assessment import Assessment, DeviceFigures, RunFigures
from jobgpu.model.breakdown import Breakdown
from jobgpu.model.run import Run
from jobgpu.model.units import listed, watts
from jobgpu.report.notes import energy_part, sources_of

METRIC_NAMES = {"sm_active": "SM activity", "gpu_util": "GPU-Util"}
_OUTLIERS = 4
_OUTLYING = 0.1
_HISTORY_POINTS = 96


class DeviceRow(Struct, frozen=True, kw_only=True):
    name: str
    gpu_util: str
    sm_active: str
    memory: str
    power: str
    breakdown: Breakdown
    history: Points | None


class DeviceTable(Struct, frozen=True, kw_only=True):
    rows: list[DeviceRow]
    metric: str
    """What the rows' histories show."""
    spread: str | None
    """For a job with more devices than rows."""


def marked(ratio: float | None, *, estimated: bool, suspect: bool) -> str:
    known = ratio is not None
    return "~" * (known and estimated) + units.percent(ratio) + "?" * (known and suspect)


def memory_of(used_bytes: float | None, total_bytes: float | None) -> str:
    """Such as `7.7/80 GiB`."""
    if used_bytes is None or not total_bytes:
        return units.size(used_bytes)
    used = used_bytes / units.GIB
    return f"{used:.{1 if 0 < used < 9.95 else 0}f}/{total_bytes / units.GIB:.0f} GiB"


def device_table(assessment: Assessment, most: int) -> DeviceTable:
    figures = assessment.figures
    metric = main_metric(figures)
    missing = set(figures.missing_nodes)  # the notes name these
    devices, spread = [device for device in figures.devices if device.node not in missing], None
    if len(devices) > most:
        devices, spread = _outliers(devices, metric)
    rows = [_row(device, assessment, metric) for device in devices]
    return DeviceTable(rows=rows, metric=METRIC_NAMES[metric], spread=spread)


def _outliers(devices: list[DeviceFigures], metric: str) -> tuple[list[DeviceFigures], str]:
    def level(device: DeviceFigures) -> float:
        return float(getattr(device, metric))

    known = sorted((d for d in devices if getattr(d, metric) is not None), key=level)
    if not known:
        return [], f"None of the {len(devices):,} GPUs has readings."
    middle = median(map(level, known))
    low = sum(level(device) < middle - _OUTLYING for device in known)
    places = {*range(max(1, min(low, _OUTLIERS))), len(known) // 2, len(known) - 1}
    least, most = units.percent(level(known[0])), units.percent(level(known[-1]))
    spread = (
        f"{METRIC_NAMES[metric]} on {units.plural(len(known), 'GPU')} ran from {least} to {most}, "
        f"with a median of {units.percent(middle)}"
        + (f", and was well below that on {low:,}" if low else "")
        + ". These are the least busy, a typical one and the busiest."
    )
    return [known[place] for place in sorted(places)], spread


def _row(device: DeviceFigures, assessment: Assessment, metric: str) -> DeviceRow:
    summary, run = device.summary, assessment.run
    doubts = {"estimated": device.estimated, "suspect": bool(summary.suspect)}
    power_w = summary.mean("power_w")
    return DeviceRow(
        name=device_name(device, assessment.figures),
        gpu_util=marked(device.gpu_util, **doubts),
        sm_active=marked(device.sm_active, **doubts),
        memory=memory_of(own_memory_bytes(summary), summary.device.memory_total_bytes),
        power=watts(power_w)
        if power_w is None or summary.share == 1
        else f"~{watts(power_w * summary.share)}",
        breakdown=device.breakdown,
        history=history(device, metric, run, _HISTORY_POINTS) if summary.timeline else None,
    )


def allocation(run: Run, devices: Sequence[DeviceFigures]) -> str:
    """Such as `8 x H100 80GB HBM3 on n1 and n2`."""
    kinds = Counter(map(_kind, devices))
    what = listed([f"{count:,} x {kind}" for kind, count in kinds.most_common()]) or "No known GPU"
    nodes = nodes_of(run)
    where = listed(nodes) if len(nodes) <= 3 else units.plural(len(nodes), "node")
    return f"{what} on {where}" if nodes else what


def _kind(device: DeviceFigures) -> str:
    summary = device.summary
    model = (summary.device.model or summary.gres_type or "unknown GPU").removeprefix("NVIDIA ")
    mig = summary.device.mig
    if mig and mig.profile not in model:
        model += f" MIG {mig.profile}"
    return f"{units.percent(summary.share)} of {model}" if summary.sharing else model


def facts_of(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    run, figures = assessment.run, assessment.figures
    if run.end is None and (now := _now(figures)):
        yield "Lately", now
    if figures.energy_j is not None:
        yield "Energy", _energy(figures)
    host = []
    if run.cpu_time_s and run.cpus and run.elapsed_s:
        host.append(f"{run.cpu_time_s / run.elapsed_s:.1f} of {units.plural(run.cpus, 'CPU core')}")
    if run.host_memory_peak_bytes and run.host_memory_bytes:
        peak, total = units.size(run.host_memory_peak_bytes), units.size(run.host_memory_bytes)
        host.append(f"at most {peak} of {total} of memory")
    if host:
        yield "Host", ", ".join(host)
    if sources := sources_of(figures):
        yield "Source", sources


def _energy(figures: RunFigures) -> str:
    text = units.energy(figures.energy_j) + energy_part(figures)
    if figures.energy_estimated:
        text = f"~{text}, an estimate: the card's energy times the job's share of it"
    return text


def _now(figures: RunFigures) -> str | None:
    states = [(d.summary, d.summary.lately) for d in figures.devices if d.summary.lately]
    if not states:
        return None
    quiet_s = min(0.0 if summary.suspect else state.idle_measured_s for summary, state in states)
    if quiet_s >= 60:
        return f"idle for {units.duration(quiet_s)}"
    means = {
        label: weighted_mean(
            (of_own_share(summary, state.values[name]), summary.share)
            for summary, state in states
            if name in state.values and summary.share
        )
        for name, label in METRIC_NAMES.items()
    }
    known = [f"{label} {units.percent(mean)}" for label, mean in means.items() if mean is not None]
    return ", ".join(reversed(known))
