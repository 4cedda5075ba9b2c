"""The amounts of a request, its limits and its options, on runs that are described by hand."""

import pytest
from msgspec.structs import replace

from jobgpu.config.findings import FindingsConfig
from jobgpu.model.device import Offer
from jobgpu.model.limits import ClusterLimits, NodeKind, Partition, Qos
from jobgpu.model.run import NodeShape, Run
from jobgpu.model.units import GIB
from jobgpu.next_run.past import PastDevice, PastRun
from jobgpu.next_run.request import next_request
from jobgpu.next_run.site import Site
from jobgpu.scheduler.options import options_in_command

HOUR = 3600
NODES = NodeKind(cpus=32, memory_bytes=256 * GIB, gpus={"l40s": 4}, count=4)
SLICES = Partition(nodes=(NodeKind(cpus=32, memory_bytes=256 * GIB, gpus={"slice": 7}),))


def past(busy=((1,),), asked="--gres=gpu:1 -c8 --mem=64G", cores=2.0, run=None, **figures):
    """An hour's run, with 8 cores and 64 GiB on each node. `busy` has each node's GPUs."""
    nodes = len(busy)
    facts = {
        "state": "COMPLETED",
        "partition": "gpu",
        "qos": "own",
        "account": "physics",
        "cpus": 8 * nodes,
        "cpu_time_s": cores * HOUR,
        "node_count": nodes,
        "host_memory_bytes": 64 * GIB * nodes,
        "host_memory_peak_bytes": 10 * GIB,
        "time_limit_s": 4 * HOUR,
        "script_options": options_in_command(f"sbatch {asked}"),
    }
    devices = tuple(
        PastDevice(f"n{node}", 1.0, 2 * GIB, 48 * GIB, share, "L40S")
        for node, shares in enumerate(busy)
        for share in shares
    )
    idle = {"idle_gpus": None} if min(map(min, busy)) < 0.5 else {}
    return PastRun(
        run=Run(cluster="lab", job_id=1, start=0, end=HOUR, **facts | (run or {})),
        devices=devices,
        **{"findings": idle} | figures,
    )


def site(qos=None, association=None, settings=None, slices=SLICES, **partition):
    limits = ClusterLimits(
        partitions={"gpu": Partition(**{"nodes": (NODES,)} | partition), "mig": slices},
        qos=qos or {},
        gres_names={"l40s": "L40S"},
    )
    kind = {"model": None, "mig_profile": None, "memory_total_bytes": 10 * GIB, "share": 0.5}
    offer = Offer(cluster="lab", gres_type="slice", partition="mig", **kind)
    return Site(FindingsConfig(**settings or {}), [offer], limits, association or {})


def asks(job, *others, at=None):
    lines = next_request(job, others, at or site()).lines
    return {line.option.removeprefix("--"): line.value for line in lines}


def has(request, words):
    wanted = dict(word.split("=") for word in words.split())
    assert {name: request.get(name) for name in wanted} == wanted


@pytest.mark.parametrize(
    ("busy", "wanted"),
    [
        ([(1, 1, 1, 1)], "nodes=1 gres=gpu:L40S:4"),
        ([(1, 0.01, 0.009, 0)], "nodes=1 gres=gpu:L40S:2"),
        ([(1, None, 0, 0)], "nodes=1 gres=gpu:L40S:2"),
        ([(1, 1, 1), (1, 0, 0), (0, 0, 0)], "nodes=2 gres=gpu:L40S:3"),
    ],
)
def test_the_gpus_are_those_that_worked_or_may_have(busy, wanted):
    job = past([[share or 0 for share in node] for node in busy])
    shares = (share for node in busy for share in node)
    devices = tuple(replace(d, busy_share=s) for d, s in zip(job.devices, shares, strict=True))
    has(asks(replace(job, devices=devices)), wanted)


