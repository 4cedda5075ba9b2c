"""How much of a run is not held against its user."""

import math
from collections.abc import Iterable

from msgspec import Struct

from jobgpu.model.run import Run
from jobgpu.model.selection import JobRef


class Excuse(Struct, frozen=True, kw_only=True):
    """For a job, or for a window of time. A field that is None or empty fits every run."""

    id: int = 0
    reason: str
    made_at: float = 0.0
    made_by: str | None = None
    job: JobRef | None = None
    user: str | None = None
    """The job's owner, so that the excuse does not pass on when Slurm's ids wrap."""
    cluster: str | None = None
    partitions: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None


def excuses_for(run: Run, excuses: Iterable[Excuse]) -> list[Excuse]:
    return [excuse for excuse in excuses if _covers(excuse, run)]


def excused_fraction(run: Run, excuses: Iterable[Excuse]) -> float:
    """Of the run's time. Windows that overlap count once."""
    windows = sorted(_window(excuse) for excuse in excuses_for(run, excuses))
    if not windows or run.until <= run.start:
        return float(bool(windows))
    excused_s, reached = 0.0, run.start
    for since, until in windows:
        end = max(reached, min(until, run.until))
        excused_s += max(0.0, end - max(since, reached))
        reached = end
    return min(1.0, excused_s / (run.until - run.start))


def _window(excuse: Excuse) -> tuple[float, float]:
    return excuse.since or 0.0, math.inf if excuse.until is None else excuse.until


def _covers(excuse: Excuse, run: Run) -> bool:
    since, until = _window(excuse)
    return (
        run.start < until
        and run.until > since
        and (excuse.job is None or _goes_by(run, excuse.job))
        and excuse.user in (None, run.user)
        and excuse.cluster in (None, run.cluster)
        and (not excuse.partitions or run.partition in excuse.partitions)
        and (not excuse.nodes or not _nodes(run).isdisjoint(excuse.nodes))
    )


def _nodes(run: Run) -> set[str]:
    return {*run.nodes, *(record.node for record in run.records)}


def _goes_by(run: Run, job: JobRef) -> bool:
    if job.array_task_id is not None:
        return (run.array_job_id, run.array_task_id) == (job.job_id, job.array_task_id)
    if job.het_offset is not None:
        return (run.het_job_id, run.het_offset) == (job.job_id, job.het_offset)
    return job.job_id in (run.job_id, run.array_job_id, run.het_job_id)
