"""Completing stored runs from Slurm's accounting, and adding the GPU jobs that no node reported."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf

from msgspec.structs import replace

from jobgpu.config import Config
from jobgpu.model.matching import by_job
from jobgpu.model.run import Run
from jobgpu.model.times import DAY_S
from jobgpu.scheduler.accounting import Accounting, batches, local_cluster, windows
from jobgpu.scheduler.commands import SlurmError
from jobgpu.scheduler.rows import Accounted
from jobgpu.scheduler.sighting import Sighting
from jobgpu.store.database import Database, read_mark, transaction, was_lately, write_mark
from jobgpu.updates.accounted import (
    LastWord,
    amend_run,
    is_settled,
    last_words,
    silent_runs,
    store_accounted,
    unsettled_runs,
)
from jobgpu.updates.change import changing
from jobgpu.updates.ingest import close_run

_OVERLAP_S = 600.0
"""How far each search goes back into the last: slurmdbd hears of a job's end a little late."""
_SECOND_LOOK_S = 2 * DAY_S
"""How much is searched again once a day, since after an outage it hears much later."""
_LATE_S = 300.0
"""How long after a run's end its steps and its nodes' records are still expected."""
_URGENT_S = 900.0
_JUST_BEGUN_S = 120.0
_GIVE_UP_S = 7 * DAY_S
_SILENT_S = 3600.0
_REPORTS_WITHIN_S = 30.0
_CLOCK_SLACK_S = 5.0
_RUNNING_STEPS_EVERY_S = 300.0

JobKey = tuple[str, int]


def reconcile(db: Database, config: Config, now: float) -> bool:
    """Brings stored runs into line with Slurm's accounting, and adds those that are missing.

    Returns True while runs that have just begun or ended still wait for Slurm's word.
    If a cluster does not answer, the others are served before SlurmError is raised.
    """
    alive: set[JobKey] = set()
    failures: dict[str | None, SlurmError] = {}
    if config.slurm.accounting != "off":
        waiting = _waiting(db, now)
        searched = config.slurm.clusters or (local_cluster(),)
        for cluster in dict.fromkeys([*searched, *waiting]):
            try:
                accounting = Accounting(config.slurm, cluster)
                if cluster in waiting:
                    alive |= _complete(db, config, accounting, waiting[cluster], now)
                if cluster in searched:
                    _search(db, config, accounting, now)
            except SlurmError as error:
                failures[cluster] = error
    _close_silent(db, config, now, lambda run: run.cluster in failures or _key(run) in alive)
    if failures:
        raise SlurmError("; ".join(dict.fromkeys(map(str, failures.values()))))
    urgent = unsettled_runs(db, now - _URGENT_S) if config.slurm.accounting != "off" else []
    return any(
        run.end is not None
        or (abs(now - run.start) < _JUST_BEGUN_S and (run.cluster, run.job_id) not in alive)
        for run in urgent
    )


def follow_running(db: Database, config: Config, cluster: str, seen: Sighting) -> None:
    """Adds the running jobs that no node has reported, and lets the hours of silent ones grow."""
    running = {
        job.job_id: job.start
        for job in seen.jobs
        if job.end is None
        and not job.booting
        and (job.amounts.gpus or job.amounts.shared)
        and seen.at - job.start >= min(_REPORTS_WITHIN_S, 2 * config.agent.snapshot_interval_s)
        and config.agent.covers(job.user, job.partition)
    }

    def still_runs(stored: LastWord) -> bool:
        """Whether Slurm runs this very run, and not a later one of a requeued job."""
        return stored.start >= running.get(stored.job_id, inf) - _CLOCK_SLACK_S

    known = {each.job_id for each in last_words(db, cluster) if still_runs(each)}
    for job_ids in batches(running.keys() - known):
        found = Accounting(config.slurm, cluster).runs_of(job_ids, steps=False)
        _store(db, config, found, seen.at, lambda run: run.end is None)
    with changing(db, config) as change:
        for each in last_words(db, cluster):
            silent = seen.at - (each.heard_at or 0) > config.agent.patience_s
            known_for_s = seen.at - (each.alive_at or 0)
            goes_on = still_runs(each) and silent and known_for_s >= _REPORTS_WITHIN_S
            if goes_on or known_for_s < -_CLOCK_SLACK_S:  # last seen by a clock that was ahead
                amend_run(change, each.key, alive_at=seen.at)
            elif each.alive_at and not each.heard_at and known_for_s > _SILENT_S:
                # Slurm no longer has it, and no accounting has told of its end.
                amend_run(change, each.key, end=each.alive_at, state=None)


