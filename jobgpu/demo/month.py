"""A simulated month of a small cluster, and the month before it to give a trend."""

from collections.abc import Iterator
from itertools import count
from math import ceil
from random import Random

from msgspec.structs import replace

from jobgpu.demo.cluster import (
    CLUSTER,
    CPUS_A_NODE,
    GRES_TYPE,
    ODD_NODE,
    PARTITION,
    GpuSlot,
    Scheduler,
    all_slots,
    record_id,
)
from jobgpu.demo.habits import HABITS, Habit
from jobgpu.demo.stretch import summary_on
from jobgpu.gpu.xid import xid_incident
from jobgpu.model.record import VERSION, Record
from jobgpu.model.run import Run
from jobgpu.model.summary import Summary
from jobgpu.model.units import GIB

_SEED = 1
_HOUR_S = 3600
_MONTH_S = 29 * 86400
"""A month that is short enough to lie within the last 30 calendar days at any time of day."""
_FIRST_JOB_ID = 1001


def simulate(now: float) -> list[Run]:
    """Makes two months of runs: the same jobs every time, at the same distances from `now`."""
    random, scheduler, job_ids = Random(_SEED), Scheduler(), count(_FIRST_JOB_ID)
    runs = []
    for ago_s, hours, habit in sorted(_submissions(random), key=lambda each: -each[0]):
        length_s, first_id = round(hours * _HOUR_S), None
        for task in range(habit.tasks):
            wants = (habit.gres_type, len(habit.plans), habit.cpus == CPUS_A_NODE)
            start, slots = scheduler.place(now - ago_s, length_s, *wants)
            job_id = next(job_ids)
            first_id = first_id or job_id
            if start >= now:
                continue
            run = replace(_run(habit, job_id, start, length_s, slots, now), eligible=now - ago_s)
            if habit.tasks > 1:
                run = replace(run, array_job_id=first_id, array_task_id=task)
            runs.append(replace(run, records=tuple(_records(habit, run, length_s, slots, now))))
    return [*runs, _silent_run(next(job_ids), now)]


def _silent_run(job_id: int, now: float) -> Run:
    """A job whose node fell silent after its first two minutes."""
    slots = [slot for slot in all_slots() if slot.node == ODD_NODE][-1:]
    habit, length_s = replace(HABITS[-1], name="fold-small", cpus=8), 2 * _HOUR_S
    run = _run(habit, job_id, now - _HOUR_S // 2, length_s, slots, now)
    records = tuple(_records(habit, run, length_s, slots, run.start + 120))
    return replace(run, eligible=run.start, alive_at=now, records=records)


def _submissions(random: Random) -> Iterator[tuple[int, float, Habit]]:
    """Yields each submission: how long ago it was, the hours that its jobs take, and its habit."""
    for habit in HABITS:
        for months_ago, number in zip((1, 0), habit.submissions, strict=True):
            for turn in range(number):
                months = months_ago + (turn + random.random()) / number
                yield round(months * _MONTH_S), random.choice(habit.hours), habit
        if habit.running_hours:
            yield round(habit.running_hours * _HOUR_S), max(habit.hours), habit


def _run(
    habit: Habit, job_id: int, start: float, length_s: int, slots: list[GpuSlot], now: float
) -> Run:
    ended = start + length_s <= now
    limit_hours = habit.time_limit_hours or ceil(1.5 * max(habit.hours))
    nodes = tuple(dict.fromkeys(slot.node for slot in slots))
    return Run(
        cluster=CLUSTER,
        job_id=job_id,
        start=start,
        end=start + length_s if ended else None,
        user=habit.user,
        account=habit.account,
        partition=PARTITION if habit.gres_type == GRES_TYPE else "mig",
        qos="normal",
        name=habit.name,
        state=habit.state if ended else "RUNNING",
        interactive=habit.interactive,
        time_limit_s=length_s if habit.state == "TIMEOUT" else limit_hours * _HOUR_S,
        node_count=len(nodes),
        nodes=nodes,
        gpus={habit.gres_type: len(slots)},
        cpus=(habit.cpus if habit.gres_type == GRES_TYPE else 3) * len(slots),
        host_memory_bytes=48 * GIB * len(slots),
        host_memory_peak_bytes=(17 + job_id % 5) * GIB * len(slots) if ended else None,
        cpu_time_s=habit.cpus_used * len(slots) * length_s if ended else None,
        reconciled=ended,
    )


def _records(
    habit: Habit, run: Run, length_s: int, slots: list[GpuSlot], now: float
) -> Iterator[Record]:
    elapsed_s = min(length_s, now - run.start)
    summaries = [
        summary_on(slot, plan, length_s, elapsed_s)
        for slot, plan in zip(slots, habit.plans, strict=True)
    ]
    if habit.xid and run.end:
        summaries[0] = _failed(summaries[0], habit.xid, elapsed_s)
    for node in run.nodes:
        yield Record(
            version=VERSION,
            id=record_id(run.job_id, node),
            ending="epilog" if run.end else "running",
            cluster=CLUSTER,
            node=node,
            job_id=run.job_id,
            start=run.start,
            end=run.start + elapsed_s,
            user=run.user,
            account=run.account,
            partition=run.partition,
            slurm_start=run.start,
            slurm_end=run.end,
            node_count=run.node_count,
            simulated=True,
            summaries=tuple(
                s for s, slot in zip(summaries, slots, strict=True) if slot.node == node
            ),
        )


def _failed(summary: Summary, xid: int, at_s: float) -> Summary:
    incidents = (replace(xid_incident(xid), at_s=at_s),)
    return replace(summary, incidents=incidents, counters=summary.counters | {"ecc_uncorrected": 1})
