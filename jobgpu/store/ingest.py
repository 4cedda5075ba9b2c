"""Taking in records."""

from collections.abc import Iterable

from msgspec.structs import replace

from jobgpu.config import Config
from jobgpu.model.record import Record
from jobgpu.model.run import Run, run_of
from jobgpu.store.change import Change, changing
from jobgpu.store.database import Database
from jobgpu.store.matching import run_of_record
from jobgpu.store.offers import note_offers
from jobgpu.store.runs import insert_run, load_run, save_record, update_run

_FINALITY = {"running": 0, "no_epilog": 1}


def store_records(db: Database, config: Config, records: Iterable[Record]) -> int:
    """In one transaction. Returns how many were news."""
    with changing(db, config) as change:
        return sum(store_record(change, record) for record in records)


def store_record(change: Change, record: Record) -> bool:
    db = change.db
    known = db.execute(
        "SELECT run, ending, end FROM records WHERE record_id = ?", [record.id]
    ).fetchone()
    if known and not _supersedes(record, known[1], known[2]):
        return False
    key = known[0] if known else run_of_record(db, record)
    if key is None:
        key = insert_run(db, run_of(record))
        change.touch(key)
        save_record(db, key, record)
    else:
        change.touch(key)
        save_record(db, key, record)
        update_run(db, key, _widened(db, key, load_run(db, key, records=False), run_of(record)))
    note_offers(db, record)
    return True


def _supersedes(record: Record, ending: str, end: float) -> bool:
    old, new = _FINALITY.get(ending, 2), _FINALITY.get(record.ending, 2)
    return old < 2 and (new, record.end) > (old, end)


def _widened(db: Database, key: int, run: Run, told: Run) -> Run:
    """Until Slurm has spoken, a run spans its records, and runs while any of them does."""
    if run.reconciled:
        return run
    running, last_end = db.execute(
        """SELECT max(ending = 'running'), max(end) FROM records WHERE run = ?""", [key]
    ).fetchone()
    slurm_end = told.records[0].slurm_end
    end = slurm_end or (None if running else last_end)
    state = None if end is not None and run.state == "RUNNING" else run.state
    return replace(run, start=min(run.start, told.start), end=end, state=state)
