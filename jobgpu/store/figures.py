"""Each run's figures and findings as rows, for queries over many runs and for plain SQL."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import astuple

from jobgpu.analysis.figures import HOUR_S
from jobgpu.analysis.findings.faults import is_fault
from jobgpu.model.assessment import Assessment, DeviceFigures, Finding
from jobgpu.model.units import KWH_J
from jobgpu.store.database import Database
from jobgpu.store.measures import KIND_BITS, MEASURES, first_of
from jobgpu.store.select import Condition

Row = tuple[Any, ...]
TABLES = ("run_figures", "run_findings", "device_figures", "kind_figures")
_THROTTLE_COUNTERS = ("throttled_power_s", "throttled_thermal_s", "throttled_hardware_s")


def insert_figures(db: Database, assessed: Iterable[tuple[int, Assessment]]) -> None:
    """All but `kind_figures`, which `add_up_kinds` makes."""
    runs, findings, devices = list[Row](), list[Row](), list[Row]()
    for key, assessment in assessed:
        runs.append(_run_row(key, assessment))
        findings += _finding_rows(key, assessment)
        devices += _device_rows(key, assessment)
    for table, rows in zip(TABLES, (runs, findings, devices), strict=False):
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            db.conn.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)


def add_up_kinds(db: Database, runs: Condition) -> None:
    db.execute(
        f"""INSERT INTO kind_figures
            SELECT run, coalesce(model, ''), coalesce(mig_profile, ''), max(first_of & {KIND_BITS}),
                   {", ".join(f"total({name})" for name in MEASURES)}
            FROM device_figures WHERE {runs[0]} GROUP BY 1, 2, 3""",
        runs[1],
    )


def delete_figures(db: Database, runs: Condition) -> None:
    for table in TABLES:
        db.execute(f"DELETE FROM {table} WHERE {runs[0]}", runs[1])


def _run_row(key: int, assessment: Assessment) -> Row:
    run, figures = assessment.run, assessment.figures
    peaks = [device.summary.peak("memory_used_bytes") for device in figures.devices]
    return (
        key,
        run.start,
        max(run.start, run.until),
        run.cluster,
        run.user,
        run.account,
        run.partition,
        run.qos,
        run.state,
        len(figures.devices),
        figures.gpu_hours,
        figures.idle_gpu_hours,
        figures.wasted_gpu_hours,
        figures.breakdown.unmeasured,
        figures.gpu_util,
        figures.sm_active,
        figures.efficiency,
        figures.efficiency_basis,
        None if figures.energy_j is None else figures.energy_j / KWH_J,
        max((peak for peak in peaks if peak is not None), default=None),
        assessment.excused_fraction,
        figures.estimated,
        figures.suspect,
        run.simulated,
    )


def _finding_rows(key: int, assessment: Assessment) -> Iterator[Row]:
    by_id: dict[str, list[Finding]] = {}
    for finding in assessment.findings:
        by_id.setdefault(finding.id, []).append(finding)
    for name, found in by_id.items():
        hours = sum(finding.gpu_hours_at_stake for finding in found)
        yield key, name, found[0].severity, hours, found[0].users_fault


def _device_rows(key: int, assessment: Assessment) -> Iterator[Row]:
    devices, simulated = assessment.figures.devices, assessment.run.simulated
    names = tuple(map(_device_keys, devices))
    for position, (device, bits) in enumerate(zip(devices, first_of(names), strict=True)):
        summary = device.summary
        yield (
            key,
            position,
            *names[position],
            summary.device.mig.parent_uuid if summary.device.mig else None,
            summary.share,
            summary.source,
            summary.peak("memory_used_bytes"),
            summary.device.memory_total_bytes,
            summary.mean("tensor_active"),
            summary.mean("power_w"),
            summary.peak("temperature_c"),
            int(bool(summary.suspect)),
            bits,
            *_measures(device, simulated),
            *_health(device),
        )


def _device_keys(figures: DeviceFigures) -> Row:
    device = figures.summary.device
    model = device.model or figures.summary.gres_type or None
    return figures.node, device.uuid, device.minor, model, device.mig and device.mig.profile


def _measures(device: DeviceFigures, simulated: bool) -> Row:
    """In the order of `MEASURES`."""
    energy_kwh = (device.energy_j or 0.0) / KWH_J
    return (
        device.device_hours,
        *astuple(device.breakdown),
        device.wasted_gpu_hours,
        device.excused_gpu_hours,
        device.gpu_util_hours,
        device.gpu_util_hours * (device.gpu_util or 0.0),
        device.sm_active_hours,
        device.sm_active_hours * (device.sm_active or 0.0),
        energy_kwh,
        device.energy_gpu_hours,
        energy_kwh * device.energy_estimated,
        device.gpu_hours * simulated,
    )


def _health(device: DeviceFigures) -> Row:
    """In the order of `THROTTLING`, `KNOWN` and `EVENTS`."""
    counters, incidents = device.summary.counters, device.summary.incidents
    return (
        *[counters.get(name, 0) / HOUR_S for name in _THROTTLE_COUNTERS],
        0.0 if counters.keys().isdisjoint(_THROTTLE_COUNTERS) else device.device_hours,
        device.device_hours * ("ecc_uncorrected" in counters),
        counters.get("ecc_uncorrected", 0),
        sum(incident.kind == "xid" and is_fault(incident) for incident in incidents),
    )
