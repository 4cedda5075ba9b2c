-- The queue, and afterwards the note of what each person was told.
CREATE TABLE mail (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- people quote it, so it is never used again
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    recipient TEXT NOT NULL,
    user TEXT,
    account TEXT,
    message_id TEXT NOT NULL,
    queued_at REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',  -- then 'sent' or 'set_aside'
    test_recipient TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    failing_since REAL,
    due_at REAL NOT NULL DEFAULT 0,
    error TEXT,
    address TEXT,
    sent_at REAL,
    subject TEXT NOT NULL,
    figures TEXT NOT NULL,  -- JSON
    text TEXT NOT NULL,
    html TEXT NOT NULL
);
CREATE INDEX mail_by_key ON mail (key, recipient);
CREATE INDEX mail_by_user ON mail (user);
CREATE INDEX mail_by_kind ON mail (kind, queued_at);
CREATE INDEX mail_unsent ON mail (state, due_at) WHERE state != 'sent';

CREATE TABLE mail_opt_outs (user TEXT PRIMARY KEY, at REAL NOT NULL, by_user TEXT) WITHOUT ROWID;

CREATE TABLE guard_decisions (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    cluster TEXT NOT NULL,
    job_id INTEGER NOT NULL,
    label TEXT NOT NULL,
    start REAL NOT NULL,
    user TEXT,
    account TEXT,
    action TEXT NOT NULL,
    reason TEXT NOT NULL,
    message TEXT NOT NULL,
    dry_run INTEGER NOT NULL,
    simulated INTEGER NOT NULL,
    evidence TEXT NOT NULL  -- JSON: one object for each device
);
CREATE INDEX guard_decisions_by_job ON guard_decisions (job_id);
CREATE INDEX guard_decisions_by_time ON guard_decisions (at);
