"""From Slurm's numbers to UUIDs. The commands' output is as Slurm 22.05 and 26.05 print it."""

from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobgpu import JobgpuError
from jobgpu.config.slurm import SlurmConfig
from jobgpu.model.device import Mig, mig_named
from jobgpu.scheduler import gres
from jobgpu.scheduler.allocation import Resolver
from jobgpu.scheduler.commands import SlurmError
from jobgpu.scheduler.hook_env import job_in
from jobgpu.scheduler.job_gres import parse_granted
from jobgpu.system.clock import SteppedClock
from tests.builders import card
from tests.lab import wait_until

CAPS = "/dev/nvidia-caps/nvidia-cap"


def line(files, name="gpu", kind="a100", count=1):
    return f"slurmd: Gres Name={name} Type={kind} Count={count} Index=9 ID=1 File={files} (null)\n"


def details(listed, name="train"):
    return (
        f"JobId=1 JobName={name}\n   JobState=RUNNING\n   JOB_GRES=gpu:2\n"
        f"     Nodes=n0 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:3)\n"
        f"     Nodes=n[1-2] CPU_IDs=1 Mem=0 GRES={listed}\n   MinCPUsNode=1\n"
    )


def instance(gpu_instance_id, slices):
    mig = Mig(
        profile=f"{slices}g.{5 * slices}gb",
        slices=slices,
        card_slices=7,
        parent_uuid="GPU-test-0",
        gpu_instance_id=gpu_instance_id,
        compute_instance_id=0,
    )
    return card(0, uuid=f"MIG-{gpu_instance_id}", mig=mig)


