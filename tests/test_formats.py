"""What each version of the formats wrote must open whole for ever, so its samples never change.

For a new version N of the database: python -m tests.test_formats tests/data/formats/N
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from pytest import approx

from jobgpu.cli import main
from jobgpu.config import Config
from jobgpu.demo.recordings import play_recordings
from jobgpu.model.record import VERSION, decode_record, encode_record
from jobgpu.node.open_run import CHECKPOINT_VERSION
from jobgpu.store.database import VERSION as DATABASE_VERSION
from jobgpu.store.database import open_database
from jobgpu.updates.ingest import store_records
from tests.builders import START
from tests.failures.logs import notes_in, traceback
from tests.node.bench import Bench

SAMPLES = sorted((Path(__file__).parent / "data" / "formats").glob("[0-9]*"))
QUESTIONS = {
    "show": ["show", "1"],
    "usage": ["usage", "--by", "user", "--since", "2026-01-01", "--until", "2027-01-01"],
    "list": ["list", "--since", "2026-01-01", "--until", "2027-01-01"],
}
each_version = pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)


def answers(database):
    env = {"JOBGPU_DB": str(database)}
    return {
        name: json.loads(CliRunner().invoke(main, [*call, "--format", "json"], env=env).stdout)
        for name, call in QUESTIONS.items()
    }


def assert_within(old, new, where=""):
    """Keys may be added, and sentences reworded."""
    if isinstance(old, dict):
        for key in old.keys() - {"message", "fix", "commands"}:
            assert key in new, f"{where}.{key} is gone"
            assert_within(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        # A series is stored as a list of its fields, and so gains them at its end.
        for pair in zip(old, new[: len(old)] if ".series." in where else new, strict=True):
            assert_within(*pair, where)
    else:
        assert new == (approx(old) if isinstance(old, float) else old), where


def test_the_present_versions_have_samples():
    folder = SAMPLES[0].with_name(str(DATABASE_VERSION))
    record, checkpoint = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("record", "checkpoint")
    )
    assert (record["version"], checkpoint["version"]) == (VERSION, CHECKPOINT_VERSION)


@each_version
def test_a_record_opens_whole(folder):
    data = (folder / "record.json").read_bytes()
    assert_within(json.loads(data), json.loads(encode_record(decode_record(data))))


@each_version
def test_a_database_gives_the_same_answers(folder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((folder / "database.sql").read_text())
    assert_within(json.loads((folder / "answers.json").read_text()), answers(tmp_path / "old.db"))


@each_version
def test_a_database_can_be_backed_up_before_it_is_migrated(folder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((folder / "database.sql").read_text())
    call, env = ["db", "backup", str(tmp_path / "copy")], {"JOBGPU_DB": str(tmp_path / "old.db")}
    done = CliRunner().invoke(main, call, env=env)
    assert done.exit_code == 0, done.output
    assert_within(json.loads((folder / "answers.json").read_text()), answers(tmp_path / "copy"))


def schema_of(database):
    """Without the order of a table's columns, which are only ever used by name."""
    with open_database(database, write=True) as db:
        things = db.execute("SELECT type, name, sql FROM sqlite_schema").fetchall()
        columns = 'SELECT name, upper(type), "notnull", pk FROM pragma_table_info(?)'
        return {
            name: (sorted(db.execute(columns, [name])), "WITHOUT ROWID" in sql)
            if kind == "table"
            else sql and sql.split()
            for kind, name, sql in things
        }


@each_version
def test_a_migrated_database_has_the_schema_of_a_new_one(folder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((folder / "database.sql").read_text())
    assert schema_of(tmp_path / "old.db") == schema_of(tmp_path / "new.db")


@each_version
def test_a_checkpoint_and_an_event_end_in_a_record(folder, config, tmp_path):
    bench = Bench(config, tmp_path)
    shutil.copy(folder / "checkpoint.json", bench.files.checkpoints)
    bench.clock.advance(20)
    bench.restart()
    bench.agent.take_events([(folder / "epilog.event").read_bytes()])
    (record,) = bench.records()
    assert (record.ending, record.summaries[0].mean("sm_active")) == ("epilog", approx(0.9))


def write_samples(folder, scratch):
    config = Config(state_dir=str(scratch), database=str(scratch / "jobgpu.db"))
    record = next(run.records[0] for run in play_recordings(START) if run.records[0].stacks)
    output = "jobgpu: progress 40 samples\n" + traceback("KeyError: 'label'")
    record = replace(record, job_id=1, exit_code="1:0", log=notes_in(output))
    with open_database(config.database, write=True) as db:
        store_records(db, config, [record])
        version = db.execute("PRAGMA user_version").fetchone()[0]
        dump = "\n".join([*db.conn.iterdump(), f"PRAGMA user_version = {version};\n"])
    bench = Bench(config, scratch)
    bench.hook("prolog")
    bench.run_for(20)
    folder.mkdir(parents=True)
    (folder / "record.json").write_bytes(msgspec.json.format(encode_record(record), indent=0))
    (folder / "database.sql").write_text(dump)
    (folder / "answers.json").write_text(json.dumps(answers(config.database)) + "\n")
    (folder / "epilog.event").write_bytes(bench.event("epilog")[1])
    (folder / "checkpoint.json").write_bytes(next(bench.files.checkpoints.iterdir()).read_bytes())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_samples(Path(sys.argv[1]), Path(scratch))
