"""Backups, pruning, rebuilding, migrations, and doctor's view of delivery."""

import copy
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from jobgpu.cli import main
from jobgpu.client.home import service_database
from jobgpu.model.run import run_of
from jobgpu.node import outbox
from jobgpu.passes.steps import STEPS
from jobgpu.site.check_delivery import collector_checks, shared_folder_checks, state_checks
from jobgpu.store import database, schema
from jobgpu.store.database import StoreError, open_database, transaction
from jobgpu.store.runs.rows import load_run, was_pruned
from jobgpu.updates.ingest import store_records
from jobgpu.updates.prune import runs_to_prune
from tests.builders import IDLE, START, record_of, summary_of
from tests.collector.people import store_jobs
from tests.collector.server import one_pass, stored_jobs

JANUARY = 1_705_000_000.0
RECORDS = [
    record_of(summary_of((3600, IDLE)), job_id=n, start=JANUARY + 30 * 86400 * n) for n in range(3)
]


def jobgpu(*words, exit_code=0):
    result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def usage():
    return json.loads(jobgpu("usage", "--by", "user,month", "--format", "json"))


@pytest.fixture
def filled(config, db):
    store_records(db, config, RECORDS)
    return config


def test_a_backup_is_whole_and_closed_while_another_writes(filled, db, tmp_path):
    (tmp_path / "backups").mkdir()
    with transaction(db):
        store_records(db, filled, [record_of(job_id=9)])
        jobgpu("db", "backup", tmp_path / "backups")
    (copy,) = (tmp_path / "backups").iterdir()
    assert copy.stat().st_mode & 0o777 == 0o600
    assert stored_jobs(replace(filled, database=str(copy))) == [0, 1, 2]


def test_a_backup_harms_nothing_when_it_is_aimed_wrongly(filled, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "the database itself" in jobgpu("db", "backup", filled.database, exit_code=1)
    assert "not a plain file" in jobgpu("db", "backup", tmp_path / "pipe", exit_code=1)
    assert "cannot back up" in jobgpu("db", "backup", tmp_path / "no/folder", exit_code=1)
    (tmp_path / "notes").write_text("mine")
    assert "is no database" in jobgpu("db", "backup", tmp_path / "notes", exit_code=1)
    with open_database(tmp_path / "other.db", write=True):
        assert "in use" in jobgpu("db", "backup", tmp_path / "other.db", exit_code=1)
    assert (tmp_path / "notes").read_text() == "mine"


def overwrite_a_page(path, table):
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [table]
        ).fetchone()
        (size,) = db.execute("PRAGMA page_size").fetchone()
    with open(path, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


def change_a_record(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE records SET body = substr(body, 1, 99) WHERE id = 1")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: overwrite_a_page(path, "runs"), id="a table"),
        pytest.param(lambda path: overwrite_a_page(path, "records_by_run"), id="an index"),
        pytest.param(lambda path: os.truncate(path, 20_000), id="cut short"),
        pytest.param(lambda path: os.truncate(path, 0), id="emptied"),
        change_a_record,
    ],
)
def test_a_damaged_database_costs_no_good_backup(config, tmp_path, damage):
    with open_database(config.database, write=True) as db:
        store_records(db, config, RECORDS)
    (folder := tmp_path / "backups").mkdir()
    good = [folder / f"jobgpu-202{year}0101T000000Z.db" for year in (0, 1)]
    for path in good:
        jobgpu("db", "backup", path)
    before = [path.read_bytes() for path in good]
    damage(config.database)

    for target in ([folder, "--keep=2"], [folder, "--keep=1"], [good[0]]):
        assert "No backup was replaced" in jobgpu("db", "backup", *target, exit_code=1)

    assert [path.read_bytes() for path in good] == before
    set_aside = [folder / "jobgpu.db.damaged"] if damage is change_a_record else []
    assert sorted(folder.iterdir()) == [*good, *set_aside]


