"""Runs and their records, to and from rows. A run's row id is called its key.

What is damaged gets a stand-in, so that the run keeps its hours and its price.
"""

import json
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec

from jobgpu.model.device import Device, GresSize, mig_of
from jobgpu.model.matching import on_slurms_clock
from jobgpu.model.reading import Incident
from jobgpu.model.record import VERSION, Record
from jobgpu.model.run import Options, Run, RunPart, Trouble
from jobgpu.model.steps import Step
from jobgpu.model.summary import Summary
from jobgpu.store.database import Database
from jobgpu.store.runs.bodies import body_of, record_in
from jobgpu.store.select import LISTED
from jobgpu.store.values import UNREADABLE, decoded

_NOT_COLUMNS = ("records", "quiet_s", "node_shape", "gres_sizes")
_FIELDS = [name for name in Run.__struct_fields__ if name not in _NOT_COLUMNS]
JSON_COLUMNS: dict[str, Any] = {
    "nodes": tuple[str, ...],
    "gpus": dict[str, int],
    "resizes": tuple[RunPart, ...],
    "script_options": Options | None,
    "submit_options": Options | None,
    "steps": tuple[Step, ...],
}
"""The columns of a run that are stored as JSON, and what each decodes to."""
_VALUES, _JSON_PLACES = attrgetter(*_FIELDS), [_FIELDS.index(name) for name in JSON_COLUMNS]
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM runs WHERE id = ?"
_INSERT = f"INSERT INTO runs ({', '.join(_FIELDS)}) VALUES ({', '.join('?' * len(_FIELDS))})"
_UPDATE = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _FIELDS)} WHERE id = ?"


def load_run(db: Database, key: int, *, records: bool = True) -> Run:
    """Reads a run by its key, with one record for each node unless none are wanted."""
    values = dict(zip(_FIELDS, db.execute(_SELECT, [key]).fetchone(), strict=True))
    for name, shape in JSON_COLUMNS.items():
        values[name] = decoded(values[name], shape, UNREADABLE)
        if values[name] is UNREADABLE:
            log_damage(values["job_id"], f"list of {name}")
            del values[name]
    if "gpus" not in values:
        values["gpus"] = last_known_gpus(db, key)
    run = msgspec.convert(values, Run, strict=False)
    if not records:
        return run
    kept = (on_slurms_clock(record, run) for record in _one_a_node(load_records(db, key)))
    return msgspec.structs.replace(run, records=tuple(kept))


def load_records(db: Database, key: int) -> tuple[Record, ...]:
    """Reads every record that is stored for a run, even several from one node."""
    rows = db.execute("SELECT id, body FROM records WHERE run = ? ORDER BY node, start, id", [key])
    return tuple(record_in(body) or unmeasured_record(db, row) for row, body in rows)


def one_record(db: Database, key: int, nodes: Collection[str] | None = None) -> Record | None:
    """Reads a run's record from its first node, or the first among some. None if it is damaged."""
    among = "" if nodes is None else f"AND node IN {LISTED}"
    body = db.value(
        f"""SELECT body FROM records WHERE id = (SELECT id FROM records WHERE run = ? {among}
                                                 ORDER BY node, end - start DESC LIMIT 1)""",
        [key] if nodes is None else [key, json.dumps(sorted(nodes))],
    )
    return record_in(body)


def _one_a_node(records: tuple[Record, ...]) -> tuple[Record, ...]:
    """Keeps the best record of each node.

    A node that lost its state reports a run again, and its devices must not count twice.
    """
    nodes = [tuple(group) for _, group in groupby(records, key=lambda record: record.node)]
    return tuple(group[0] if len(group) == 1 else max(group, key=_worth) for group in nodes)


def _worth(record: Record) -> tuple[bool, float, int, str]:
    measured_s = sum(summary.breakdown_s.measured for summary in record.summaries)
    first_hand = measured_s > 0 and record.ending != "imported"
    return first_hand, measured_s, len(record.summaries), record.id


def insert_run(db: Database, run: Run) -> int:
    """Stores a new run without its records, and returns its key."""
    return int(db.execute(_INSERT, _row(run)).lastrowid or 0)


def update_run(db: Database, key: int, run: Run) -> None:
    """Overwrites a stored run's fields, and leaves its records as they are."""
    db.execute(_UPDATE, [*_row(run), key])


def note_cancelled(db: Database, key: int, trouble: Trouble | None) -> None:
    """Stores why the guard cancels a run, or with None that it could not."""
    db.execute("UPDATE runs SET cancelled_for = ? WHERE id = ?", [trouble, key])


def delete_run(db: Database, key: int) -> None:
    """Deletes a run's row. Its records must have been moved or dropped first."""
    db.execute("DELETE FROM runs WHERE id = ?", [key])


def save_record(db: Database, key: int, record: Record, body: bytes | None = None) -> None:
    """Stores a record under a run, in place of any earlier version. `body` is it, if packed."""
    body = body or body_of(record)
    db.execute(
        """INSERT INTO records (record_id, run, node, start, end, ending, body)
           VALUES (?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT (record_id) DO UPDATE
           SET run = excluded.run, end = excluded.end, ending = excluded.ending,
               body = excluded.body""",
        [record.id, key, record.node, record.start, record.end, record.ending, body],
    )


def _row(run: Run) -> Sequence[Any]:
    row = list(_VALUES(run))
    for place in _JSON_PLACES:
        row[place] = msgspec.json.encode(row[place]).decode()
    return row


IMPORTED_CLUSTER = "imported"
"""The cluster of imported logs, so that none is taken for a real job that has the same id."""
_RESERVED_IDS = 10_000_000


