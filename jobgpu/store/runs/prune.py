"""Making room, while the accounting totals stay as they are."""

from msgspec.structs import replace

from jobgpu.config import Config
from jobgpu.model.run import Run
from jobgpu.store.change import changing
from jobgpu.store.database import Database, transaction
from jobgpu.store.runs.rows import load_records, save_record

_BATCH = 500
_WEEK_S = 7 * 86400


def was_pruned(db: Database, run: Run) -> bool:
    """Whether the run was pruned, and so must not be stored and counted again.

    It goes by overlap, because a record from Slurm 22.05 starts a moment after its run.
    """
    found = db.execute(
        """SELECT 1 FROM pruned_runs WHERE job_id = ? AND cluster = ?
           AND (start = ? OR (start < ? AND end > ?))""",
        [run.job_id, run.cluster, run.start, run.until, run.start],
    )
    return found.fetchone() is not None


def runs_to_prune(db: Database, before: float, now: float) -> list[int]:
    """Lists the keys of the runs that ended before a time and may be pruned.

    A run on which Slurm has yet to speak gets a week for that, since its hours may change.
    """
    rows = db.execute(
        "SELECT id FROM runs WHERE end < ? AND (reconciled OR end < ?) ORDER BY id",
        [before, now - _WEEK_S],
    )
    return [key for (key,) in rows]


def prune_runs(db: Database, config: Config, keys: list[int]) -> None:
    """Deletes runs and their records, and keeps their hours in the totals.

    It works in batches, so that records can be stored in between.
    """
    for start in range(0, len(keys), _BATCH):
        batch = keys[start : start + _BATCH]
        listed = f"IN ({', '.join('?' * len(batch))})"
        with changing(db, config) as change:
            change.retire(batch)
            db.execute(
                f"""INSERT OR REPLACE INTO pruned_runs (job_id, cluster, start, end)
                    SELECT job_id, cluster, start, end FROM runs WHERE id {listed}""",
                batch,
            )
            db.execute(f"DELETE FROM records WHERE run {listed}", batch)
            db.execute(f"DELETE FROM runs WHERE id {listed}", batch)


def prune_timelines(db: Database, before: float, *, dry_run: bool = False) -> int:
    """Drops the timelines of the runs that ended before a time, and returns how many had any."""
    keys = [key for (key,) in db.execute("SELECT id FROM runs WHERE end < ?", [before])]
    count = 0
    for start in range(0, len(keys), _BATCH):
        with transaction(db):
            count += sum(_strip(db, key, dry_run) for key in keys[start : start + _BATCH])
    return count


def compact(db: Database) -> None:
    """Gives free pages back to the file system."""
    db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _strip(db: Database, key: int, dry_run: bool) -> bool:
    drawn = [r for r in load_records(db, key) if any(s.timeline for s in r.summaries)]
    for record in () if dry_run else drawn:
        summaries = tuple(replace(summary, timeline=None) for summary in record.summaries)
        save_record(db, key, replace(record, summaries=summaries))
    return bool(drawn)
