"""Blanks, means, job stats and addresses, with no engine."""

from types import SimpleNamespace as Row

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from jobgpu.config.node import DcgmConfig
from jobgpu.gpu.dcgm.connection import FieldValue
from jobgpu.gpu.dcgm.fields import DOUBLE_BLANK, INT32_BLANK, INT64_BLANK, METRIC_OF, blank_reason
from jobgpu.gpu.dcgm.job_stats import valid_stats
from jobgpu.gpu.dcgm.sampler import Sampler, weighted_mean
from jobgpu.gpu.dcgm.watches import Watch
from jobgpu.model.metrics import METRICS


def test_every_metric_has_a_field():
    assert sorted(name for name, _ in METRIC_OF.values()) == sorted(METRICS)


@pytest.mark.parametrize("blank", [INT64_BLANK, DOUBLE_BLANK])
def test_blanks_have_reasons(blank):
    reasons = [blank_reason(blank + step) for step in range(-1, 4)]
    assert reasons == [None, "no_data", "no_data", "not_supported", "no_permission"]


def test_a_large_counter_is_not_taken_for_a_double_blank():
    assert blank_reason(2**50) is None


def samples(*pairs):
    return [FieldValue((1, 0), 1002, at_s, value) for at_s, value in pairs]


def test_a_mean_weighs_time_and_skips_blanks_and_what_was_seen():
    history = samples((10, 1.0), (11, 0.2), (12, DOUBLE_BLANK), (15, 0.6))
    assert weighted_mean(history, since_s=10) == approx((0.2 + 3 * 0.6) / 4)
    assert weighted_mean(history[2:3], since_s=10) is None


@given(st.dictionaries(st.integers(1, 100), st.floats(0, 1), min_size=1))
def test_a_mean_lies_among_its_samples(values):
    mean = weighted_mean(samples(*sorted(values.items())), since_s=0)
    assert min(values.values()) - 1e-9 <= mean <= max(values.values()) + 1e-9


@pytest.mark.parametrize(("has_gpm", "activity"), [(True, 0.5), (False, 1 / 3)])
def test_a_sample_in_which_slower_work_began_is_a_share_of_time(has_gpm, activity):
    """The second half of its second is work, at half the clock."""
    gpu, newest = (1, 0), []
    watch = Watch(1, whole_gpus=True, has_gpm=has_gpm, cards=frozenset())
    sampler = Sampler(Row(latest=lambda *_: newest), Row(of={gpu: watch}, paused=False))
    sampler.follow(0)
    for at_s, util, clock_mhz, cycles in ((1, 0, 1980, 0.0), (2, 100, 990, 1 / 3)):
        values = {203: util, 100: clock_mhz, 1001: cycles, 1002: cycles}
        newest[:] = [FieldValue(gpu, field, at_s, value) for field, value in values.items()]
        readings = [sampler.read([gpu], at_s + later_s)[gpu] for later_s in (0.1, 0.9)]
    assert [reading.values["sm_active"] for reading in readings] == approx([activity] * 2)


def usage(**changes):
    steady = Row(average=90, maxValue=100)
    fields = {
        "startTime": 0,
        "endTime": 100_000_000,
        "energyConsumed": 29_700_000,
        "powerUsage": Row(average=300.0),
        "smUtilization": steady,
        "memoryUtilization": steady,
        "smClock": Row(average=1980, maxValue=1980),
        "maxGpuMemoryUsed": 0,
    }
    return Row(**fields | changes)


@pytest.mark.parametrize(
    "flaw",
    [
        {"energyConsumed": INT64_BLANK},
        {"energyConsumed": -8980},
        {"energyConsumed": 9_900_000},
        {"powerUsage": Row(average=DOUBLE_BLANK)},
        {"powerUsage": Row(average=0.0)},
    ],
)
def test_job_stats_without_the_whole_job_are_dropped(flaw):
    assert valid_stats(usage())["energy_j"] == 29_700
    assert valid_stats(usage(**flaw)) == {}


def test_job_stats_leave_out_what_dcgm_did_not_know():
    unknown = Row(average=0, maxValue=INT32_BLANK + 2)
    assert not valid_stats(usage(smUtilization=unknown)).keys() & {
        "gpu_util",
        "largest_process_bytes",
    }
    assert valid_stats(usage(maxGpuMemoryUsed=5))["largest_process_bytes"] == 5


@pytest.mark.parametrize(
    ("address", "endpoint"),
    [
        ("unix:///run/dcgm.sock", "/run/dcgm.sock"),
        ("localhost", ("localhost", 5555)),
        ("tcp://127.0.0.1:5556", ("127.0.0.1", 5556)),
        ("[::1]:5555", ("[::1]", 5555)),
    ],
)
def test_addresses(address, endpoint):
    assert DcgmConfig(address=address).endpoint() == endpoint


@pytest.mark.parametrize("address", ["", "/run/dcgm.sock", "unix://run", "host:0", "host:70000"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ValueError, match="'host:port' or 'unix:///path'"):
        DcgmConfig(address=address)
