"""Engines that are absent, frozen, restarted or full, and readers that die. Also a contract."""

import contextlib
import subprocess
import sys
import time

import msgspec
import pytest

from jobgpu.config.node import DcgmConfig
from jobgpu.gpu.combined import CombinedSource
from jobgpu.gpu.dcgm.connection import GPU, EngineError
from jobgpu.gpu.source import SourceError
from jobgpu.model.device import Device
from jobgpu.model.reading import Process, Reading
from tests.dcgm.reading import has_activity, read_until, start
from tests.lab import wait_until

DYING_READER = """
import os, sys, msgspec, pathlib
from jobgpu.config.node import DcgmConfig
from jobgpu.gpu.dcgm import source as module
from jobgpu.model.device import Device
module.DEADLINE_S = 60
config = msgspec.json.decode(sys.argv[1], type=DcgmConfig)
source = module.DcgmSource(config, pathlib.Path(sys.argv[2]))
source.start("jobgpu-1", [Device(uuid=sys.argv[3])])
source.start("jobgpu-2", [Device(uuid=sys.argv[3])])
source.pause_profiling(True)
os._exit(0)
"""


def let_a_reader_die(engine, state_dir):
    """It leaves two runs on the first card, and profiling paused."""
    settings = msgspec.json.encode(engine.config)
    command = [sys.executable, "-c", DYING_READER, settings, state_dir, engine.cards[0].uuid]
    subprocess.run(command, check=True)


class SteadyNvml:
    """Figures unlike the engine's, so that a test can tell whose it got."""

    def __init__(self, *, has_gpm=True):
        self.has_gpm = has_gpm
        self.runs = set()

    def devices(self):
        return [Device(uuid="GPU-from-nvml")]

    def start(self, run_name, devices):
        self.runs.add(run_name)

    def read(self, uuids, *, counters, gpm=True):
        profiled = gpm and self.has_gpm
        reading = Reading(
            source="nvml",
            values={"gpu_util": 0.5, "power_w": 1} | ({"sm_active": 0.25} if profiled else {}),
            missing={}
            if profiled
            else {"sm_active": "no_data" if self.has_gpm else "not_supported"},
            processes=(Process(1234),),
            counters={"energy_j": 7} if counters else {},
        )
        return dict.fromkeys(uuids, reading)

    def stop(self, run_name):
        self.runs.discard(run_name)
        return {}

    def close(self):
        self.runs.clear()


class NoDriver(SteadyNvml):
    def devices(self, *_):
        raise SourceError("no driver")

    start = devices

    def read(self, uuids, *, counters, gpm=True):
        return {}


@pytest.fixture
def combine(cleanup, tmp_path):
    def combine(config, nvml):
        return cleanup.enter_context(contextlib.closing(CombinedSource(config, nvml, tmp_path)))

    return combine


def from_dcgm(reading):
    return reading.source == "dcgm" and has_activity(reading)


def test_each_source_gives_what_it_knows_best(start_engine, combine, monkeypatch):
    engine, nvml = start_engine("h100"), SteadyNvml()
    source, uuid = combine(engine.config, nvml), engine.cards[0].uuid
    assert source.devices() == nvml.devices()
    start(source, "jobgpu-1", uuid)
    reading = read_until(source, [uuid], from_dcgm)[uuid]
    assert [reading.values[name] for name in ("gpu_util", "sm_active", "power_w")] == [
        0.5,
        0.8,
        300,
    ]
    assert (reading.processes, reading.missing) == ((Process(1234),), {})
    # A run's last read comes before the engine's next sample.
    monkeypatch.setattr("jobgpu.gpu.combined._EARLY_S", 600)
    last = read_until(source, [uuid], from_dcgm, counters=True)[uuid]
    assert last.values["sm_active"] == 0.25
    assert (last.counters["energy_j"], last.counters["ecc_corrected"]) == (7, 0)
    source.stop("jobgpu-1")
    assert nvml.runs == set()


def test_without_bindings_it_is_nvml(combine, tmp_path):
    nvml = SteadyNvml(has_gpm=False)
    source = combine(
        DcgmConfig(address=f"unix://{tmp_path}/none", bindings_dir=str(tmp_path)), nvml
    )
    start(source, "jobgpu-1", "GPU-1")
    assert source.read(["GPU-1"], counters=False) == nvml.read(["GPU-1"], counters=False)
    assert source.stop("jobgpu-1") == {}


def test_dcgm_works_without_nvml(start_engine, combine, patient):
    engine = start_engine("h100")
    source, uuid = combine(engine.config, NoDriver()), engine.cards[0].uuid
    source.start("jobgpu-1", source.devices())
    assert read_until(source, [uuid], from_dcgm)[uuid].values["gpu_util"] == 0.9
    engine.kill()
    assert source.read([uuid], counters=True) == {}
    with pytest.raises(SourceError, match="no driver; and no DCGM host engine answers at unix:"):
        source.devices()