def test_gpus_are_cut_only_on_a_findings_word_and_never_below_another_runs():
    job = past([(1, 0, 0, 0)])
    has(asks(replace(job, findings={})), "gres=gpu:L40S:4")
    has(asks(job, past([(1, 1, 1, 0)])), "gres=gpu:L40S:3")
    has(asks(past(), past([(1, 1), (1, 1)])), "nodes=2 gres=gpu:L40S:2")
    has(asks(job, at=site(whole_nodes=True)), "gres=gpu:L40S:4")


def test_runs_in_two_shapes_do_not_multiply():
    has(asks(past([(1, 1, 1, 1)]), past([(1,)] * 4)), "nodes=1 gres=gpu:L40S:4")


def test_more_cores_never_cost_a_job_the_time_that_it_needs():
    limits = site({"own": own(minutes_cpu=75 * 12)})
    has(asks(past(cores_to_feed=30), at=limits), "cpus-per-task=12 time=01:15:00")


@pytest.mark.parametrize("state", [None, "FAILED"])
def test_a_time_limit_that_is_not_known_is_left_alone(state):
    job = past(run={"state": state, "time_limit_s": None})
    shorter = past(run={"state": "FAILED", "time_limit_s": HOUR / 2})
    assert "time" not in asks(job) | asks(job, shorter)
    assert asks(shorter, job)["time"] == "01:00:00"
    (note,) = next_request(job, [], site()).notes
    assert note.startswith("No run came to its end" if state else "Slurm has not said how")


def test_a_run_that_failed_at_once_holds_back_no_cut():
    unknown = {"state": "FAILED", "end": 5, "cpu_time_s": None, "host_memory_peak_bytes": None}
    failed = past([(0, 0, 0, 0)], findings={}, judged=False)
    failed = replace(failed, run=replace(failed.run, **unknown))
    has(asks(past([(1, 0, 0, 0)]), failed), "gres=gpu:L40S:1 cpus-per-task=4 mem=13G")
    has(asks(failed), "gres=gpu:L40S:4 cpus-per-task=8 mem=64G time=04:00:00")


@pytest.mark.parametrize(
    ("job", "cores"),
    [
        (past(cores=2), 4),
        (past(cores=2.1), 5),
        (past(cores=7), 8),
        (past(cores=1, peak_cores=5.2), 6),
        (past(run={"cpu_time_s": None}), 8),
        (past(run={"state": "FAILED"}), 8),
        (past(cores_to_feed=11.2), 12),
        (past(cores_to_feed=3), 8),
        (past(cores_to_feed=3, findings={"starved": "cores"}), 9),
        (past([(1, 1)], cores_to_feed=7), 14),
        (past(cores_to_feed=40), 32),
        (past([(1,), (1,)], cores=6), 6),
        (past([(1,), (0,)], cores=3), 6),
    ],
)
def test_the_cores_of_a_node(job, cores):
    has(asks(job), f"cpus-per-task={cores}")


def test_the_neediest_run_sets_the_cores():
    has(asks(past(cores=1), past(cores=3), past(cores=2)), "cpus-per-task=6")


def test_with_no_limits_known_a_job_is_not_sent_after_every_core():
    unknown = Site(FindingsConfig())
    has(asks(past(cores_to_feed=90), at=unknown), "cpus-per-task=16")
    has(asks(past(cores_to_feed=90, run={"cpus": 20}), at=unknown), "cpus-per-task=40")


