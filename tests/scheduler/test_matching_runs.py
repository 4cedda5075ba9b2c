"""Records and Slurm's word meet in one run each, whatever the order in which they come."""

from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobgpu.config import Config
from jobgpu.config.slurm import SlurmConfig
from jobgpu.figures.hours import figures_of
from jobgpu.model.run import Run
from jobgpu.model.summary import Summary
from jobgpu.passes.reconcile import reconcile
from jobgpu.scheduler.rows import Accounted
from jobgpu.updates.accounted import store_accounted
from jobgpu.updates.change import changing
from jobgpu.updates.ingest import store_records
from tests.builders import START, card, record_of
from tests.scheduler.dumps import device_seconds, stored_runs

NO_SLURM = Config(slurm=SlurmConfig(accounting="off"))
TEMPLATE = record_of(elapsed_s=100)


def slurms_run(start_s=0, elapsed_s=100, **fields):
    usual = {"cluster": "lab", "job_id": 1, "user": "alice", "name": "train", "state": "COMPLETED"}
    usual |= {"nodes": ("n1",), "gpus": {"": 1}, "reconciled": True}
    usual |= {"start": START + start_s, "end": START + start_s + elapsed_s}
    return Run(**usual | fields)


def tell(db, *news):
    for item in news:
        if isinstance(item, Run | list):
            with changing(db, NO_SLURM) as change:
                store_accounted(change, item if isinstance(item, list) else [item])
        else:
            store_records(db, NO_SLURM, [item])


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(st.data(), st.lists(st.sampled_from([0, 1, 5, 400]), min_size=1, max_size=3), st.booleans())
def test_a_requeued_job_on_two_nodes_in_any_order(db, data, lengths_s, hooks_know_start):
    runs, records, start_s = [], [], 0
    for restart, length_s in enumerate(lengths_s):
        state = "COMPLETED" if restart == len(lengths_s) - 1 else "REQUEUED"
        runs.append(slurms_run(start_s, length_s, state=state, nodes=("n1", "n2"), gpus={"": 2}))
        for node in (1, 2):
            start = runs[-1].start + 0.3 * node
            known = {"slurm_start": runs[-1].start} if hooks_know_start else {}
            fields = {
                "id": f"{restart:016}{node:016}",
                "node": f"n{node}",
                "restart_count": restart,
            }
            records.append(
                replace(TEMPLATE, start=start, end=start + length_s + 0.5, **fields, **known)
            )
        start_s += length_s + data.draw(st.sampled_from([1, 3, 120]))
    snapshots = [replace(record, ending="running", end=record.start) for record in records]
    news = data.draw(st.permutations([*records, *snapshots, *records[:2], runs[:1], runs]))
    db.execute("BEGIN")
    try:
        tell(db, *news, runs)
        stored, seconds = stored_runs(db), device_seconds(db)
    finally:
        db.conn.rollback()
    assert [(run.start, run.end, run.state) for run in stored] == [
        (run.start, run.end, run.state) for run in runs
    ]
    assert [record for run in stored for record in run.records] == records
    assert seconds == 2 * sum(lengths_s)


def test_slurms_word_completes_a_run_and_keeps_its_key(db):
    tell(db, record_of(start=START + 0.7, elapsed_s=100))
    keys = db.execute("SELECT id FROM runs").fetchall()
    tell(db, slurms_run())
    (run,) = stored_runs(db)
    assert (run.start, run.name, run.account, run.reconciled) == (START, "train", "physics", True)
    assert db.execute("SELECT id FROM runs").fetchall() == keys


@pytest.mark.parametrize(
    "other",
    [
        {"user": "bob", "node": "n2", "start": START + 1},
        {"cluster": "other"},
        {"start": START - 10**7},
    ],
    ids=str,
)
def test_another_job_with_the_same_id_stays_apart(db, other):
    stranger = record_of(elapsed_s=100, **other)
    tell(db, stranger, slurms_run(), record_of(elapsed_s=100))
    assert sorted((run.name or "", run.records == (stranger,)) for run in stored_runs(db)) == [
        ("", True),
        ("train", False),
    ]


