"""Which stored run a record belongs to."""

from jobgpu.model.record import Record
from jobgpu.store.database import Database

_SLACK_S = 120.0


def run_of_record(db: Database, record: Record) -> int | None:
    """By Slurm's start time, which 22.05 does not give: there by user, restart and overlap."""
    rows = db.execute(
        """SELECT id, start, coalesce(end, 1e10), user, restart_count FROM runs
           WHERE job_id = ? AND cluster = ?""",
        [record.job_id, record.cluster],
    )
    overlaps = {}
    for key, start, end, user, restart_count in rows:
        if _differ(user, record.user) or _differ(restart_count, record.restart_count):
            continue
        if record.slurm_start is not None and start != record.slurm_start:
            continue
        overlap_s = min(end, record.end) - max(start, record.start)
        if record.slurm_start is not None or overlap_s > -_SLACK_S:
            overlaps[key] = overlap_s
    return max(overlaps, key=overlaps.__getitem__, default=None)


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