def test_a_second_upgrade_keeps_the_first_ones_backup_from_damage(config, monkeypatch):
    with open_database(config.database, write=True) as db:
        store_records(db, config, RECORDS)
    jobgpu("db", "backup", earlier := f"{config.database}.v{database.VERSION}.backup")
    overwrite_a_page(config.database, "runs")
    with monkeypatch.context() as patch:
        patch.setattr(database, "VERSION", database.VERSION + 1)
        assert "No backup was replaced" in jobgpu("list", exit_code=1)
    assert stored_jobs(replace(config, database=earlier)) == [0, 1, 2]


def test_a_backup_outlasts_one_from_a_clock_that_was_ahead(filled, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (folder / "jobgpu-29990101T000000Z.db").touch()
    jobgpu("db", "backup", folder, "--keep=1")
    (kept,) = folder.iterdir()
    assert stored_jobs(replace(filled, database=str(kept))) == [0, 1, 2]


def test_a_folder_that_is_named_by_mistake_keeps_its_files(settings, tmp_path):
    (folder := tmp_path / "projects" / "thesis").mkdir(parents=True)
    theirs = [folder, folder.with_name("notes.txt"), folder.with_name(".plan.json.swp")]
    for path in theirs:
        path.touch()
        os.utime(path, (0, 0))
    mail = {"sender": "hpc@example.org", "spool_dir": str(folder.parent), "slurm_user": "nobody"}
    settings(deliver_to=str(folder.parent), mail=mail)
    jobgpu("collect")
    assert (set(folder.parent.iterdir()), folder.parent.stat().st_uid) == (set(theirs), os.getuid())


def test_only_old_backups_go_and_only_after_a_new_one(filled, tmp_path):
    folder = tmp_path / "backups"
    assert "no folder" in jobgpu("db", "backup", f"{folder}/", "--keep=2", exit_code=1)
    folder.mkdir()
    names = ["jobgpu-20200101T000000Z.db", "jobgpu-20210101T000000Z.db", "jobgpu-mine.db"]
    for name in names:
        (folder / name).touch()
    jobgpu("db", "backup", folder, "--keep=2")
    left = {path.name for path in folder.iterdir()}
    assert (len(left), left & set(names)) == (3, set(names[1:]))


def test_upkeep_makes_no_database_where_there_is_none(config, tmp_path):
    for words in ["backup", tmp_path / "copy"], ["prune", "--vacuum"], ["rebuild"]:
        assert "no database" in jobgpu("db", *words, exit_code=1)
    assert list(tmp_path.iterdir()) == []


def test_pruned_runs_stay_in_the_totals_and_never_count_twice(filled, db):
    before, prune = usage(), ["db", "prune", "--runs-before", "2024-03-01"]
    assert "Would delete 2 runs" in jobgpu(*prune, "--dry-run")
    assert stored_jobs(filled) == [0, 1, 2]

    assert "Deleted 2 runs" in jobgpu(*prune, "--vacuum")
    assert (stored_jobs(filled), usage()) == ([2], before)

    late = replace(RECORDS[0], id="f" * 32, node="n2", start=JANUARY + 3)
    assert store_records(db, filled, [*RECORDS, late]) == 0
    assert "of 1 run." in jobgpu("db", "rebuild")
    assert (stored_jobs(filled), usage()) == ([2], before)
    assert not was_pruned(db, run_of(record_of(job_id=0)))


def test_a_pruned_run_is_not_imported_again(config, tmp_path):
    dump = tmp_path / "sacct.txt"
    dump.write_text(
        "JobIDRaw|Cluster|User|Start|End|State|AllocTRES\n"
        "5|lab|alice|2024-01-10T10:00:00|2024-01-10T12:00:00|COMPLETED|gres/gpu=2\n"
    )
    jobgpu("import", dump)
    jobgpu("db", "prune", "--runs-before", "2024-03-01")
    jobgpu("import", dump)
    assert (stored_jobs(config), [row["gpu_hours"] for row in usage()]) == ([], [4.0])


def test_a_run_that_slurm_may_still_correct_is_kept(filled, db):
    store_records(db, filled, [record_of(job_id=9, start=JANUARY, ending="running")])
    now = RECORDS[2].end + 60
    assert [load_run(db, key).job_id for key in runs_to_prune(db, now, now)] == [0, 1]


def test_pruning_timelines_keeps_the_figures(filled, db):
    before = jobgpu("show", 0, "--format", "json")
    assert "of 1 run." in jobgpu("db", "prune", "--timelines-before", "2024-02-01")
    assert "of 0 runs." in jobgpu("db", "prune", "--timelines-before", "2024-02-01")
    timelines = [load_run(db, key).records[0].summaries[0].timeline for key in (1, 2)]
    assert timelines == [None, RECORDS[1].summaries[0].timeline]
    assert jobgpu("show", 0, "--format", "json") == before


def test_pruning_needs_a_time_in_the_past(filled):
    jobgpu("db", "prune", exit_code=2)
    assert "future" in jobgpu("db", "prune", "--runs-before", "2199-01-01", exit_code=2)


@pytest.mark.parametrize("fails", [False, True])
def test_a_migration_takes_a_backup_first(filled, db, tmp_path, monkeypatch, fails):
    (version,) = db.execute("PRAGMA user_version").fetchone()
    later = copy.deepcopy(schema.MIGRATIONS)
    script = "DELETE FROM runs;" + "SELECT no_such_thing;" * fails
    later(name=str(version + 1))(lambda db: db.executescript(script))
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", later)
        patch.setattr(database, "VERSION", version + 1)
        if fails:
            with pytest.raises(StoreError):
                stored_jobs(filled)
        else:
            assert stored_jobs(filled) == []
    assert stored_jobs(replace(filled, database=f"{filled.database}.v{version}.backup")) == [
        0,
        1,
        2,
    ]
    if fails:
        assert stored_jobs(filled) == [0, 1, 2]
    else:
        with pytest.raises(StoreError, match="later jobgpu"), open_database(filled.database):
            pass


@pytest.mark.parametrize(("days", "left"), [((728, 729), 1), ((731, 733), 0), ((1, 5000, 3), 1)])
def test_the_guards_log_is_pruned_without_mail_and_not_by_one_wrong_clock(settings, days, left):
    config = settings()
    store_jobs(config, "alice", "physics", (1, 2), "idle")
    assert not config.mail.configured
    for day in days:
        assert one_pass(config, [], STEPS, lambda day=day: START + day * 86400).failures == {}
    assert len(json.loads(jobgpu("guard", "log", "--format", "json"))) == left


def troubles(config):
    groups = (collector_checks, shared_folder_checks, state_checks)
    found = [check for checks in groups for check in checks(config) if check.status != "ok"]
    assert all(check.fix for check in found)
    return {(check.subject, check.status): check.message for check in found}


def test_doctor_follows_the_way_to_the_collector(server, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    config = replace(server.config, database=str(tmp_path / "elsewhere.db"))
    assert troubles(config) == {}
    server.process.terminate()
    server.process.wait()
    # Its database was made for local delivery, until a service takes it up for the URL.
    assert set(troubles(server.config)) == {("Collector", "fault"), ("Database", "warning")}
    with service_database(server.config):
        found = troubles(server.config)
    assert set(found) == {("Collector", "fault"), ("Users' commands", "warning")}


def test_doctor_finds_what_is_wrong_with_a_shared_folder(settings, tmp_path):
    shared = tmp_path / "shared"
    config = settings(deliver_to=str(shared))
    assert "cannot write" in troubles(config)["Shared folder", "fault"]
    shared.mkdir(mode=0o700)
    assert troubles(config) == {}
    shared.chmod(0o777)
    assert "remove records" in troubles(config)["Shared folder", "fault"]
    assert list(shared.iterdir()) == []


def test_doctor_finds_old_records_and_open_files(settings, files):
    config = settings()
    stored_jobs(config)
    Path(config.database).chmod(0o644)
    outbox.put(files, RECORDS[0])
    os.utime(next(files.outbox.iterdir()), (0, 0))
    found = troubles(config)
    assert "1 record waiting" in found["Outbox of n1", "warning"]
    assert found["Permissions", "fault"] == f"other users can open {config.database}"
