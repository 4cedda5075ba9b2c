"""Taking in records.

Assessing a run costs as much as all its nodes together, so doing that for each node's record would
cost their square. A large run is assessed once it has had as many new records as it has old ones.
`show`, `top`, the guard and mail work from the records, and never lag.
"""

import time
from collections.abc import Iterable
from typing import get_args

from msgspec.structs import replace

from jobgpu.config import Config
from jobgpu.fleet.agents import note_agents
from jobgpu.model.matching import best_run, is_from_slurm
from jobgpu.model.record import Ending, Record
from jobgpu.model.run import Run, run_of
from jobgpu.model.times import check_run_times
from jobgpu.store.database import Database
from jobgpu.store.hardware import note_devices
from jobgpu.store.runs.bodies import body_of
from jobgpu.store.runs.rows import (
    insert_run,
    load_records,
    load_run,
    runs_of_job,
    save_record,
    update_run,
    was_pruned,
)
from jobgpu.updates.change import Update, assess_again, changing

_UNFINISHED = ("running", "no_epilog")
_REVIVED_AFTER_S = 300.0
_GONE_NOTE = "The node did not report this run's end, so its last snapshot is shown."
_LARGE_NODES = 4
_OF_ITS_AGE = 0.001
"""A run's days are all added up anew, so an old one may lag by this share of its age."""
_CAUGHT_UP_AFTER_S = 300.0


def store_records(db: Database, config: Config, records: Iterable[Record]) -> int:
    """Stores records and their agents' word in one transaction. Returns how many were news."""
    records = list(records)
    with changing(db, config) as change:
        kept = [_as_kept(change, record) for record in records]
        # Packing and SQLite push each other out of the CPU's caches, so all are packed first.
        bodies = [body_of(record) for record in kept]
        news = sum(_file(change, *each) for each in zip(kept, bodies, strict=True))
        note_agents(db, records, time.time())
        return news


def store_record(change: Update, record: Record) -> bool:
    """Files a record under its run, which is made if there is none.

    Returns False if it is no news: the same or a later one is stored, or its run was pruned.
    Raises ValueError if it would give its run impossible times.
    """
    record = _as_kept(change, record)
    return _file(change, record, body_of(record))


def _as_kept(change: Update, record: Record) -> Record:
    return change.erasures.from_record(replace(record, agent=None))


def _file(change: Update, record: Record, body: bytes) -> bool:
    db = change.db
    known = db.execute(
        "SELECT run, ending, end FROM records WHERE record_id = ?", [record.id]
    ).fetchone()
    if known and not _supersedes(record, known[1], known[2]):
        return False
    key = known[0] if known else best_run(record, runs_of_job(db, record.cluster, record.job_id))
    run = replace(run_of(record), reconciled=record.ending == "imported")
    # A node's wrong clock cannot change the times that Slurm has settled.
    if key is None or not db.value("SELECT reconciled FROM runs WHERE id = ?", [key]):
        check_run_times(run.start, run.until, time.time())
    if key is None:
        if was_pruned(db, run):
            return False
        key = insert_run(db, run)
        change.touch(key, run)
        save_record(db, key, record, body)
    else:
        save_record(db, key, record, body)
        _note_record(change, key, record)
        if record.ending == "no_prolog":  # the node has forgotten any snapshots that it sent
            _close_snapshots(db, key, record.node)
        # One more snapshot from a node changes nothing of the run itself.
        if not (known and known[1] == record.ending == "running"):
            update_run(db, key, _widened(db, key, run))
    if note_devices(db, record):
        change.doubt_unreported(record.cluster)
    return True


def close_run(change: Update, key: int) -> None:
    """Ends a run whose nodes have fallen silent, with what they last sent."""
    change.touch(key)
    _close_snapshots(change.db, key, None)
    run = load_run(change.db, key, records=False)
    update_run(change.db, key, _widened(change.db, key, run))


def _supersedes(record: Record, ending: str, end: float) -> bool:
    if ending not in _UNFINISHED:
        return False
    if record.ending not in _UNFINISHED:
        return True
    if record.ending == ending:
        return record.end > end
    # A much later snapshot shows that a run which was given up for lost is alive.
    return record.ending == "no_epilog" or record.end > end + _REVIVED_AFTER_S


