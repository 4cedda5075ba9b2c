"""Taking in what Slurm says of a job's runs, and finding the runs that it has yet to speak of."""

from collections.abc import Callable, Sequence
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from jobgpu.model.matching import best_run, fit, is_from_slurm, is_same_run, joined, merged
from jobgpu.model.record import Record
from jobgpu.model.run import Run
from jobgpu.model.steps import Step, with_next_step
from jobgpu.store.database import Database
from jobgpu.store.runs.rows import (
    delete_run,
    insert_run,
    load_records,
    load_run,
    runs_where,
    save_record,
    stored_runs_of,
    update_run,
    was_pruned,
)
from jobgpu.updates.change import Update

_SLACK_S = 60


class UnsettledRun(Struct, frozen=True):
    """A run that Slurm has not given its last word on."""

    cluster: str
    job_id: int
    start: float
    end: float | None


def store_accounted(
    change: Update, runs: Sequence[Run], is_wanted: Callable[[Run], bool] = lambda run: True
) -> int:
    """Stores what Slurm says of one job's runs, and returns how many runs were new.

    A run that is not stored yet is added only if it is wanted.
    A run's `records`, if it has any, are kept only where no node has sent one.
    """
    db, zone = change.db, change.config.accounting.zone
    rows = list(map(change.erasures.from_run, runs))
    runs = [_with_steps_of(rows, run) if run.resizes else run for run in joined(rows, zone)]
    stored = stored_runs_of(db, runs[0])
    unclaimed = {key: load_records(db, key) for key in stored if not is_from_slurm(stored[key])}
    added = 0
    for run in runs:
        key = _fold(change, stored, run) or _claim(run, runs, stored, unclaimed)
        if key is not None:
            both = merged(stored[key], run, zone)
            _update(change, stored, key, both if run.end else _still_running(db, key, both))
        elif is_wanted(run) and not was_pruned(db, run):
            key = insert_run(db, run)
            stored[key] = replace(run, records=())
            change.touch(key, stored[key])
            added += 1
        if key is not None and run.records and not load_records(db, key):
            change.touch(key)
            for record in run.records:
                save_record(db, key, record)
    if len(stored) > 1:
        _sort_records(change, stored)
        _note_requeues(change, stored)
    return added


def _with_steps_of(rows: Sequence[Run], resized: Run) -> Run:
    """Gathers a resized run's steps, each of which Slurm lists under the part that it began in."""
    own = {
        step.step: step
        for row in rows
        for step in row.steps
        if resized.start <= step.start <= (resized.end or step.start)
    }
    in_order = sorted(own.values(), key=lambda step: step.start)
    return replace(resized, steps=reduce(with_next_step, in_order, tuple[Step, ...]()))


def is_settled(db: Database, run: Run) -> bool:
    """Whether Slurm's last word on the run is stored, or was until the run was pruned."""
    # Here and below, a + keeps SQLite from using an index on that column in place of the job id's.
    found = db.value(
        """SELECT 1 FROM runs WHERE job_id = ?1 AND cluster = ?2 AND +reconciled
           AND CASE resizes WHEN '[]' THEN start = ?3 ELSE start <= ?3 AND end >= ?4 END""",
        [run.job_id, run.cluster, run.start, run.until],
    )
    return bool(found) or was_pruned(db, run)


def overlaps_a_settled_run(db: Database, run: Run) -> bool:
    """Whether the run overlaps a settled run of the same job by more than a minute.

    Two runs of one job never overlap, so it is then that run, with its times cut short or shifted.
    """
    found = db.value(
        """SELECT 1 FROM runs WHERE job_id = ? AND cluster = ? AND array_task_id IS ?
           AND +reconciled AND min(end, ?) - max(start, ?) > ?""",
        [run.job_id, run.cluster, run.array_task_id, run.until, run.start, _SLACK_S],
    )
    return bool(found)


def unsettled_runs(db: Database, since: float) -> list[UnsettledRun]:
    """Lists the runs that lack Slurm's last word, and still run or ended after `since`."""
    rows = db.execute(
        """SELECT cluster, job_id, start, end FROM runs INDEXED BY runs_unreconciled
           WHERE NOT reconciled AND (end IS NULL OR end >= ?)""",
        [since],
    )
    return [UnsettledRun(*row) for row in rows]