@pytest.mark.parametrize(
    ("asked", "wanted"),
    [
        ("--gres=gpu:4,tmp:9G -c8 --mem=1", "gres=gpu:L40S:2,tmp:9G cpus-per-task=5 mem=13G"),
        ("--gres=gpu:4 -n4 -c2 --mem-per-cpu=8G", "ntasks=4 cpus-per-task=2 mem-per-cpu=1664M"),
        ("-G4 --cpus-per-gpu=2 --mem-per-gpu=1", "gpus=L40S:2 cpus-per-gpu=3 mem-per-gpu=6656M"),
        ("--gpus-per-node=4 --ntasks-per-node=2", "gpus-per-node=L40S:2 cpus-per-task=3"),
        ("--gpus-per-task=1 -n4", "gpus-per-task=L40S:1 ntasks=2 cpus-per-task=3"),
        ("--gpus-per-task=4 -n1", "gpus-per-task=L40S:2 ntasks=1 cpus-per-task=5"),
        ("--gpus=4 --gpus-per-task=2", "gpus=L40S:2 ntasks-per-node=1 cpus-per-task=5"),
        ("--gpus=4 --ntasks-per-gpu=2", "gpus=L40S:2 ntasks=4 cpus-per-task=2"),
    ],
)
def test_the_lines_are_the_scripts_own(asked, wanted):
    request = asks(past([(1, 1, 0, 0)], asked, cores=2.5))
    has(request, wanted)
    defaults = {"partition", "nodes", "time", "cpus-per-task", "mem", "ntasks", "ntasks-per-node"}
    assert request.keys() <= defaults | options_in_command(f"sbatch {asked}").keys()


def test_gpus_that_are_counted_for_the_whole_job_need_not_fill_its_nodes():
    has(asks(past([(1, 1, 1, 1), (1,)], "--gpus=5")), "nodes=2 gpus=L40S:5")


def test_tasks_follow_the_gpus_up_where_there_was_one_for_each():
    job = past([(1, 1)], "--gres=gpu:2 --ntasks-per-node=2")
    has(asks(job, past([(1, 1, 1, 1)])), "gres=gpu:L40S:4 ntasks-per-node=4")


def test_gpus_are_packed_with_their_tasks_and_cores_if_a_node_has_room():
    job = past([(1,)] * 4, "--gres=gpu:1 --ntasks-per-node=1", cores=8, asks_to_pack=True)
    has(asks(job), "nodes=1 gres=gpu:L40S:4 ntasks-per-node=4 cpus-per-task=4 mem=13G")
    has(asks(job, at=site(max_node_cpus=15)), "nodes=2 gres=gpu:L40S:2 cpus-per-task=4")
    has(asks(replace(job, asks_to_pack=False)), "nodes=4 gres=gpu:L40S:1")


def test_options_that_would_defeat_the_request_are_named():
    def gone(job):
        return {name for line in next_request(job, [], site()).lines for name in line.replaces}

    asked = "--gres=gpu:2 --exclusive -w n[0-1] --time-min=200 -C ib"
    assert gone(past([(1, 0), (0, 0)], asked)) == {"--exclusive", "--nodelist", "--time-min"}
    assert gone(past([(1, 1)], asked, cores=8, run={"time_limit_s": HOUR})) == set()
    assert gone(past(asked="--gres=gpu:1,tmp:1 --cpus-per-gpu=8")) == {"--cpus-per-gpu"}
    assert gone(past(run={"script_options": None})) >= {"--cpus-per-gpu", "--mem-per-gpu", "--gpus"}


def own(*flags, factor=1.0, **limits):
    named = {name.replace("_", ":", 1).replace("gpu", "gres/gpu"): n for name, n in limits.items()}
    return Qos(limits=named, flags=flags, limit_factor=factor)


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        (site(), "cpus-per-task=32 mem=128G time=08:00:00"),
        (site(max_time_s=5 * HOUR, max_node_cpus=9), "time=05:00:00 cpus-per-task=9"),
        (site(nodes=(), max_time_s=5 * HOUR), "time=05:00:00 cpus-per-task=16 mem=128G"),
        (site(max_node_memory_bytes=70 * GIB), "mem=70G"),
        (site(max_cpu_memory_bytes=3 * GIB), "cpus-per-task=32 mem=96G"),
        (site({"own": own("PartitionTimeLimit")}, max_time_s=HOUR), "time=08:00:00"),
        (site({"own": own("PartitionTimeLimit", job_time=6 * HOUR)}), "time=06:00:00"),
        (site(association={"": {"job:time": 5 * HOUR}}), "time=05:00:00"),
        (site(association={"": {"job:cpu": 20}, "gpu": {"job:cpu": 24}}), "cpus-per-task=12"),
        (site({"own": own(job_cpu=30)}, {"": {"job:cpu": 20}}), "cpus-per-task=15"),
        (site({"own": own(job_cpu=30)}, {"": {"group:cpu": 20}}), "cpus-per-task=10"),
        (site({"own": own(factor=2)}, {"": {"job:cpu": 20}}), "cpus-per-task=20"),
        (site({"own": own(node_cpu=11, user_mem=200 * GIB)}), "cpus-per-task=11 mem=100G"),
        (site({"own": own(minutes_gpu=600)}), "time=05:00:00"),
        (site({"own": own(minutes_cpu=16 * 300)}), "time=05:00:00 cpus-per-task=8"),
    ],
)
def test_a_job_that_lacked_everything_gets_what_the_limits_allow(limits, wanted):
    two = [(1,), (1,)]
    late = past(two, run={"state": "TIMEOUT"}, cores_to_feed=99)
    has(asks(late, past(two, run={"state": "OUT_OF_MEMORY"}), at=limits), wanted)


