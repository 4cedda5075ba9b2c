"""Runs and their records, to and from rows. A run's row id is called its key."""

import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from jobgpu.model.record import Record, encode_record
from jobgpu.model.run import Run
from jobgpu.store.database import Database

_FIELDS = [name for name in Run.__struct_fields__ if name != "records"]
_JSON_FIELDS = ("nodes", "gpus")
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM runs WHERE id = ?"
_INSERT = f"INSERT INTO runs ({', '.join(_FIELDS)}) VALUES ({', '.join('?' * len(_FIELDS))})"
_UPDATE = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _FIELDS)} WHERE id = ?"
_RECORD_DECODER = msgspec.json.Decoder(Record)


def load_run(db: Database, key: int, *, records: bool = True) -> Run:
    values = dict(zip(_FIELDS, db.execute(_SELECT, [key]).fetchone(), strict=True))
    values |= {name: msgspec.json.decode(values[name]) for name in _JSON_FIELDS}
    run = msgspec.convert(values, Run, strict=False)
    return msgspec.structs.replace(run, records=load_records(db, key)) if records else run


def load_records(db: Database, key: int) -> tuple[Record, ...]:
    rows = db.execute("SELECT body FROM records WHERE run = ? ORDER BY node, start", [key])
    return tuple(_RECORD_DECODER.decode(zlib.decompress(body)) for (body,) in rows)


def insert_run(db: Database, run: Run) -> int:
    """Without its records."""
    return int(db.execute(_INSERT, _row(run)).lastrowid or 0)


def update_run(db: Database, key: int, run: Run) -> None:
    db.execute(_UPDATE, [*_row(run), key])


def save_record(db: Database, key: int, record: Record) -> None:
    body = zlib.compress(encode_record(record), 1)
    db.execute(
        """INSERT INTO records (record_id, run, node, start, end, ending, body)
           VALUES (?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT (record_id) DO UPDATE
           SET run = excluded.run, end = excluded.end, ending = excluded.ending,
               body = excluded.body""",
        [record.id, key, record.node, record.start, record.end, record.ending, body],
    )


def _row(run: Run) -> Sequence[Any]:
    return [
        msgspec.json.encode(getattr(run, name)).decode()
        if name in _JSON_FIELDS
        else getattr(run, name)
        for name in _FIELDS
    ]
