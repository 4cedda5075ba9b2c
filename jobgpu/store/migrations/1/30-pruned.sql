-- Runs that `db prune` removed. The totals still count them, so they must never be stored again.
CREATE TABLE pruned_runs (
    job_id INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (job_id, cluster, start)
) WITHOUT ROWID;
