"""One contract for replay, NVML on a simulated driver and, with JOBGPU_TEST_GPU=1, a real GPU."""

import ctypes
import os
import time
from contextlib import closing
from types import SimpleNamespace

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from jobgpu.gpu.cycles import Moment, by_time, moment_of
from jobgpu.gpu.nvml.source import NvmlSource
from jobgpu.gpu.nvml.watch import UtilBuffer, held_mean
from jobgpu.gpu.replay import ReplaySource
from jobgpu.gpu.source import SourceError
from jobgpu.gpu.trace import load_trace
from jobgpu.gpu.xid import xid_incident
from jobgpu.model.metrics import COUNTERS, METRICS
from jobgpu.system.clock import SteppedClock
from jobgpu.system.files import TRACES_DIR
from tests.dcgm.driver import SimulatedDriver

TRAINING = load_trace(TRACES_DIR / "training.csv")
REAL = [pytest.param("real", marks=pytest.mark.gpu)] if os.environ.get("JOBGPU_TEST_GPU") else []


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    def simulate(gpus):
        driver = SimulatedDriver(tmp_path, gpus)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(driver.library())))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return driver

    return simulate


@pytest.fixture(params=["replay", "simulated", *REAL])
def source(request, simulate):
    if request.param == "simulated":
        simulate("h100 h100")
    replay = request.param == "replay"
    with closing(ReplaySource([TRAINING], "n1", time.monotonic) if replay else NvmlSource()) as it:
        yield it


def read_all(source, devices):
    source.start("jobgpu-1", devices)
    time.sleep(0.3)
    return source.read([device.uuid for device in devices], counters=True)


def test_devices_are_told_apart(source):
    devices = source.devices()
    assert len({device.uuid for device in devices}) == len(devices) > 0
    assert all(device.minor is not None and device.memory_total_bytes for device in devices)


def test_every_metric_has_a_possible_value_or_a_reason(source):
    (reading,) = read_all(source, source.devices()[:1]).values()
    assert reading.values.keys() ^ reading.missing.keys() == METRICS.keys()
    assert {"gpu_util", "sm_active", "power_w", "memory_used_bytes"} <= reading.values.keys()
    assert all(0 <= value <= METRICS[name].limit for name, value in reading.values.items())
    assert reading.processes is not None


def test_counters_come_when_asked_for_and_energy_follows_power(source):
    device = source.devices()[0]
    first = read_all(source, [device])[device.uuid]
    start_s = time.monotonic()
    assert source.read([device.uuid], counters=False)[device.uuid].counters == {}
    time.sleep(1)
    second = source.read([device.uuid], counters=True)[device.uuid]
    assert second.counters.keys() <= COUNTERS.keys()
    watts = (second.counters["energy_j"] - first.counters["energy_j"]) / (
        time.monotonic() - start_s
    )
    assert watts == approx(second.values["power_w"], rel=0.5)


def test_a_device_is_read_until_its_last_run_stops_and_can_start_again(source):
    device = source.devices()[0]
    for _ in range(2):
        source.start("jobgpu-1", [device])
        source.start("jobgpu-2", [device])
        source.stop("jobgpu-1")
        assert list(source.read([device.uuid, "GPU-unknown"], counters=False)) == [device.uuid]
        source.stop("jobgpu-2")
        assert source.read([device.uuid], counters=False) == {}


def test_each_kind_of_device_gives_what_it_has(simulate):
    driver = simulate("h100 a100 h100:1,4c2 a100:3,4")
    with closing(NvmlSource()) as source:
        devices = {device.uuid: device for device in source.devices()}
        readings = read_all(source, list(devices.values()))
    hopper, ampere = (readings[each.uuid] for each in driver.cards[:2])
    assert (hopper.values["sm_active"], hopper.missing) == (approx(0.8), {})
    assert (ampere.values["gpu_util"], ampere.missing["sm_active"]) == (
        approx(0.9),
        "not_supported",
    )
    small, divided, old, _ = driver.instances
    assert readings[small.uuid()].values["sm_active"] == approx(small.sm_percent / 100)
    assert readings[small.uuid()].missing == dict.fromkeys(
        ("gpu_util", "memory_util"), "not_supported"
    )
    half = devices[divided.uuid(1)]
    assert (half.mig.profile, half.share, half.sm_count) == ("2c.4g.40gb", 2 / 7, 32)
    assert (half.mig.layout, half.mig.shares_readings) == ((1, 4), True)
    assert set(readings[old.uuid()].values) >= {"memory_used_bytes", "power_w"}


def test_an_old_driver_costs_only_what_it_lacks(simulate, monkeypatch):
    simulate("a100")
    find = pynvml._nvmlGetFunctionPointer

    def as_in_470(name):
        if any(part in name for part in ("Processes_v3", "MemoryInfo_v2", "Gpm")):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return find(name)

    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", as_in_470)
    with closing(NvmlSource()) as source:
        (reading,) = read_all(source, source.devices()).values()
    assert (reading.values["gpu_util"], reading.processes) == (approx(0.9), None)


def test_where_the_system_shares_a_cards_memory_only_processes_count(simulate, monkeypatch):
    """On GH200, NVML's used memory has the page cache in it."""
    simulate("h100")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetNumaNodeId", lambda card: 1)
    with closing(NvmlSource()) as source:
        (reading,) = read_all(source, source.devices()).values()
    assert (reading.values["memory_used_bytes"], reading.processes) == (0, ())