def silent_runs(db: Database, ended_before: float, heard_before: float) -> dict[int, Run]:
    """Finds the runs with a snapshot that outlived their end, or with only old snapshots."""
    return runs_where(
        db,
        """SELECT runs.id FROM records JOIN runs ON runs.id = records.run
           WHERE ending = 'running' GROUP BY runs.id
           HAVING runs.end < ? OR (runs.end IS NULL AND max(records.end) < ?)""",
        [ended_before, heard_before],
    )


class LastWord(Struct, frozen=True):
    """A run that has not ended, and when its nodes and Slurm last spoke of it."""

    key: int
    job_id: int
    start: float
    heard_at: float | None
    alive_at: float | None


def last_words(db: Database, cluster: str) -> list[LastWord]:
    """Lists a cluster's runs that have not ended."""
    rows = db.execute(
        """SELECT id, job_id, start, (SELECT max(records.end) FROM records WHERE run = runs.id),
                  alive_at
           FROM runs WHERE end IS NULL AND cluster = ?""",
        [cluster],
    )
    return [LastWord(*row) for row in rows]


def amend_run(change: Update, key: int, **fields: object) -> None:
    """Changes some of a stored run's fields."""
    change.touch(key)
    update_run(change.db, key, replace(load_run(change.db, key, records=False), **fields))


def _claim(
    run: Run,
    siblings: Sequence[Run],
    stored: dict[int, Run],
    unclaimed: dict[int, tuple[Record, ...]],
) -> int | None:
    """Finds the run made from records alone that Slurm's run is, and returns its key.

    The stored run keeps that key, since other tables hold it.
    """
    numbered = dict(enumerate(siblings))
    fits = {
        key: found
        for key, records in unclaimed.items()
        for record in records[:1]
        if key in stored
        and not is_from_slurm(stored[key])
        and (found := fit(record, run)) is not None
        and numbered.get(best_run(record, numbered) or 0) is run
    }
    return max(fits, key=fits.__getitem__, default=None)


def _fold(change: Update, stored: dict[int, Run], run: Run) -> int | None:
    """Makes one of all the stored runs that are this run, and returns its key."""
    zone = change.config.accounting.zone
    first, *doubles = sorted(key for key in stored if is_same_run(run, stored[key], zone)) or [0]
    for key in doubles:
        _update(change, stored, first, merged(stored[first], stored.pop(key), zone))
        change.touch(first)
        change.touch(key)
        for record in load_records(change.db, key):
            save_record(change.db, first, record)
        delete_run(change.db, key)
    return first or None


def _still_running(db: Database, key: int, run: Run) -> Run:
    """Takes back an end that came only from the epilogs of nodes which the job had given up."""
    if run.end is None or not run.nodes or run.state not in (None, "RUNNING"):
        return run
    sql = "SELECT node FROM records WHERE run = ? AND ending != 'running'"
    nodes = set(db.column(sql, [key]))
    return replace(run, end=None, state="RUNNING") if nodes and nodes.isdisjoint(run.nodes) else run


def _update(change: Update, stored: dict[int, Run], key: int, run: Run) -> None:
    if run != stored[key]:
        change.touch(key)
        update_run(change.db, key, run)
        stored[key] = run


def _sort_records(change: Update, stored: dict[int, Run]) -> None:
    """Moves each of a job's records to the run that it fits best, now that more are known."""
    for key in list(stored):
        records = load_records(change.db, key)
        moved = 0
        for record in records:
            exact = {other: run for other, run in stored.items() if is_from_slurm(run)}
            best = best_run(record, exact)
            if best is None or best == key:
                continue
            change.touch(key)
            change.touch(best)
            save_record(change.db, best, record)
            moved += 1
            if stored[best].restart_count is None:
                counted = replace(stored[best], restart_count=record.restart_count)
                _update(change, stored, best, counted)
        if records and moved == len(records):
            if is_from_slurm(stored[key]):
                _update(change, stored, key, replace(stored[key], restart_count=None))
            else:
                delete_run(change.db, key)
                del stored[key]


def _note_requeues(change: Update, stored: dict[int, Run]) -> None:
    """Marks a job's earlier runs as requeued, where they have no state.

    The controller shows only a job's last run, but its restart count tells of the others.
    """
    last = max(stored.values(), key=lambda run: run.start)
    for key, run in stored.items():
        earlier = run.restart_count is not None and run.restart_count < (last.restart_count or 0)
        if earlier and run.state is None and run.end is not None and run.user == last.user:
            _update(change, stored, key, replace(run, state="REQUEUED", name=run.name or last.name))