def test_nvml_covers_for_an_engine_that_is_absent_and_then_killed(start_engine, combine):
    engine = start_engine("h100")
    engine.kill()
    source, uuid = combine(engine.config, SteadyNvml()), engine.cards[0].uuid
    start(source, "jobgpu-1", uuid)
    for _ in range(2):
        reading = source.read([uuid], counters=True)[uuid]
        assert (reading.source, reading.values["sm_active"]) == ("nvml", 0.25)
        engine.start()
        read_until(source, [uuid], from_dcgm)
        assert engine.groups()["jobgpu-1"] == [(GPU, 0)]
        engine.kill()
    assert source.stop("jobgpu-1") == {}


def test_activity_that_only_dcgm_has_is_missing_because_it_failed(start_engine, combine):
    engine = start_engine("a100")
    engine.kill()
    source, uuid = combine(engine.config, SteadyNvml(has_gpm=False)), engine.cards[0].uuid
    start(source, "jobgpu-1", uuid)
    assert source.read([uuid], counters=False)[uuid].missing == {"sm_active": "source_failed"}


def test_an_engine_restarted_between_jobs_serves_the_next_prolog(
    start_engine, open_source, patient
):
    engine = start_engine("h100")
    source = open_source(engine)
    devices = source.devices()
    engine.kill()
    engine.start()
    source.start("jobgpu-1", devices)
    assert engine.has_record("jobgpu-1")


def test_a_frozen_engine_holds_nothing_up_and_is_put_right_on_thawing(start_engine, combine):
    engine = start_engine("h100 h100")
    source, (first, second) = combine(engine.config, SteadyNvml()), (c.uuid for c in engine.cards)
    start(source, "jobgpu-1", first)
    read_until(source, [first], from_dcgm)

    engine.freeze()
    assert source.read([first], counters=True)[first].source == "nvml"
    start(source, "jobgpu-2", second)
    assert source.stop("jobgpu-1") == {}
    assert source.read([second], counters=False)[second].source == "nvml"

    engine.thaw()
    read_until(source, [second], from_dcgm)
    assert "jobgpu-1" not in engine.holdings(["jobgpu-1"])
    assert engine.groups()["jobgpu-2"] == [(GPU, 1)]


def test_an_engine_frozen_from_the_start_is_used_once_it_is_replaced(start_engine, combine):
    engine = start_engine("h100")
    engine.freeze()
    source, uuid = combine(engine.config, SteadyNvml()), engine.cards[0].uuid
    start(source, "jobgpu-1", uuid)
    assert source.read([uuid], counters=False)[uuid].source == "nvml"
    engine.kill()
    engine.start()
    assert read_until(source, [uuid], from_dcgm)[uuid].values["sm_active"] == 0.8


def test_a_run_waits_on_nvml_for_a_free_group(start_engine, combine, monkeypatch):
    monkeypatch.setattr("jobgpu.gpu.dcgm.session.RETRY_S", 0.2)
    engine = start_engine("h100")
    source, uuid = combine(engine.config, SteadyNvml()), engine.cards[0].uuid
    with engine.client() as hoarder:
        with pytest.raises(EngineError):
            for number in range(100):
                hoarder.create_group(f"hoard-{number}")
        start(source, "jobgpu-1", uuid)
        assert source.read([uuid], counters=True)[uuid].source == "nvml"
        assert not engine.has_record("jobgpu-1")
    assert read_until(source, [uuid], from_dcgm)[uuid].values["sm_active"] == 0.8


def test_only_what_a_dead_reader_left_is_cleared(start_engine, open_source, tmp_path, patient):
    engine = start_engine("h100")
    uuid = engine.cards[0].uuid
    start(open_source(engine, node="n2"), "jobgpu-3", uuid)
    let_a_reader_die(engine, tmp_path / "n1")
    assert engine.has_record("jobgpu-1")

    source = open_source(engine, node="n1")
    start(source, "jobgpu-2", uuid)
    start(source, "jobgpu-3", uuid)  # the other node's record has this name
    assert [engine.has_record(f"jobgpu-{number}") for number in (1, 2, 3)] == [False, True, True]
    time.sleep(2.1)
    assert source.stop("jobgpu-2") == {}, "its job stats lack the time before the new reader"
    assert source.stop("jobgpu-3") == {}
    assert [engine.has_record(f"jobgpu-{number}") for number in (2, 3)] == [False, True]


def test_closing_leaves_nothing(start_engine, open_source, patient):
    engine = start_engine("h100")
    source = open_source(engine)
    start(source, "jobgpu-1", engine.cards[0].uuid)
    source.close()
    wait_until(lambda: not engine.holdings(["jobgpu-1"]), "the engine to hold nothing")


def test_a_run_is_read_though_no_note_can_be_written(start_engine, open_source, tmp_path, patient):
    engine = start_engine("h100")
    (tmp_path / "n1").touch()
    source, uuid = open_source(engine, node="n1"), engine.cards[0].uuid
    start(source, "jobgpu-1", uuid)
    assert source.read([uuid], counters=False)[uuid].values["gpu_util"] == 0.9
    assert not engine.has_record("jobgpu-1")
