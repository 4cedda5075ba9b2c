"""Opening the database, and keeping its schema current."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from jobgpu.errors import JobgpuError

if TYPE_CHECKING:
    import sqlite_utils

__all__ = ["Database", "StoreError", "back_up", "open_database", "transaction"]

MIGRATIONS_DIR = Path(__file__).with_name("migrations")
"""Folder N holds the scripts that lead from version N - 1 to N."""
_BUSY_TIMEOUT_S = 60
_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "afs"}
    | {"fuse.glusterfs", "fuse.sshfs", "fuse.ceph-fuse"}
)


class StoreError(JobgpuError):
    pass


class Database(Protocol):
    """What the store uses of sqlite-utils' class of that name."""

    conn: sqlite3.Connection

    def execute(self, sql: str, parameters: Any = None) -> sqlite3.Cursor: ...

    def query(self, sql: str, params: Any = None) -> Iterator[dict[str, Any]]: ...


class _Reading:
    """Importing sqlite-utils would be a quarter of `show`'s time, so only writers do."""

    def __init__(self, conn: sqlite3.Connection) -> None:
        self.conn = conn

    def execute(self, sql: str, parameters: Any = None) -> sqlite3.Cursor:
        return self.conn.execute(sql, parameters or ())

    def query(self, sql: str, params: Any = None) -> Iterator[dict[str, Any]]:
        rows = self.execute(sql, params)
        names = [column[0] for column in rows.description]
        return (dict(zip(names, row, strict=True)) for row in rows)


def _writing(conn: sqlite3.Connection) -> "sqlite_utils.Database":
    import sqlite_utils

    return sqlite_utils.Database(conn, execute_plugins=False)


@contextmanager
def open_database(path: str | Path, *, write: bool = False) -> Iterator[Database]:
    """Only a writer makes the file, which is closed to other users."""
    path = Path(path).absolute()
    try:
        if write:
            refuse_network_file_system(path, Path("/proc/self/mounts").read_text(errors="replace"))
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():  # closing a second descriptor would drop SQLite's locks
                path.touch(0o600)
        elif not path.exists():
            raise StoreError(f"there is no database at {path} yet: no job has been stored there")
    except OSError as error:
        raise StoreError(f"cannot open the database {path}: {error.strerror}") from error
    try:
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        with closing(connection):
            _migrate(connection, path)
            db: Database = _writing(connection) if write else _Reading(connection)
            db.execute("PRAGMA synchronous = FULL" if write else "PRAGMA query_only = ON")
            yield db
    except sqlite3.DatabaseError as error:
        raise StoreError(f"the database {path}: {error}") from error


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    """Takes the write lock at once: one taken after a read fails without waiting."""
    if db.conn.in_transaction:
        with _writing(db.conn).atomic():
            yield
        return
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.conn.commit()
    finally:
        db.conn.rollback()


def back_up(source: Path, target: Path) -> None:
    """A consistent copy, taken while others read and write."""
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        partial.touch(0o600)
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(partial)) as copy:
            live.backup(copy)
        partial.replace(target)
    except (OSError, sqlite3.DatabaseError) as error:
        raise StoreError(f"cannot back up to {target}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def refuse_network_file_system(path: Path, mounts: str) -> None:
    real = path.resolve()
    fields = [line.split() for line in mounts.splitlines()]
    types = {Path(field[1].replace("\\040", " ")): field[2] for field in fields}
    kind = next((types[folder] for folder in real.parents if folder in types), None)
    if kind in _NETWORK_FILE_SYSTEMS:
        raise StoreError(
            f"{path} is on {kind}, where SQLite's locks are not safe: put `database` on a local "
            "disk, and give the shared folder as `deliver_to`"
        )


def _version(conn: sqlite3.Connection) -> int:
    return int(conn.execute("PRAGMA user_version").fetchone()[0])


def _migrate(conn: sqlite3.Connection, path: Path) -> None:
    latest = max(int(folder.name) for folder in MIGRATIONS_DIR.glob("[0-9]*"))
    found = _version(conn)
    if found > latest:
        raise StoreError(f"{path} has version {found}, from a later jobgpu: upgrade this one")
    if found == latest:
        return
    db = _writing(conn)
    if found == 0 and db.table_names() and _version(conn) == 0:
        raise StoreError(f"{path} is another program's database: set `database` to a new file")
    db.enable_wal()
    with transaction(db):
        found = _version(conn)
        if 0 < found < latest:
            back_up(path, path.with_name(f"{path.name}.v{found}.backup"))
        for version in range(found + 1, latest + 1):
            for script in sorted((MIGRATIONS_DIR / str(version)).glob("*.sql")):
                db.executescript(script.read_text())
            db.execute(f"PRAGMA user_version = {version}")
