"""Making room, while the accounting totals stay as they are."""

from jobgpu.model.run import Run
from jobgpu.store.database import Database


def was_pruned(db: Database, run: Run) -> bool:
    """By overlap, because a record from Slurm 22.05 starts a moment after its run."""
    found = db.execute(
        """SELECT 1 FROM pruned_runs WHERE job_id = ? AND cluster = ?
           AND (start = ? OR (start < ? AND end > ?))""",
        [run.job_id, run.cluster, run.start, run.until, run.start],
    )
    return found.fetchone() is not None
