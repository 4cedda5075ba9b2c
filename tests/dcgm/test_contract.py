"""What the DCGM source does with an engine. These pass on real engines and on the stand-in."""

import time

import pytest
from pytest import approx

from jobgpu.config.node import DcgmConfig
from jobgpu.gpu.dcgm.connection import GPU, GPU_INSTANCE, EngineError
from jobgpu.model.device import Device, Mig
from tests.dcgm.reading import has_activity, read_until, start
from tests.dcgm.simulated_gpus import MIB
from tests.lab import wait_until

pytestmark = pytest.mark.usefixtures("patient")


def test_devices_are_cards_and_compute_instances(start_engine, open_source):
    engine = start_engine("h100 h100:4c2,1,2 a100:3,4")
    devices = {device.uuid: device for device in open_source(engine).devices()}

    split, small, _, three, _ = engine.instances
    assert len(devices) == 3 + 4 + 2
    assert devices[engine.cards[0].uuid] == Device(
        uuid=engine.cards[0].uuid,
        model="Simulated H100",
        minor=0,
        index=0,
        memory_total_bytes=81920 * MIB,
        power_limit_w=700,
        has_gpm=True,
    )
    assert devices[split.uuid(1)].mig == Mig(
        profile="2c.4g.40gb",
        slices=2,
        card_slices=7,
        parent_uuid=engine.cards[1].uuid,
        gpu_instance_id=split.nvml_id,
        compute_instance_id=1,
        layout=(1, 2, 4),
        shares_readings=True,
    )
    one = devices[small.uuid()]
    assert (one.minor, one.sm_count, one.memory_total_bytes) == (1, 16, 10240 * MIB)
    assert (one.mig.profile, one.mig.shares_readings) == ("1g.10gb", False)
    older = devices[three.uuid()]
    assert (older.has_gpm, older.sm_count, older.mig.layout) == (False, 42, (3, 4))


def test_a_run_from_prolog_to_epilog(start_engine, open_source):
    engine = start_engine("h100 h100 h100")
    source, card = open_source(engine), engine.cards[2]
    start(source, "jobgpu-7", engine.cards[0].uuid, card.uuid)
    assert engine.groups()["jobgpu-7"] == [(GPU, 0), (GPU, 2)]
    assert engine.has_record("jobgpu-7")

    before_s = time.time()
    first = source.read([card.uuid], counters=True)[card.uuid]
    between_s = time.time()
    assert first.values["power_w"] == card.power_w
    assert engine.sampled([(GPU, 0), (GPU, 1), (GPU, 2)]) == {(GPU, 0), (GPU, 2)}
    least_s = time.time() - between_s
    last = read_until(source, [card.uuid], has_activity, counters=True)[card.uuid]
    counted_s = (last.counters["energy_j"] - first.counters["energy_j"]) / card.power_w
    assert least_s - 0.01 <= counted_s <= time.time() - before_s + 0.01
    assert (last.source, last.missing, last.processes, last.incidents) == ("dcgm", {}, None, ())
    assert last.values == approx(
        {
            "gpu_util": 0.9,
            "memory_util": 0.3,
            "graphics_active": 0.87,
            "sm_active": 0.82,
            "sm_occupancy": 0.41,
            **{f"{unit}_active": 0.41 for unit in ("tensor", "dram", "fp64", "fp32", "fp16")},
            **{
                f"{bus}_{way}_bytes_s": 100 * MIB
                for bus in ("pcie", "nvlink")
                for way in ("tx", "rx")
            },
            "memory_used_bytes": 8200 * MIB,
            "power_w": 320,
            "temperature_c": 60,
            "sm_clock_mhz": 1980,
        }
    )

    stats = source.stop("jobgpu-7")[card.uuid]
    assert (stats["gpu_util"], stats["power_w"], stats["sm_clock_mhz"]) == (0.9, 320, 1980)
    assert 0 < stats["energy_j"] <= 320 * stats["elapsed_s"]
    wait_until(lambda: not engine.holdings(["jobgpu-7"]), "the engine to hold nothing")
    assert engine.sampled([(GPU, 0), (GPU, 2)]) == set()


def test_a_run_too_short_for_two_samples_has_no_job_stats(start_engine, open_source, monkeypatch):
    # With an hour between samples, the run is too short however slow this machine is.
    for module in ("connection", "job_stats"):
        monkeypatch.setattr(f"jobgpu.gpu.dcgm.{module}.INTERVAL_S", 3600)
    engine = start_engine("h100")
    source = open_source(engine)
    start(source, "jobgpu-1", engine.cards[0].uuid)
    assert engine.has_record("jobgpu-1")
    assert source.stop("jobgpu-1") == {}