@pytest.mark.parametrize(
    ("xids", "serious", "the_cards"),
    [
        ((11, 13, 31, 32, 69, 137), False, False),
        ((46, 62, 109, 110, 119, 136, 143, 150, 155), True, True),
        (range(144, 150), False, True),
    ],
)
def test_xids_point_where_nvidias_catalogue_says(xids, serious, the_cards):
    assert {(i.serious, i.is_fault) for i in map(xid_incident, xids)} == {(serious, the_cards)}


def test_an_xid_reaches_only_its_own_card(simulate):
    driver = simulate("h100 h100")
    with closing(NvmlSource()) as source:
        devices = source.devices()
        source.start("jobgpu-1", devices)
        driver.set_faults(1, xid=79, double_bit=2)
        good, bad = source.read([device.uuid for device in devices], counters=True).values()
    assert (good.incidents, good.counters["ecc_uncorrected"]) == ((), 0)
    assert ([(i.code, i.serious) for i in bad.incidents], bad.counters["ecc_uncorrected"]) == (
        [(79, True)],
        2,
    )


def test_a_missing_driver_is_a_clear_error(monkeypatch):
    def absent():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", absent)
    with pytest.raises(SourceError, match="Not Found"):
        NvmlSource().devices()


@given(st.lists(st.floats(0, 1), min_size=12, max_size=30), st.floats(0.01, 1.9))
def test_where_the_buffer_is_cut_makes_no_difference(values, cut):
    samples = [(0.2 * n, value) for n, value in enumerate(values)]
    parts = held_mean(samples, 0, cut) * cut + held_mean(samples, cut, 2) * (2 - cut)
    assert parts == approx(0.2 * sum(values[:10]), abs=1e-9)
    assert held_mean(samples, 3600, 3601) is None


@given(st.integers(2, 40), st.integers(1, 39), st.floats(0, 1))
def test_bursts_that_polls_miss_still_count_in_a_long_run(period, busy, phase):
    def util(sample):
        return int(sample % period < busy)

    class Buffer(UtilBuffer):
        def _samples(self):
            return [(n / 5, util(n)) for n in range(int(now * 5) - 70, int(now * 5) + 1)]

    buffer, total = Buffer(None, None, phase), 0
    for second in range(1, 1201):
        now = phase + second
        total += buffer.mean(now, util(int(now * 5)), drain=second % 30 == 0)
    truth = held_mean([(n / 5, util(n)) for n in range(6006)], phase, now)
    assert total / 1200 == approx(truth, abs=0.01)


@pytest.mark.parametrize(("counted", "util"), [(0.995, 1), (0.98, 0.5), (None, 0.5)])
def test_a_poll_stands_for_a_long_window_only_if_the_cards_counter_agrees(counted, util):
    class Buffer(UtilBuffer):
        def _samples(self):
            return [(n / 5, int(not 1005 <= n < 1015)) for n in range(950, 1021)]

    buffer = Buffer(None, None, 0)
    for now in range(4, 201, 4):
        assert buffer.mean(now, 1, 0.995, drain=False) == 1
    assert buffer.mean(204, 1, counted, drain=False) == approx(util)


@given(st.floats(0, 1), st.floats(900, 1979), st.booleans())
def test_work_at_a_lower_clock_gets_its_share_of_the_time(share, clock_mhz, begins):
    cycles = share * clock_mhz / (share * clock_mhz + (1 - share) * 1980)
    counted = {"graphics_active": cycles, "sm_active": 0.9 * cycles, "dram_active": 0.2}
    idle, busy = Moment(0, 1980), Moment(1, clock_mhz)
    assert by_time(counted, *((idle, busy) if begins else (busy, idle))) == approx(
        {"graphics_active": share, "sm_active": 0.9 * share, "dram_active": 0.2}
    )


def test_a_card_that_wakes_up_is_taken_to_do_so_half_way():
    """It idles for 0.8 s, half of that at 345 MHz, and then works for 0.2 s."""
    cycles = 0.2 * 1500 / (0.6 * 1500 + 0.4 * 345)
    corrected = by_time({"graphics_active": cycles}, Moment(0, 345), Moment(1, 1500))
    assert corrected == approx({"graphics_active": 0.2})


@pytest.mark.parametrize("start", [Moment(0.9, 1980), moment_of(0, 0), moment_of(None, 1980)])
def test_without_an_edge_of_the_work_a_windows_clocks_correct_nothing(start):
    counted = {"graphics_active": 0.5, "sm_active": 0.4}
    assert by_time(counted, start, Moment(1, 1400)) == counted


def test_a_watch_corrects_by_the_clocks_that_it_polled(simulate, monkeypatch):
    simulate("h100")
    with closing(NvmlSource()) as source:
        (device,) = source.devices()
        plain = read_all(source, [device])[device.uuid].values
        idle = SimpleNamespace(gpu=0, memory=0)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda card: idle)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda card, kind: 2 * 1980)
        corrected = source.read([device.uuid], counters=False)[device.uuid].values
    worked = plain["graphics_active"]
    assert corrected["sm_active"] == approx(0.8 / (worked + (1 - worked) / 2))
    assert corrected["sm_active"] > plain["sm_active"]


def test_replay_gives_a_traces_means_at_any_pace():
    clock = SteppedClock(0)
    source = ReplaySource([TRAINING], "n1", clock.uptime_s)
    source.start("jobgpu-1", source.devices())
    step_s = sum(poll.window_s for poll in TRAINING) / 20
    values = []
    for _ in range(40):
        clock.advance(step_s)
        (reading,) = source.read(["GPU-replay-n1-0"], counters=False).values()
        values.append(reading.values["sm_active"])
    assert sum(values) / 40 == approx(0.442, abs=0.002)