def clusters_with_job(db: Database, job_id: int) -> set[str]:
    """The clusters that have a stored run with this job id."""
    return set(db.column("SELECT cluster FROM runs WHERE job_id = ?", [job_id]))


def keys_with_record_prefix(db: Database, prefix: str) -> list[int]:
    """Lists the keys of the runs that have a record whose id starts with the prefix."""
    # Ids are hexadecimal, so "g" sorts after every id with the prefix. A range can use the index.
    return db.column(
        "SELECT run FROM records WHERE record_id >= ? AND record_id < ? ORDER BY run",
        [prefix, f"{prefix}g"],
    )


def free_job_id(db: Database, first: int) -> int:
    """The next unused job id in the range that starts at `first`, for an imported log."""
    sql = "SELECT max(job_id) + 1 FROM runs WHERE job_id BETWEEN ? AND ?"
    return int(db.value(sql, [first, first + _RESERVED_IDS]) or first)


def drop_records(db: Database, key: int) -> None:
    """Deletes all of a run's records."""
    db.execute("DELETE FROM records WHERE run = ?", [key])


def runs_where(db: Database, keys_sql: str, values: Sequence[Any]) -> dict[int, Run]:
    """Reads the runs whose keys a query selects, without their records."""
    return {key: load_run(db, key, records=False) for key in db.column(keys_sql, values)}


def runs_of_job(db: Database, cluster: str, job_id: int) -> dict[int, Run]:
    """Reads a job's stored runs by key, without their records."""
    return runs_where(db, "SELECT id FROM runs WHERE job_id = ? AND cluster = ?", [job_id, cluster])


def has_record(db: Database, record_id: str) -> bool:
    """Whether a record, or a snapshot of it, is stored."""
    return bool(db.value("SELECT 1 FROM records WHERE record_id = ?", [record_id]))


def was_pruned(db: Database, run: Run) -> bool:
    """Whether the run was pruned, and so must not be stored and counted again.

    It goes by overlap, because a record from Slurm 22.05 starts a moment after its run.
    """
    sql = """SELECT 1 FROM pruned_runs WHERE job_id = ?1 AND cluster = ?2
             AND (start = ?3 OR (start < ?4 AND end > ?3))"""
    return bool(db.value(sql, [run.job_id, run.cluster, run.start, run.until]))


def stored_runs_of(db: Database, run: Run) -> dict[int, Run]:
    """The stored runs of this run's job, by key.

    A dump with no JobIDRaw files an array's tasks under the array's id, so they are found by label
    too.
    """
    if run.array_task_id is None:
        return runs_of_job(db, run.cluster, run.job_id)
    return runs_where(
        db,
        """SELECT id FROM runs WHERE array_job_id = ? AND array_task_id = ? AND cluster = ?
           UNION SELECT id FROM runs WHERE job_id = ? AND array_task_id IS NULL AND cluster = ?""",
        [run.array_job_id, run.array_task_id, run.cluster, run.job_id, run.cluster],
    )


def unmeasured_record(db: Database, row: int) -> Record:
    """For the record in that row: its devices as they were last assessed, with no readings."""
    (facts,) = db.query(
        """SELECT record_id AS id, run, ending, node, records.start, records.end, runs.cluster,
                  job_id, runs.user, runs.account, runs.partition, restart_count, simulated
           FROM records JOIN runs ON runs.id = records.run LEFT JOIN run_figures USING (run)
           WHERE records.id = ?""",
        [row],
    )
    name = f"record from {facts['node']}" if facts["node"] else "record"
    log_damage(facts["job_id"], name)
    devices = db.query(
        """SELECT d.*, failure
           FROM device_figures d JOIN run_figures USING (run)
           WHERE run = ? AND node = ? ORDER BY position""",
        [facts.pop("run"), facts["node"]],
    )
    return Record(
        simulated=bool(facts.pop("simulated")),
        **facts,
        version=VERSION,
        notes=(f"The {name} was damaged, so its time is unmeasured.",),
        summaries=tuple(map(_without_readings, devices)),
    )


def last_known_gpus(db: Database, key: int) -> dict[str, int]:
    """Counts a run's devices as they were last assessed, in place of Slurm's list."""
    rows = db.execute(
        """SELECT coalesce(mig_profile, model, ''), count(*) FROM device_figures
           WHERE run = ? AND (share = 1 OR mig_profile IS NOT NULL) GROUP BY 1""",
        [key],
    )
    return dict(rows)


def log_damage(job_id: int, what: str) -> None:
    """Names the job on standard error, or in a service's log."""
    import logging  # it takes time to load, and `show` has no other use for it

    message = "job %d: its stored %s is damaged. See `jobgpu db repair --help`."
    logging.getLogger(__name__).warning(message, job_id, what)


def _without_readings(row: dict[str, Any]) -> Summary:
    mig = mig_of(GresSize(row["share"], "seen", row["mig_profile"]))
    device = Device(
        uuid=row["device"],
        model=row["model"],
        minor=row["minor"],
        mig=mig and msgspec.structs.replace(mig, parent_uuid=row["parent_uuid"]),
    )
    xid = Incident(
        kind="xid", serious=row["failure"] == "card", message="An Xid, of unknown number."
    )
    return Summary(
        device=device,
        share=row["share"],
        sharing="shard" if row["share"] < 1 and not mig else None,
        incidents=tuple(xid for _ in range(int(row["xids"]))),
        counters={"ecc_uncorrected": errors} if (errors := row["ecc_uncorrected"]) else {},
    )
