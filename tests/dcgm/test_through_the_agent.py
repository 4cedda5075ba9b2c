"""The real hooks and agent over an engine. benchmarks/dcgm.py does some of this at full size."""

import os
import time

import pytest
from pytest import approx

from jobgpu.gpu.dcgm.connection import GPU
from tests.dcgm.engine import REAL_DCGM
from tests.dcgm.node import Node
from tests.lab import wait_until


def wait_for_group(engine, job):
    wait_until(lambda: f"jobgpu-{job}" in engine.groups(), f"job {job}'s group")


def test_a_job_outlives_its_engine(start_engine):
    engine = start_engine("h100 h100")
    with Node(engine) as node:
        node.prolog(1, {1: engine.cards[1].uuid})
        wait_for_group(engine, 1)
        assert engine.groups()["jobgpu-1"] == [(GPU, 1)]
        time.sleep(3.2)
        engine.kill()
        time.sleep(3.2)
        engine.start()
        wait_for_group(engine, 1)
        node.epilog(1)
        record = node.records(1)[1]
        wait_until(lambda: not engine.holdings(["jobgpu-1"]), "the engine to hold nothing")
    (summary,) = record.summaries
    assert summary.sources_s.keys() == {"dcgm", "nvml"}
    assert summary.mean("sm_active") == approx(0.81)
    assert summary.metrics["sm_active"].measured_s > record.end - record.start - 5
    assert (summary.energy_basis, summary.dcgm_stats) == ("counter", {})


def test_mig_jobs_with_dcgm_alone_and_an_agent_that_is_killed(start_engine):
    engine = start_engine("h100:1,2,4c2")
    small, medium, split = engine.instances
    held = [(small, 0), (medium, 0), (split, 0), (split, 1)]
    with Node(engine, nvml=False) as node:
        for job, (instance, compute) in enumerate(held):
            node.prolog(job, {job: instance.uuid(compute)})
        wait_for_group(engine, 3)
        node.kill_agent()
        assert engine.has_record("jobgpu-0")
        node.epilog(0)
        wait_for_group(engine, 3)
        time.sleep(3.2)
        for job in (1, 2, 3):
            node.epilog(job)
        records = node.records(4)
        names = [f"jobgpu-{job}" for job in range(4)]
        wait_until(lambda: not engine.holdings(names), "the engine to hold nothing")
    summaries = [records[job].summaries[0] for job in range(4)]
    assert [summary.share for summary in summaries] == approx([1 / 7, 2 / 7, 2 / 7, 2 / 7])
    for summary, (instance, _) in zip(summaries[1:], held[1:], strict=True):
        assert (summary.source, summary.util_metric) == ("dcgm", "graphics_active")
        assert summary.mean("sm_active") == approx(instance.sm_percent / 100)


@pytest.mark.skipif(bool(REAL_DCGM), reason="only the stand-in plays the profiling module")
def test_profiling_jobs_are_counted_and_their_neighbour_is_told_why(start_engine):
    engine = start_engine("a100 a100 a100", profiling_module=True)
    with Node(engine, allow_profiling=True) as node:
        for job, comment in enumerate(["jobgpu:profiling", "jobgpu:profiling", ""]):
            node.prolog(job, {job: engine.cards[job].uuid}, comment)
        node.epilog(0)
        node.records(1)
        assert engine.is_paused()
        node.epilog(1)
        wait_until(lambda: not engine.is_paused(), "profiling to resume")
        node.epilog(2)
        neighbour = node.records(3)[2].summaries[0]
    assert neighbour.missing["sm_active"] == "paused_for_profiling"


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="NVML would list the real GPUs")
def test_a_job_under_slurm_is_reported_from_dcgm(start_engine, site):
    engine = start_engine("h100 h100 h100 h100")
    site.configure(gpu={"source": "dcgm"}, dcgm=engine.settings)
    job = site.lab.run_job("--gres=gpu:1", "--nodelist=n1", script="sleep 4")
    run = site.wait_stored(job)
    (device,) = run["devices"]
    assert (device["source"], device["uuid"]) == ("dcgm", engine.cards[0].uuid)
    assert run["sm_active"] == approx(0.8)
    wait_until(lambda: not engine.holdings([f"jobgpu-{job}"]), "the engine to hold nothing")
