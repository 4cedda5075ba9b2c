"""Runs a page at a time, in an order that new and changed runs do not disturb."""

from jobgpu.model.selection import JobRef, Selection, Viewer
from jobgpu.store.database import Database
from jobgpu.store.select import keys_of_job, visible_runs


def keys_below(
    db: Database, viewer: Viewer, job: JobRef | None, selection: Selection, below: int, limit: int
) -> list[int]:
    """The last to be stored comes first."""
    if job is not None:
        keys = (key for key in keys_of_job(db, viewer, job, selection) if key < below)
        return sorted(keys, reverse=True)[:limit]
    where, values = visible_runs(viewer, selection)
    rows = db.execute(
        f"SELECT id FROM runs WHERE id < ? AND {where} ORDER BY id DESC LIMIT ?",
        [below, *values, limit],
    )
    return [key for (key,) in rows]


def count_runs(db: Database) -> int:
    return int(db.execute("SELECT count(*) FROM runs").fetchone()[0])
