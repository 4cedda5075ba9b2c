"""The sentences that explain a request."""

from collections.abc import Iterator, Sequence

from jobgpu.model.assessment import Ask
from jobgpu.model.units import duration, plural, size
from jobgpu.next_run.grant import Fitted, Grant
from jobgpu.next_run.layout import JobLayout, lacked_gpu_memory, widest_run
from jobgpu.next_run.past import PastRun
from jobgpu.next_run.site import Site

UNKNOWN_LIMITS = "Slurm's limits are not known here, so try this with `sbatch --test-only`."


def reasons_for(grant: Grant, runs: Sequence[PastRun], site: Site) -> dict[Ask, str]:
    """Says why each part of a request is as it is."""
    amounts = {ask: _for_amount(ask, each, grant) for ask, each in grant.amounts.items()}
    return _for_layout(grant.resources.layout, runs, site) | amounts


def _for_layout(layout: JobLayout, runs: Sequence[PastRun], site: Site) -> dict[Ask, str]:
    past, worked = widest_run(runs, site)
    job, had = f"Job {past.run.label}", max(1, len(past.devices))
    nodes = f"{job} worked on {plural(len(worked), 'node')}."
    gpus = f"{job} used {plural(had, 'GPU')}."
    if sum(worked) < had:
        gpus = f"{job} worked on {sum(worked):,} of its {had:,} GPUs, and no run on more."
    if layout.all_gpus < sum(worked):
        gpus += " Slurm does not allow this job as many."
    elif layout.nodes < len(worked):
        nodes = f"Its GPUs fit on {plural(layout.nodes, 'node')}."
    elif layout.nodes > len(worked) or layout.gpus > max(worked):
        gpus += " This job cannot ask for fewer than these."
    kept = "A smaller one may not hold every run of this work, or be open to this job."
    moved = layout.device.reason
    return {"device": moved or kept, "nodes": nodes, "gpus": f"{gpus} {moved}".strip()}


def _for_amount(ask: Ask, fitted: Fitted, grant: Grant) -> str:
    need, spare = fitted.need, fitted.amount - fitted.most_used
    if fitted.amount < need.amount:
        return (
            f"{need.reason} This is the most that Slurm allows this job."
            if grant.knows_limits
            else need.reason
        )
    if ask == "cores":
        for_memory = (grant.resources.memory_bytes or 0) / grant.ceiling.core_memory_bytes
        more = " Slurm gives this much memory only with this many cores."
        return need.reason + more if for_memory > need.amount else need.reason
    if need.used and need.amount < need.had and spare > 0:
        return f"{need.reason} This leaves {(duration if ask == 'time' else size)(spare)} to spare."
    return need.reason


def notes_on(grant: Grant, runs: Sequence[PastRun], site: Site) -> Iterator[str]:
    """Says what the request as a whole leaves out. The job's own run is the first."""
    job = runs[0]
    device = grant.resources.layout.device
    if grant.allowed and not grant.knows_limits:
        yield UNKNOWN_LIMITS
    elif not grant.allowed:
        yield "Slurm no longer allows such nodes and GPUs in that partition: see `sinfo`."
    if device.gres_type is None:
        yield "The job had part of a shared card or several kinds of GPU: keep its GPU lines."
    elif not device.reason and (lack := lacked_gpu_memory(job, runs)):
        yield f"{lack} No larger GPU is known to be open to this job, so use a smaller batch."
    if all(past.run.state != "COMPLETED" for past in runs):
        known = all(past.run.state for past in runs)
        why = "No run came to its end" if known else "Slurm has not said how the work ended"
        yield f"{why}, so the cores, memory and time are not cut."
    if all({"never_used", "holding_memory"} & past.findings.keys() for past in runs):
        yield f"No run used its GPU: see `jobgpu show {job.run.label}` first."
