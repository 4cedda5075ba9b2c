CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    job_id INTEGER NOT NULL,  -- Slurm's raw id
    start REAL NOT NULL,  -- seconds since 1970
    end REAL,  -- NULL while it runs
    user TEXT,
    account TEXT,
    partition TEXT,
    qos TEXT,
    reservation TEXT,
    name TEXT,
    state TEXT,
    exit_code TEXT,
    array_job_id INTEGER,
    array_task_id INTEGER,
    het_job_id INTEGER,
    het_offset INTEGER,
    restart_count INTEGER,
    interactive INTEGER,
    suspended_s REAL NOT NULL,
    time_limit_s REAL,
    node_count INTEGER,
    nodes TEXT NOT NULL,  -- JSON list
    gpus TEXT NOT NULL,  -- JSON: devices by GRES type, as Slurm counts them
    shared_gpus REAL,
    cpus INTEGER,
    cpu_time_s REAL,
    host_memory_bytes INTEGER,
    host_memory_peak_bytes INTEGER,
    reconciled INTEGER NOT NULL
);
CREATE INDEX runs_by_job ON runs (job_id);
CREATE INDEX runs_by_array ON runs (array_job_id) WHERE array_job_id IS NOT NULL;
CREATE INDEX runs_by_het_job ON runs (het_job_id) WHERE het_job_id IS NOT NULL;
CREATE INDEX runs_by_end ON runs (end);
CREATE INDEX runs_by_user ON runs (user, end);
CREATE INDEX runs_unreconciled ON runs (end) WHERE NOT reconciled;

CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    record_id TEXT NOT NULL UNIQUE,
    run INTEGER NOT NULL REFERENCES runs,
    node TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    ending TEXT NOT NULL,
    body BLOB NOT NULL  -- the record's JSON, compressed with zlib
);
CREATE INDEX records_by_run ON records (run);
CREATE INDEX records_running ON records (node) WHERE ending = 'running';

-- Small facts that outlive a pass of the collector, such as how far reconciliation has come.
CREATE TABLE marks (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The kinds of device that jobs here have been given, for advice on a smaller one.
CREATE TABLE offers (
    cluster TEXT NOT NULL,
    gres_type TEXT NOT NULL,
    partition TEXT NOT NULL,
    model TEXT,
    mig_profile TEXT,
    memory_total_bytes INTEGER NOT NULL,
    share REAL NOT NULL,
    last_seen REAL NOT NULL,
    PRIMARY KEY (cluster, gres_type, partition)
) WITHOUT ROWID;

-- Recent runs whose JS1 comment is written, or was not ours to write.
CREATE TABLE commented_runs (
    start REAL NOT NULL,
    job_id INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (start, job_id, cluster)
) WITHOUT ROWID;