def test_job_stats_that_have_lost_their_start_are_dropped(start_engine, open_source):
    engine = start_engine("h100")
    forgetful = DcgmConfig(**engine.settings, job_stats_keep_s=1)
    source = open_source(engine, config=forgetful)
    start(source, "jobgpu-1", engine.cards[0].uuid)
    time.sleep(4.6)
    assert source.stop("jobgpu-1") == {}


def test_56_mig_runs_each_get_their_own_instance(start_engine, open_source):
    engine = start_engine(" ".join(["h100:1,1,1,1,1,1,1"] * 8))
    source = open_source(engine)
    runs = {f"jobgpu-{number}": instance for number, instance in enumerate(engine.instances)}
    for name, instance in runs.items():
        start(source, name, instance.uuid())
    assert engine.groups()["jobgpu-30"] == [(GPU_INSTANCE, 30)]

    uuids = [instance.uuid() for instance in engine.instances]
    readings = read_until(source, uuids, has_activity, counters=True)
    for instance in engine.instances:
        reading = readings[instance.uuid()]
        assert reading.values["sm_active"] == approx(instance.sm_percent / 100)
        assert reading.values["memory_used_bytes"] == 100 * instance.sm_percent * MIB
        assert reading.values["power_w"] == instance.card.power_w
        assert reading.missing["gpu_util"] == reading.missing["pcie_tx_bytes_s"] == "not_supported"
        assert "energy_j" in reading.counters
    assert [source.stop(name) for name in runs] == [{}] * 56
    wait_until(lambda: not engine.holdings(runs), "the engine to hold nothing")


def test_a_shared_entity_is_watched_until_its_last_run_stops(start_engine, open_source):
    engine = start_engine("h100 h100:1,4c2 h100")
    source, card, split = open_source(engine), engine.cards[0].uuid, engine.instances[1]
    shared = [(GPU, 0), (GPU_INSTANCE, 8)]
    start(source, "jobgpu-9", engine.cards[2].uuid)  # keeps the connection, and its watches, open
    for number, uuid in enumerate([card, split.uuid(0), card, split.uuid(1)]):
        start(source, f"jobgpu-{number}", uuid)

    source.stop("jobgpu-0")
    source.stop("jobgpu-1")
    assert engine.sampled(shared) == set(shared)
    readings = read_until(source, [card, split.uuid(1)], has_activity)
    assert readings[split.uuid(1)].values["sm_active"] == approx(split.sm_percent / 100)

    source.stop("jobgpu-2")
    source.stop("jobgpu-3")
    assert engine.sampled(shared) == set()
    assert engine.groups() == {"jobgpu-9": [(GPU, 2)], "jobgpu-health": [(GPU, 2)]}


def test_an_exporter_on_the_same_engine_and_we_do_each_other_no_harm(start_engine, open_source):
    engine = start_engine("h100")
    source, uuid = open_source(engine), engine.cards[0].uuid
    with engine.client() as exporter:
        group = exporter.create_group("exporter")
        exporter.on_group("dcgmGroupAddEntity", group, GPU, 0)
        start(source, "jobgpu-1", uuid)
        exporter.watch(group, (155, 1002), keep_s=1)
        assert read_until(source, [uuid], has_activity)[uuid].values["sm_active"] == approx(0.8)
        source.stop("jobgpu-1")
        assert engine.sampled([(GPU, 0)]) == {(GPU, 0)}
        assert list(engine.groups()) == ["exporter"]


def test_samples_missed_in_a_rest_are_fetched_for_every_run(start_engine, open_source, monkeypatch):
    engine = start_engine("h100 h100 h100")
    source, uuids = open_source(engine), [card.uuid for card in engine.cards]
    for number, uuid in enumerate(uuids):
        start(source, f"jobgpu-{number}", uuid)
    read_until(source, uuids, has_activity)
    histories = []
    monkeypatch.setattr(
        "jobgpu.gpu.dcgm.sampler.weighted_mean",
        lambda samples, since_s: histories.append([sample.value for sample in samples]) or 0.5,
    )
    time.sleep(3.1)
    readings = source.read(uuids, counters=False).values()
    assert [reading.values["sm_active"] for reading in readings] == [0.5] * 3
    assert sorted(history[-2:] for history in histories[:2]) == [
        approx([0.8] * 2),
        approx([0.85] * 2),
    ]


def test_without_the_profiling_module_the_plain_fields_are_read(start_engine, open_source):
    engine = start_engine("a100")
    source, uuid = open_source(engine), engine.cards[0].uuid
    start(source, "jobgpu-1", uuid)
    for paused in (True, False):
        source.pause_profiling(paused)
    reading = source.read([uuid], counters=True)[uuid]
    assert (reading.values["gpu_util"], reading.missing["sm_active"]) == (0.9, "not_supported")


def test_pausing_leaves_hopper_alone(start_engine, open_source):
    engine = start_engine("h100")
    source, uuid = open_source(engine), engine.cards[0].uuid
    source.pause_profiling(True)
    start(source, "jobgpu-1", uuid)
    assert read_until(source, [uuid], has_activity)[uuid].missing == {}


