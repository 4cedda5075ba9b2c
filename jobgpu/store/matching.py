"""Which run a record belongs to.

From Slurm 23.02 a record carries its run's start. Before that it has only the node's own times,
the user and the restart count to go by.
"""

from collections.abc import Mapping
from math import inf

from jobgpu.model.record import Record
from jobgpu.model.run import Run
from jobgpu.scheduler.rows import MAY_RUN_AGAIN
from jobgpu.store.database import Database
from jobgpu.store.runs import load_run

_SLACK_S = 120.0
"""For slow prologs, and clocks that disagree."""
_TRUNCATION_S = 2.0
"""An overlap this short may come from Slurm's whole seconds alone."""

Fit = tuple[float, bool, float]


def runs_of_job(db: Database, cluster: str, job_id: int) -> dict[int, Run]:
    """By key, without their records."""
    rows = db.execute("SELECT id FROM runs WHERE job_id = ? AND cluster = ?", [job_id, cluster])
    return {key: load_run(db, key, records=False) for (key,) in rows.fetchall()}


def is_from_slurm(run: Run) -> bool:
    """Slurm has described the run, so its start is exact. Records tell of no nodes or GPUs."""
    return bool(run.reconciled or run.nodes or run.gpus)


def best_run(record: Record, runs: Mapping[int, Run]) -> int | None:
    fits = {key: found for key, run in runs.items() if (found := fit(record, run)) is not None}
    return max(fits, key=fits.__getitem__, default=None)


def fit(record: Record, run: Run) -> Fit | None:
    """How well the record fits the run, greater being better. None if it cannot be the run's."""
    if differ(run.user, record.user):
        return None
    if record.slurm_start == run.start:
        return inf, True, 0.0
    if differ(run.restart_count, record.restart_count):
        return None
    end = inf if run.end is None else run.end + 1
    overlap_s = min(end, record.end) - max(run.start, record.start)
    if record.slurm_start is not None:
        # Slurm moves a job's start when its nodes have booted, or when it is resized.
        if not is_from_slurm(run) or run.end is None or overlap_s <= _TRUNCATION_S:
            return None
    elif overlap_s < -_SLACK_S or (record.start >= end and _is_followed(run, record)):
        return None
    lasting_s = overlap_s if overlap_s > _TRUNCATION_S else 0.0
    return lasting_s, run.start <= record.start, -abs(run.start - record.start)


def differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _is_followed(run: Run, record: Record) -> bool:
    """A prolog after the end of such a run is more likely the next run's than a late one."""
    same_restart = record.restart_count is not None and record.restart_count == run.restart_count
    return run.state in MAY_RUN_AGAIN and record.ending != "no_prolog" and not same_restart