@pytest.mark.parametrize(("flags", "cores"), [((), 10), (("OverPartQOS",), 20)])
def test_a_partitions_qos_comes_first_unless_the_jobs_overrides_it(flags, cores):
    limits = site({"own": own(*flags, job_cpu=20), "its": own(job_cpu=10)})
    partitions = {"gpu": Partition(nodes=(NODES,), qos="its")}
    limits = replace(limits, limits=replace(limits.limits, partitions=partitions))
    has(asks(past(cores_to_feed=99), at=limits), f"cpus-per-task={cores}")


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        (site(), "nodes=1 gres=gpu:L40S:1 cpus-per-task=4"),
        (site(min_nodes=2), "nodes=2 gres=gpu:L40S:1"),
        (site({"own": own("PartitionMinNodes")}, min_nodes=2), "nodes=1"),
        (site({"own": own(least_gpu=2)}), "nodes=1 gres=gpu:L40S:2"),
        (site({"own": own(least_cpu=6, least_mem=20 * GIB)}), "cpus-per-task=6 mem=20G"),
        (site(max_cpu_memory_bytes=2 * GIB), "cpus-per-task=7 mem=13G"),
    ],
)
def test_nothing_is_cut_below_what_slurm_demands(limits, wanted):
    has(asks(past([(1, 0, 0, 0), (0, 0, 0, 0)]), at=limits), wanted)


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        (site({"own": own(job_gpu=4, node_gpu=2)}, max_nodes=2), "nodes=2 gres=gpu:L40S:2"),
        (site({"own": own(job_gpu=3)}), "nodes=1 gres=gpu:L40S:1"),
        (site({"own": own(node_gpu=1)}), "nodes=1 gres=gpu:L40S:1"),
        (site(max_nodes=1), "nodes=1 gres=gpu:L40S:1"),
        (site(nodes=(replace(NODES, gpus={"l40s": 2}, count=2),)), "nodes=2 gres=gpu:L40S:2"),
        (site(nodes=(replace(NODES, count=1),)), "nodes=1 gres=gpu:L40S:1"),
    ],
)
def test_another_runs_gpus_are_asked_for_only_where_this_job_may_have_them(limits, wanted):
    has(asks(past(), past([(1, 1), (1, 1)]), at=limits), wanted)


def test_cores_come_whole_where_they_have_two_threads():
    limits = site(nodes=(replace(NODES, threads=2),), max_node_cpus=21)
    has(asks(past(cores=2.5), at=limits), "cpus-per-task=6")
    has(asks(past(cores_to_feed=99), at=limits), "cpus-per-task=20")
    one = past(asked="--gres=gpu:1 -c4 --hint=nomultithread", cores_to_feed=99)
    has(asks(one, at=limits), "cpus-per-task=10")