def test_an_unknown_device_costs_no_other(start_engine, open_source):
    engine = start_engine("h100")
    source, uuid = open_source(engine), engine.cards[0].uuid
    start(source, "jobgpu-1", "GPU-gone")
    source.start("jobgpu-2", [Device(uuid=None), Device(uuid="GPU-lost"), Device(uuid=uuid)])
    assert list(source.read(["GPU-gone", "GPU-lost", uuid], counters=True)) == [uuid]
    assert source.stop("jobgpu-1") == source.stop("jobgpu-never-started") == {}


def test_a_card_that_was_bad_before_a_run_is_noted_and_not_blamed(start_engine, open_source):
    engine = start_engine("h100 h100")
    engine.driver.set_faults(1, double_bit=2)
    source, (good, bad) = open_source(engine), (card.uuid for card in engine.cards)
    start(source, "jobgpu-1", good, bad)
    readings = source.read([good, bad], counters=True)
    assert readings[good].incidents == ()
    assert [(i.kind, i.code, i.serious) for i in readings[bad].incidents] == [("health", 4, False)]
    assert readings[bad].incidents[0].message.startswith("From before the job")


def test_a_serious_xid_condemns_only_the_run_that_it_fell_in(start_engine, open_source):
    engine = start_engine("h100 h100")
    source, (other, uuid) = open_source(engine), (card.uuid for card in engine.cards)
    start(source, "jobgpu-1", other)  # keeps the connection, and its health watch, open
    start(source, "jobgpu-2", uuid)
    assert source.read([uuid], counters=True)[uuid].incidents == ()
    engine.driver.set_faults(1, xid=119)
    reading = read_until(source, [uuid], lambda reading: reading.incidents, counters=True)[uuid]
    assert [(i.kind, i.code, i.serious) for i in reading.incidents] == [("xid", 119, True)]

    source.stop("jobgpu-2")
    start(source, "jobgpu-3", uuid)
    with engine.client() as client:
        group = client.create_group("onlooker")
        client.on_group("dcgmGroupAddEntity", group, GPU, 1)
        client.on_group("dcgmHealthSet_v2", group, 0xFFFFFFFF, 1_000_000, 600.0)
        wait_until(lambda: client.on_group("dcgmHealthCheck", group).incidentCount, "its memory")
    assert source.read([uuid], counters=True)[uuid].incidents == ()


def test_xids_and_error_counts_reach_the_run_they_fell_in(start_engine, open_source):
    engine = start_engine("h100 h100")
    source, (other, uuid) = open_source(engine), (card.uuid for card in engine.cards)
    start(source, "jobgpu-1", other)
    start(source, "jobgpu-2", uuid)
    engine.driver.set_faults(1, single_bit=3, replays=5, xid=31)
    reading = read_until(source, [uuid], lambda reading: reading.incidents, counters=True)[uuid]
    assert [(i.kind, i.code, i.serious) for i in reading.incidents] == [("xid", 31, False)]
    assert (reading.counters["ecc_corrected"], reading.counters["pcie_replays"]) == (3, 5)

    source.stop("jobgpu-2")
    start(source, "jobgpu-3", uuid)
    assert [r.incidents for r in source.read([other, uuid], counters=True).values()] == [(), ()]


def test_only_serious_xids_reach_every_instance_of_a_card(start_engine, open_source):
    engine = start_engine("h100:3,3")
    source, uuid = open_source(engine), engine.instances[0].uuid()
    start(source, "jobgpu-1", uuid)
    engine.driver.set_faults(0, xid=31)
    with engine.client() as client:
        group = client.create_group("onlooker")
        client.on_group("dcgmGroupAddEntity", group, GPU, 0)
        wait_until(lambda: client.since(group, (230,), 0), "the first Xid")
    engine.driver.set_faults(0, xid=48)
    reading = read_until(source, [uuid], lambda reading: reading.incidents, counters=True)[uuid]
    assert {(i.code, i.serious) for i in reading.incidents} <= {(48, True), (101, True)}


def test_the_engine_has_the_habits_that_the_source_guards_against(start_engine):
    engine = start_engine("a100")
    with engine.client() as client:
        group = client.create_group("habits")
        client.on_group("dcgmGroupAddEntity", group, GPU, 0)
        client.on_group("dcgmJobStartStats", group, "habits")
        assert client.call("dcgmJobGetStats", "habits").gpus[0].smUtilization.average == 0
        client.watch(group, (155,), keep_s=60)
        with pytest.raises(EngineError) as refusal:
            client.watch(group, (155, 1002), keep_s=60)
        assert refusal.value.status == -33
        assert engine.sampled([(GPU, 0)]) == set()
    wait_until(lambda: not engine.groups(), "the group to go with its connection")
    assert engine.has_record("habits")
