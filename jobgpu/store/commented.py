"""Which runs are still to get a JS1 comment."""

from jobgpu.model.run import Run
from jobgpu.store.database import Database, transaction


def uncommented_keys(db: Database, since: float) -> list[int]:
    """Of the runs that ended after `since` and that a node reported, oldest first."""
    rows = db.execute(
        """SELECT id FROM runs WHERE end >= ? AND +reconciled
           AND EXISTS (SELECT 1 FROM records WHERE run = runs.id AND ending != 'imported')
           AND NOT EXISTS (SELECT 1 FROM commented_runs AS done
                           WHERE (done.start, done.job_id, done.cluster)
                               = (runs.start, runs.job_id, runs.cluster))
           ORDER BY end""",
        [since],
    )
    return [key for (key,) in rows]


def note_commented(db: Database, runs: list[Run], forget_before: float) -> None:
    with transaction(db):
        db.execute("DELETE FROM commented_runs WHERE end < ?", [forget_before])
        for run in runs:
            row = [run.start, run.job_id, run.cluster, run.end]
            db.execute("INSERT OR IGNORE INTO commented_runs VALUES (?, ?, ?, ?)", row)
