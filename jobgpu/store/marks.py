from jobgpu.store.database import Database


def read_mark(db: Database, name: str) -> float | None:
    row = db.execute("SELECT value FROM marks WHERE name = ?", [name]).fetchone()
    return None if row is None else float(row[0])


def write_mark(db: Database, name: str, value: float) -> None:
    db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", [name, value])