def test_memory_comes_before_cores_among_unlike_nodes_and_a_constraint_keeps_to_its_own():
    wide = replace(NODES, cpus=64, memory_bytes=32 * GIB)
    limits, hungry = site(nodes=(NODES, wide)), past(cores_to_feed=99)
    has(asks(hungry, at=limits), "cpus-per-task=32 mem=64G")
    shape = NodeShape(cpus=32, memory_bytes=256 * GIB, gpus={"l40s": 4})
    limits = site(nodes=(NODES, replace(NODES, cpus=64)))
    has(asks(hungry, at=limits), "cpus-per-task=64")
    chosen = past(asked="--gres=gpu:1 -C old", cores_to_feed=99, run={"node_shape": shape})
    has(asks(chosen, at=limits), "cpus-per-task=32")


def test_more_cores_leave_room_for_their_workers_memory():
    has(asks(past(cores_to_feed=12, peak_cores=6)), "mem=26G")
    has(asks(past(cores_to_feed=12, peak_cores=2)), "mem=64G")
    job = past(asked="--gres=gpu:1 -n2 -c4 --mem-per-cpu=8G", cores_to_feed=11, peak_cores=2)
    has(asks(job), "cpus-per-task=6 mem-per-cpu=8G")


def test_where_cores_follow_the_gpus_no_line_asks_for_them():
    job = past([(1, 1, 0, 0)], "--gres=gpu:4 --mem-per-cpu=8G", cores=0.5)
    request = asks(job, at=site(settings={"users_choose_cpus": False}))
    assert "cpus-per-task" not in request and request["mem-per-cpu"] == "3328M"


@pytest.mark.parametrize(
    ("slices", "association", "moves"),
    [
        ({}, {}, True),
        ({"allowed": {"account": ("physics",)}}, {"mig": {}}, True),
        ({"allowed": {"account": ("chemistry",)}}, {}, False),
        ({"denied": {"qos": ("own",)}}, {}, False),
        ({"open": False}, {}, False),
        ({}, {"gpu": {}}, False),
        ({"max_time_s": 2 * HOUR}, {}, False),
        ({"max_node_memory_bytes": 12 * GIB}, {}, False),
    ],
)
def test_a_smaller_gpu_must_be_open_to_the_job_and_have_room_for_it(slices, association, moves):
    limits = site(association=association, slices=replace(SLICES, **slices))
    request = asks(past(smaller=("slice", "mig")), at=limits)
    has(request, "partition=mig gres=gpu:slice:1 time=02:30:00" if moves else "partition=gpu")


def unplaced(job):
    return replace(job, devices=tuple(replace(each, node=None) for each in job.devices))


def shards(job):
    return replace(job, devices=tuple(replace(each, shared=True) for each in job.devices))


TWO, FOUR, UNEVEN = [(1,), (1,)], [(1,)] * 4, [(1, 1, 1), (1, 1)]
FAILED = {"state": "FAILED"}


@pytest.mark.parametrize(
    ("job", "wanted"),
    [
        (unplaced(past(UNEVEN)), "nodes=2 gres=gpu:L40S:3"),
        (past([(1, 1)], run={"node_count": 3}), "nodes=3 gres=gpu:L40S:2"),
        (past(UNEVEN, "--gres=gpu:3"), "gres=gpu:L40S:3"),
        (past(UNEVEN, "--gpus=5 --gpus-per-node=3"), "gpus=L40S:6"),
        (past(UNEVEN, "--gpus=5 -n5", cores_to_feed=4), "ntasks=5 cpus-per-task=4"),
        (past(UNEVEN, "--gpus=5 --ntasks-per-gpu=1", cores_to_feed=4), "cpus-per-task=4"),
        (past([(1,) * 4], "--gpus=4 --gpus-per-task=1", cores_to_feed=5), "cpus-per-task=5"),
        (past([(1, 1, 1, 0)], "--gpus-per-task=2 -n2"), "gpus-per-task=L40S:2 ntasks=2"),
        (past([(1,), (1,), (0,)], "--gres=gpu:1 -n6", run=FAILED), "nodes=2 ntasks=4"),
        (past([(1,), (1,), (0,)], run=FAILED), "cpus-per-task=8 mem=64G"),
        (past([(1, 1), (1, 1), (0, 0)], "--gres=gpu:2 -n5"), "nodes=2 ntasks=4"),
        (past([(1, 1), (1, 0)], "--gpus=4"), "gpus=L40S:3"),
        (past([(1, 1), (1, 0)], "--gpus=4 --ntasks-per-gpu=1"), "gpus=L40S:4 ntasks=4"),
        (past(TWO, "--gres=gpu:1 --hint=nomultithread", asks_to_pack=True), "nodes=2"),
        (past(TWO, "--gpus=2 --gpus-per-task=1"), "ntasks-per-node=1"),
        (past([(1,), (0,)], "--gres=gpu:1 -n4"), "nodes=1 ntasks=2"),
        (past(TWO, run={"cpus": 15, **FAILED}), "cpus-per-task=8"),
        (past(TWO, cores=1, peak_cores=5), "cpus-per-task=5"),
        (past(FOUR, "--gres=gpu:1", peak_cores=3, asks_to_pack=True), "nodes=1 cpus-per-task=12"),
        (past([(1, 1)], "--gres=gpu:2 -n3 --cpus-per-gpu=4", cores=0.1), "cpus-per-gpu=2"),
    ],
)
def test_nodes_gpus_and_tasks_that_do_not_divide_evenly(job, wanted):
    has(asks(job), wanted)


