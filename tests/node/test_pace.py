"""A run whose GPUs have long been busy is read less often, and loses no time or work by it."""

from collections import Counter

import pytest
from pytest import approx

from jobgpu.gpu.replay import ReplaySource
from jobgpu.gpu.trace import Poll
from jobgpu.model.reading import Reading
from tests.builders import BUSY, IDLE

SPINNING = BUSY | {"sm_active": 0.1, "tensor_active": 0.0, "dram_active": 0.0}


def reads_in(bench, seconds):
    """How often each card is read, in the order of the cards."""
    reads, read = Counter(), bench.source.read
    bench.source.read = lambda uuids, **options: reads.update(uuids) or read(uuids, **options)
    bench.run_for(seconds)
    del bench.source.read
    return [reads[card.uuid] for card in bench.source.cards]


def test_only_a_run_whose_gpus_are_all_busy_rests(bench):
    bench.source.set(2, values=IDLE)
    bench.hook("prolog", 1, "0")
    bench.hook("prolog", 2, "1,2")
    assert reads_in(bench, 118) == approx([118, 118, 118, 0], abs=1)
    bench.run_for(5)
    resting, *others = reads_in(bench, 60)
    assert 11 <= resting <= 21
    assert others == approx([60, 60, 0], abs=1)


@pytest.mark.parametrize("values", [IDLE, SPINNING, BUSY | {"gpu_util": 0.7}, {}])
def test_anything_but_work_ends_the_rest_at_the_next_reading(bench, values):
    bench.hook("prolog")
    bench.run_for(150)
    bench.source.set(0, values=values)
    bench.run_for(5.2)
    bench.source.set(0, values=BUSY)
    assert reads_in(bench, 100)[0] == approx(100, abs=1)


def test_the_agent_sleeps_through_a_rest_until_another_job_starts(bench):
    bench.hook("prolog", 1, "0")
    bench.run_for(150)
    waits_s = []
    for _ in range(5):
        waits_s.append(bench.agent.step() - bench.clock.uptime_s())
        bench.clock.advance(waits_s[-1] + 1e-6)
    assert all(2.99 < wait_s <= 5 for wait_s in waits_s[1:])
    assert len({round(wait_s, 3) for wait_s in waits_s[1:]}) > 1
    bench.hook("prolog", 2, "1")
    resting, new, *_ = reads_in(bench, 20)
    assert resting <= 8
    assert new == approx(20, abs=1)


@pytest.mark.parametrize(("late_s", "lost_s"), [(3.5, 0), (9, 9)])
def test_a_resting_runs_reading_may_be_as_late_as_any_other(bench, late_s, lost_s):
    bench.hook("prolog")
    bench.run_for(150)
    bench.clock.advance(bench.agent.step() - bench.clock.uptime_s() + late_s)
    bench.run_for(10)
    bench.hook("epilog")
    (record,) = bench.records()
    unmeasured_s = record.end - record.start - record.summaries[0].breakdown_s.measured
    assert unmeasured_s == approx(lost_s and lost_s + 4, abs=1.2 if lost_s else 0.2)


def test_a_snapshot_of_a_resting_run_has_no_unmeasured_end(bench):
    bench.source.set(1, values=IDLE)
    bench.hook("prolog", 1, "0")
    bench.hook("prolog", 2, "1")
    for _ in range(3):
        bench.run_for(150)
        snapshot = bench.records(snapshots=True)[0]
        measured_s = snapshot.summaries[0].breakdown_s.measured
        assert measured_s == approx(snapshot.end - snapshot.start, abs=0.01)


@pytest.mark.parametrize("pause_s", [1, 3, 10])
def test_pauses_that_begin_in_a_rest_are_counted_whole(bench, pause_s):
    stretches = [(BUSY, 201.3), (IDLE, pause_s)]
    polls = [Poll(seconds, Reading(source="replay", values=v)) for v, seconds in stretches]
    bench.source = ReplaySource([polls], "n1", bench.clock.uptime_s)
    bench.restart()
    bench.hook("prolog")
    bench.run_for(3 * (201.3 + pause_s) + 20)
    bench.hook("epilog")
    (summary,) = bench.records()[0].summaries
    measured_s = summary.breakdown_s.measured
    assert (1 - summary.mean("gpu_util")) * measured_s == approx(3 * pause_s, abs=0.1)