MIXED = [card(0), instance(1, 3), instance(9, 1), card(1)]
MIG_FILES = [f"/dev/nvidia0,{CAPS}84,{CAPS}85", f"/dev/nvidia0,{CAPS}12,{CAPS}13"]


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    minors = tmp_path / "mig-minors"
    minors.write_text(
        "config 1\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\n"
        "gpu0/gi9/access 84\ngpu0/gi9/ci0/access 85\n"
    )
    monkeypatch.setattr(gres, "MIG_MINORS", minors)

    def resolve(devices, gpus, table=None, job=None, **env):
        for command, text in (("slurmd", table), ("scontrol", job), ("squeue", "1 1\n")):
            (tmp_path / f"{command}.txt").write_text(text or "")
            (tmp_path / command).write_text(f'#!/bin/sh\ncat "$0.txt"; exit {int(text is None)}\n')
            (tmp_path / command).chmod(0o755)
        env |= {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": gpus, "SLURM_CONF": f"{tmp_path}/slurm.conf"}
        return Resolver(SlurmConfig(bin_dirs=(str(tmp_path),)), "n1").resolve(job_in(env), devices)

    return resolve


def uuids(allocation):
    return [slot.device.uuid for slot in allocation.slots]


def test_slurms_number_is_neither_the_minor_nor_nvmls_index(resolve):
    devices = [card(minor, index=index) for index, minor in enumerate((2, 0, 3, 1))]
    table = line("/dev/nvidia3") + line("/dev/nvidia1")
    allocation = resolve(devices, "0", table, CUDA_VISIBLE_DEVICES="0")
    assert (uuids(allocation), allocation.doubt) == (["GPU-test-3"], None)


def test_a_line_of_gres_conf_can_be_several_gpus(resolve):
    table = line("/dev/nvidia[0-1,3]", count=3) + line("/dev/nvidia2,/dev/nvidia4", count=2)
    allocation = resolve([card(minor) for minor in range(5)], "1,2,3", table)
    assert uuids(allocation) == ["GPU-test-1", "GPU-test-3", "GPU-test-2"]
    assert uuids(resolve(MIXED, "0", line(f"/dev/nvidia0,{CAPS}[12-13]"))) == ["MIG-1"]


def test_without_the_table_only_uuids_are_trusted(resolve):
    guessed = resolve(MIXED, "1", CUDA_VISIBLE_DEVICES="1")
    assert uuids(guessed) == [None]
    assert "slurmd" in guessed.doubt
    assert uuids(resolve(MIXED, "1", CUDA_VISIBLE_DEVICES="MIG-9")) == ["MIG-9"]
    assert uuids(resolve(MIXED, "1", CUDA_VISIBLE_DEVICES="MIG-GPU-test-0/1/0")) == ["MIG-1"]
    assert uuids(resolve(MIXED, "1", CUDA_VISIBLE_DEVICES="MIG-gone")) == [None]


@pytest.mark.parametrize("a_line_for_each_file", [True, False])
def test_hand_written_mig_lines_beside_a_whole_gpu(resolve, a_line_for_each_file):
    table = "".join(
        line(part, kind=kind)
        for kind, files in zip(("1g.5gb", "3g.15gb"), MIG_FILES, strict=True)
        for part in (files.split(",") if a_line_for_each_file else [files])
    ) + line("/dev/nvidia1")
    job = details("gpu:1g.5gb:1(IDX:0),gpu:3g.15gb:1(IDX:1),gpu:a100:1(IDX:2),gpu:t4:0(IDX:)")
    allocation = resolve(MIXED, "2", table, job)
    assert uuids(allocation) == ["MIG-9", "MIG-1", "GPU-test-1"]
    assert [slot.share for slot in allocation.slots] == [1 / 7, 3 / 7, 1]


def test_a_stale_mig_line_or_a_whole_card_in_mig_mode_measures_nothing(resolve):
    stale = resolve([card(0), instance(1, 3)], "0", line(MIG_FILES[0], kind="1g.5gb"))
    assert (uuids(stale), stale.slots[0].share) == ([None], 1 / 7)
    assert uuids(resolve(MIXED, "0", line("/dev/nvidia0"))) == [None]


TWO_TYPES = line("/dev/nvidia0") + line("/dev/nvidia1", kind="v100")


@pytest.mark.parametrize(
    "job",
    [
        None,
        details(""),
        details("gpu:v100:1(IDX:1)", "x\n   JOB_GRES=g\n     Nodes=n1 A GRES=gpu:2(IDX:0-1)"),
        details(
            "gpu:v100:1(IDX:1)", "x\n   JOB_GRES=g\n     Nodes=n1 A GRES=gpu:2(IDX:0-1)\nJobId=2 "
        ),
    ],
    ids=["controller down", "job over", "imitated by the name", "imitated as another job"],
)
def test_a_doubtful_answer_adds_no_neighbours_gpu(resolve, job):
    allocation = resolve([card(0), card(1)], "1", TWO_TYPES, job)
    assert uuids(allocation) == ["GPU-test-1"]
    assert allocation.doubt


def test_where_the_controller_disagrees_with_the_hook_its_list_is_taken(resolve):
    allocation = resolve([card(0), card(1)], "1", TWO_TYPES, details("gpu:a100:1(IDX:0)"))
    assert (uuids(allocation), "disagrees" in allocation.doubt) == (["GPU-test-0"], True)


@pytest.mark.parametrize("slow", ["gres.read_table", "allocation.ask_granted"])
def test_a_burst_of_jobs_waits_for_one_time_out_only(monkeypatch, slow):
    def time_out(*arguments):
        clock.advance(2)
        raise SlurmError("no answer")

    clock = SteppedClock(0)
    monkeypatch.setattr(gres, "read_table", lambda *arguments: gres.parse_table(TWO_TYPES))
    monkeypatch.setattr(f"jobgpu.scheduler.{slow}", time_out)
    resolver = Resolver(SlurmConfig(), "n1", clock.uptime_s)
    job = job_in({"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0", "SLURM_CONF": "slurm.conf"})
    assert {resolver.resolve(job, [card(0)]).doubt for _ in range(56)} == {"no answer"}
    assert clock.uptime_s() == 2
    clock.advance(10)
    resolver.resolve(job, [card(0)])
    assert clock.uptime_s() == 14


def test_slurmd_is_not_sent_to_a_driver_that_has_failed(monkeypatch):
    tables = [gres.parse_table(line("/dev/nvidia0"))]
    monkeypatch.setattr(gres, "read_table", lambda *arguments: tables.pop())
    resolver = Resolver(SlurmConfig(), "n1")
    job = job_in({"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0", "SLURM_CONF": "slurm.conf"})
    found = [uuids(resolver.resolve(job, devices)) for devices in ([card(0)], [], [card(0)])]
    assert found == [["GPU-test-0"], [None], ["GPU-test-0"]]


@pytest.mark.parametrize(
    ("listed", "sharing", "share"),
    [
        ("shard:1(IDX:0)", "shard", 0.25),
        ("shard:a100:3(3/4,0/4)", "shard", 0.75),
        ("mps:30(30/100,0/100)", "mps", 0.3),
        ("gpu:a100:1(IDX:0)", None, 1),
        (None, None, None),
    ],
)
def test_the_share_of_a_card_that_can_be_shared(resolve, listed, sharing, share):
    table = line("/dev/nvidia0", "shard", count=4) + line("/dev/nvidia0", "mps", count=100)
    allocation = resolve([card(0)], "0", table + line("/dev/nvidia0"), listed and details(listed))
    found = [(slot.sharing, slot.share) for slot in allocation.slots]
    assert found == ([(sharing, share)] if listed else [])


@pytest.mark.parametrize(
    ("text", "share"),
    [("1g.5gb", 1 / 7), ("a100_3g.20gb", 3 / 7), ("1c.3g.40gb", 1 / 7), ("2g.12gb", 2 / 4)],
)
def test_a_gres_type_tells_a_mig_share(text, share):
    mig = mig_named(text)
    assert (mig.slices / mig.card_slices, mig_named("a100_80gb")) == (share, None)


@given(st.integers(0, 160), st.integers(0, 8), st.text("gpushard:()IDX/,-=[]0199 \n", max_size=20))
def test_damaged_details_give_devices_or_an_error(at, cut, noise):
    text = details("gpu:a100:2(IDX:0-1),shard:2(0/2,2/2)")
    try:
        granted = parse_granted(text[:at] + noise + text[at + cut :], "n1")
    except JobgpuError:
        return
    assert all(item.number >= 0 and item.count >= 1 for item in granted)


@given(st.integers(0, 220), st.integers(0, 8), st.text("gpucap/,-=[]0199 \n", max_size=20))
def test_a_damaged_table_gives_devices_or_an_error(at, cut, noise):
    text = line("/dev/nvidia[0-1,3]", count=3) + line(MIG_FILES[0])
    with suppress(JobgpuError):
        assert all(entry.files for entry in gres.parse_table(text[:at] + noise + text[at + cut :]))


def test_slurm_tells_each_array_task_and_het_component_its_own_shards(site):
    def reported(label):  # Slurm's accounting may tell of the run before its node does
        run = site.wait_stored(label)
        return any(record["ending"] == "epilog" for record in run["records"]) and run

    lab, on_n1 = site.lab, ("--nodelist=n1", "--gres=shard:1")
    site.jobgpu("agent", "start", "--node", "n1")
    array = lab.sbatch("--array=1-2", *on_n1, script="sleep 2")
    het = lab.sbatch(*on_n1, ":", "--nodelist=n2", "--gres=mps:25", script="sleep 2")
    lab.wait(array, het)
    for label, share in ((f"{array}_1", 0.5), (f"{array}_2", 0.5), (f"{het}+0", 0.5)):
        run = wait_until(partial(reported, label), f"the record of {label}")
        assert [(device["share"], device["minor"] is None) for device in run["devices"]] == [
            (share, False)
        ]
