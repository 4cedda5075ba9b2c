"""What importing a log needs to know of the runs that are there."""

from jobgpu.store.database import Database

IMPORTED_CLUSTER = "imported"
"""Where logs go, so that none is taken for a job of a real cluster that has the same id."""
_RESERVED_IDS = 10_000_000


def clusters_with_job(db: Database, job_id: int) -> set[str]:
    return {name for (name,) in db.execute("SELECT cluster FROM runs WHERE job_id = ?", [job_id])}


def keys_with_record_prefix(db: Database, prefix: str) -> list[int]:
    rows = db.execute(
        "SELECT run FROM records WHERE record_id >= ? AND record_id < ? ORDER BY run",
        [prefix, f"{prefix}g"],
    )
    return [key for (key,) in rows]


def free_job_id(db: Database, first: int) -> int:
    (last,) = db.execute(
        "SELECT max(job_id) FROM runs WHERE job_id BETWEEN ? AND ?", [first, first + _RESERVED_IDS]
    ).fetchone()
    return first if last is None else int(last) + 1


def drop_records(db: Database, key: int) -> None:
    db.execute("DELETE FROM records WHERE run = ?", [key])