def test_a_shared_card_gets_cores_and_no_line_for_gpus():
    request = asks(shards(past(cores_to_feed=12)))
    assert "gres" not in request and request["cpus-per-task"] == "12"


def test_whole_nodes_can_be_fewer_but_no_smaller():
    request = asks(past([(1, 0), (0, 0)]), at=site(whole_nodes=True))
    has(request, "nodes=1 gres=gpu:L40S:2")
    assert "cpus-per-task" not in request


def test_a_request_that_is_what_the_job_had_changes_nothing():
    uneven = [
        past(UNEVEN, asked, run={"cpus": 12, **FAILED}) for asked in ("-G5 -n5", "--gres=gpu:3")
    ]
    for job in (past(TWO, run={"cpus": 15, **FAILED}), *uneven):
        assert not any(part.changes for part in next_request(job, [], site()).parts.values())


def test_the_least_that_a_job_may_ask_for_is_shared_among_its_nodes():
    limits = site({"own": own(least_cpu=12, least_mem=40 * GIB)})
    has(asks(past(TWO), at=limits), "cpus-per-task=6 mem=20G")
    has(asks(past([(1, 0), (0, 0)], "--gpus=4"), at=site(min_nodes=2)), "nodes=2 gpus=L40S:2")


def test_a_run_that_failed_at_once_still_counts_for_the_cores_that_it_reached():
    failed = past(run=FAILED, peak_cores=6.5, judged=False)
    has(asks(past(), failed), "cpus-per-task=7")


def test_gpus_are_not_packed_where_their_tasks_would_have_no_core_each():
    job = past(FOUR, "--gres=gpu:1 --ntasks-per-node=4", cores=1, asks_to_pack=True)
    has(asks(job, at=site(max_node_cpus=8)), "nodes=2 ntasks-per-node=8 cpus-per-task=1")


def test_a_smaller_gpu_need_not_have_every_core_that_would_feed_it():
    has(asks(past(smaller=("slice", "mig"), cores_to_feed=40)), "partition=mig cpus-per-task=32")


def test_of_nodes_with_enough_memory_those_with_enough_cores_are_chosen():
    large = replace(NODES, cpus=16, memory_bytes=999 * GIB)
    has(asks(past(cores_to_feed=30), at=site(nodes=(large, NODES))), "cpus-per-task=30")


def test_a_job_with_no_known_partition_is_told_that_its_limits_are_unknown():
    request = next_request(past([(1, 1)], run={"partition": None}, cores_to_feed=90), [], site())
    assert "not known" in request.notes[0] and request.cores_a_gpu == 16


def test_a_margin_is_over_what_one_node_used():
    (line,) = next_request(past(TWO, cores=4), [], site()).parts["cores"].lines
    assert (line.value, line.margin) == ("4", 1)
    assert line.reason == "Job 1, on 2 nodes, used 4.0 of its 16 cores on average."