@pytest.mark.parametrize("skew_s", [-30, 30])
def test_a_node_whose_clock_is_off_still_finds_its_run(db, skew_s):
    tell(db, record_of(start=START + skew_s, elapsed_s=10), slurms_run(elapsed_s=10))
    assert [(run.start, len(run.records)) for run in stored_runs(db)] == [(START, 1)]


def test_a_run_whose_start_slurm_moved_is_not_stored_twice(db):
    tell(db, record_of(elapsed_s=100, slurm_start=START), slurms_run(20, 80))
    assert (len(stored_runs(db)), device_seconds(db)) == (1, 80)


def test_a_missing_node_is_named_until_it_reports(db):
    tell(db, slurms_run(nodes=("n1", "n2"), gpus={"": 2}), record_of(elapsed_s=100))
    figures = figures_of(stored_runs(db)[0])
    assert (figures.missing_nodes, figures.coverage) == (("n2",), pytest.approx(0.5))
    tell(db, record_of(elapsed_s=100, node="n2"))
    assert figures_of(stored_runs(db)[0]).coverage == pytest.approx(1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_node_that_lost_its_state_counts_once(db, order):
    snapshot = record_of(elapsed_s=60, ending="running", slurm_start=START)
    blank = Summary(device=card())
    epilog = record_of(blank, elapsed_s=100, ending="no_prolog", slurm_start=START)
    tell(db, *[snapshot, epilog][::order])
    (run,) = stored_runs(db)
    assert (run.end, device_seconds(db)) == (START + 100, 100)
    assert figures_of(run).coverage == pytest.approx(0.6)


def test_accounting_that_lags_does_not_reopen_a_run(db):
    tell(db, record_of(elapsed_s=100), slurms_run(state="RUNNING", end=None, reconciled=False))
    (run,) = stored_runs(db)
    assert (run.name, run.end, run.state, run.reconciled) == ("train", START + 100, None, False)


def test_the_controllers_restart_count_tells_of_the_earlier_run(db):
    first = record_of(elapsed_s=100, restart_count=0)
    second = record_of(start=START + 101, elapsed_s=100, restart_count=1)
    tell(db, first, second, slurms_run(101, restart_count=1))
    found = [(run.state, run.records) for run in stored_runs(db)]
    assert found == [("REQUEUED", (first,)), ("COMPLETED", (second,))]


@pytest.mark.parametrize(
    ("known", "age_s", "waits"), [(False, 10, True), (True, 10, False), (False, 200, False)]
)
def test_a_run_that_has_just_begun_waits_until_slurms_accounting_has_it(db, known, age_s, waits):
    tell(db, record_of(elapsed_s=5, ending="running"))
    running = Accounted(run=slurms_run(state="RUNNING", end=None, reconciled=False))
    with patch("jobgpu.passes.reconcile.Accounting") as accounting:
        accounting.return_value.cluster = "lab"
        accounting.return_value.runs_of.return_value = [running] * known
        accounting.return_value.ended.return_value = []
        assert reconcile(db, Config(slurm=SlurmConfig(clusters=("lab",))), START + age_s) == waits


def test_a_snapshot_is_closed_once_its_run_has_long_ended(db):
    tell(db, record_of(elapsed_s=60, ending="running"), slurms_run(state="NODE_FAIL"))
    reconcile(db, NO_SLURM, START + 110)
    assert stored_runs(db)[0].records[0].ending == "running"
    reconcile(db, NO_SLURM, START + 1000)
    (run,) = stored_runs(db)
    assert (run.state, run.elapsed_s, run.records[0].ending) == ("NODE_FAIL", 100, "no_epilog")
    assert "last snapshot" in run.records[0].notes[0]


def test_a_silent_run_is_closed_and_revived_when_its_node_is_heard_again(db):
    snapshot = record_of(elapsed_s=60, ending="running")
    tell(db, snapshot)
    reconcile(db, NO_SLURM, START + 3000)
    assert stored_runs(db)[0].end is None
    reconcile(db, NO_SLURM, START + 4000)
    tell(db, snapshot)
    assert (stored_runs(db)[0].end, stored_runs(db)[0].state) == (START + 60, None)
    tell(db, replace(snapshot, end=START + 5000))
    assert (stored_runs(db)[0].end, stored_runs(db)[0].state) == (None, "RUNNING")