def _waiting(db: Database, now: float) -> dict[str, dict[int, bool]]:
    """The jobs that await Slurm's word, by cluster and id, and whether each has an ended run."""
    waiting: dict[str, dict[int, bool]] = defaultdict(dict)
    for run in unsettled_runs(db, now - _GIVE_UP_S):
        jobs = waiting[run.cluster]
        jobs[run.job_id] = jobs.get(run.job_id, False) or run.end is not None
    return dict(waiting)


def _complete(
    db: Database, config: Config, accounting: Accounting, jobs: dict[int, bool], now: float
) -> set[JobKey]:
    """Stores Slurm's word on the waiting jobs, and returns those that it says are running.

    Steps are costly, so those of running jobs are asked for only every few minutes.
    """
    alive, mark = set(), f"slurm_steps:{accounting.cluster}"
    steps_are_due = not all(jobs.values()) and not was_lately(db, mark, now, _RUNNING_STEPS_EVERY_S)
    if steps_are_due:  # noted first, so that an answer which is too slow fails only one pass
        with transaction(db):
            write_mark(db, mark, now)
    for ended in (True, False):
        for job_ids in batches(job_id for job_id in jobs if jobs[job_id] == ended):
            steps = ended or steps_are_due
            found = accounting.runs_of(job_ids, steps=steps)
            if not steps and (over := [job.run.job_id for job in found if job.run.end]):
                found = [job for job in found if job.run.job_id not in over]
                found += accounting.runs_of(sorted(set(over)))
            _store(db, config, found, now, lambda run: False)
            alive |= {_key(job.run) for job in found if job.run.end is None}
    return alive


def _search(db: Database, config: Config, accounting: Accounting, now: float) -> None:
    """Adds the unreported GPU runs among those that have ended since the last search."""
    marks = {name: f"slurm_{name}:{accounting.cluster or ''}" for name in ("from", "to", "again")}
    first, reached, looked_again = (read_mark(db, name) for name in marks.values())
    if first is None or reached is None or looked_again is None:
        first = reached = now - max(1.0, config.slurm.first_look_back_s)
        looked_again = now
    since = min(reached, now) - _OVERLAP_S
    # A first search that is dated in the future bounds nothing.
    if first <= now:
        if abs(now - looked_again) > DAY_S or reached > now + _OVERLAP_S:
            since, looked_again = min(since, now - _SECOND_LOOK_S), now
        since = max(first, since)
    for start, end in windows(since, now):
        _add_unreported(db, config, accounting, accounting.ended(start, end), now)
        with transaction(db):
            for name, value in zip(marks.values(), (first, end, looked_again), strict=True):
                write_mark(db, name, value)


def _add_unreported(
    db: Database, config: Config, accounting: Accounting, ended: Sequence[Accounted], now: float
) -> None:
    news = {
        (job.run.job_id, job.run.start)
        for job in ended
        if job.has_gpus
        and config.agent.covers(job.run.user, job.run.partition)
        and not is_settled(db, job.run)
    }

    def is_wanted(run: Run) -> bool:
        parts = run.parts
        had_gpus = any(part.gpus or part.shared_gpus for part in parts)
        return had_gpus and any((run.job_id, part.start) in news for part in parts)

    for job_ids in batches(job_id for job_id, _ in news):
        _store(db, config, accounting.runs_of(job_ids), now, is_wanted)


def _store(
    db: Database,
    config: Config,
    jobs: Sequence[Accounted],
    now: float,
    is_wanted: Callable[[Run], bool],
) -> None:
    runs = [_as_far_as_known(job, now) for job in jobs]
    with changing(db, config) as change:
        for runs_of_job in by_job(runs):
            store_accounted(change, runs_of_job, is_wanted)


def _as_far_as_known(job: Accounted, now: float) -> Run:
    run = job.run
    if run.end is None:  # its peak so far would leave out the steps that still run
        return replace(run, host_memory_peak_bytes=None)
    return replace(run, reconciled=False) if job.provisional and now - run.end < _LATE_S else run


def _close_silent(db: Database, config: Config, now: float, may_run: Callable[[Run], bool]) -> None:
    silent_s = max(_SILENT_S, 3 * config.agent.snapshot_interval_s)
    silent = silent_runs(db, now - _LATE_S, now - silent_s)
    if keys := [key for key, run in silent.items() if run.end is not None or not may_run(run)]:
        with changing(db, config) as change:
            for key in keys:
                close_run(change, key)


def _key(run: Run) -> JobKey:
    return run.cluster, run.job_id