def _close_snapshots(db: Database, key: int, node: str | None) -> None:
    for record in load_records(db, key):
        if record.ending == "running" and node in (None, record.node):
            summaries = tuple(replace(summary, lately=None) for summary in record.summaries)
            notes = (*record.notes, _GONE_NOTE)
            save_record(
                db, key, replace(record, ending="no_epilog", summaries=summaries, notes=notes)
            )


def _widened(db: Database, key: int, news: Run) -> Run:
    """The stored run, brought up to date with what a new record tells of it.

    Until Slurm has spoken, a run spans its records, and runs while any of them does.
    """
    run = load_run(db, key, records=False)
    run = replace(
        run,
        **{
            name: getattr(news, name)
            for name in ("user", "account", "partition", "restart_count", "node_count")
            if getattr(run, name) is None
        },
    )
    if run.reconciled or (run.end is not None and run.state not in (None, "RUNNING")):
        return run
    latest = {ending: _latest_end(db, key, run, ending) for ending in get_args(Ending)}
    ends = {ending: end for ending, end in latest.items() if end is not None}
    running, ended = "running" in ends, "epilog" in ends or "no_prolog" in ends
    last_end = max(ends.values(), default=run.start)
    start = run.start if is_from_slurm(run) else min(run.start, news.start)
    # Slurm runs the epilog of no node that a job still has before the whole job has ended.
    goes_on = (running and not ended) or (not ends and run.end is None)
    end = None if goes_on else max(start, _slurm_end(news, run, ended) or last_end)
    return replace(run, start=start, end=end, state=None if end is not None else "RUNNING")


def _latest_end(db: Database, key: int, run: Run, ending: str) -> float | None:
    """The latest end of the records with this ending, from the nodes that the run still has."""
    sql = "SELECT end, node FROM records WHERE run = ? AND ending = ? ORDER BY end DESC"
    rows = db.execute(sql, [key, ending])
    return next((end for end, node in rows if node in run.nodes or not run.nodes), None)


def _slurm_end(news: Run, run: Run, ended: bool) -> float | None:
    """The end that an epilog was told, now or earlier."""
    told = news.records[0].slurm_end if news.records and news.end is not None else None
    return told or (run.end if ended and news.end is None else None)


def _note_record(change: Update, key: int, record: Record) -> None:
    """Has the run of a record that was just saved assessed again, unless that can wait."""
    db = change.db
    stored = db.value("SELECT count(*) FROM records WHERE run = ?", [key])
    if stored < _LARGE_NODES or key in change.keys:
        change.touch(key)
        return
    waiting, since = db.execute(
        """INSERT INTO runs_behind (run, records, since) VALUES (?, 1, ?)
           ON CONFLICT (run) DO UPDATE SET records = records + 1 RETURNING records, since""",
        [key, record.end],
    ).fetchone()
    if record.ending == "running":
        due = waiting >= stored and record.end - since >= _slack_s(record)
    else:
        due = stored >= (record.node_count or stored + 1) and not _has_snapshots(db, key)
    if due:
        change.touch(key)


def catch_up(db: Database, config: Config, now: float) -> None:
    """Assesses the lagging runs that have ended, or whose other nodes' records have not come."""
    keys = db.column(
        """SELECT run FROM runs_behind LEFT JOIN runs ON id = run
           WHERE end IS NOT NULL OR id IS NULL OR since < ?1 - max(?2, ?3 * (?1 - start))""",
        [now, _CAUGHT_UP_AFTER_S, 2 * _OF_ITS_AGE],
    )
    for key in keys:
        assess_again(db, config, [key])


def _slack_s(record: Record) -> float:
    """How long a run's figures may lag. A young run's may not: its snapshots can come at once."""
    slack_s = _OF_ITS_AGE * (record.end - record.start)
    return slack_s if slack_s > _CAUGHT_UP_AFTER_S / 2 else 0.0


def _has_snapshots(db: Database, key: int) -> bool:
    sql = "SELECT 1 FROM records WHERE run = ? AND ending = 'running' LIMIT 1"
    return db.value(sql, [key]) is not None
