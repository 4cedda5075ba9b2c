-- What admins have decided. None of it is derived.

CREATE TABLE excuses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    body TEXT NOT NULL  -- JSON
);

CREATE TABLE closed_months (
    month TEXT PRIMARY KEY,
    closed_at REAL NOT NULL,
    closed_by TEXT,
    currency TEXT NOT NULL,
    rates TEXT NOT NULL  -- JSON
) WITHOUT ROWID;

-- A line whose month is not the one that it was invoiced in is an adjustment.
CREATE TABLE invoice_lines (
    month TEXT NOT NULL,
    invoiced_in TEXT NOT NULL REFERENCES closed_months,
    cluster TEXT,
    account TEXT,
    user TEXT,
    gpu_hours REAL NOT NULL,
    cost REAL
);
CREATE INDEX invoice_lines_by_month ON invoice_lines (month);
CREATE INDEX invoice_lines_by_invoice ON invoice_lines (invoiced_in);
