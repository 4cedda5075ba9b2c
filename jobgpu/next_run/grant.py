"""Fitting the needs of all the runs under Slurm's limits."""

from collections.abc import Iterable, Sequence
from math import ceil, floor, inf

from msgspec import Struct
from msgspec.structs import replace

from jobgpu.figures.needs import node_count
from jobgpu.model.assessment import Ask
from jobgpu.model.run import Options
from jobgpu.model.units import MIB
from jobgpu.next_run.amounts import Need, Needs, needs_of
from jobgpu.next_run.ceiling import Ceiling, ceiling_for
from jobgpu.next_run.layout import JobLayout, gives_whole_nodes, layout_of, layouts
from jobgpu.next_run.past import PastRun
from jobgpu.next_run.sbatch import Resources, cores_step, memory_step
from jobgpu.next_run.site import Site

_LIKELY_CORES_A_GPU = 16
"""Where the nodes are not known, a job is sent after no more than this, or twice what it had."""


class Fitted(Struct, frozen=True):
    """One amount of a request, beside the largest need and that of the job itself."""

    amount: float
    need: Need
    own: Need | None
    most_used: float


class Grant(Struct, frozen=True):
    """The allocation to ask for, and how each amount of it came about."""

    resources: Resources
    amounts: dict[Ask, Fitted]
    ceiling: Ceiling
    allowed: bool = True
    """False if Slurm would now refuse every layout, even the job's own."""

    @property
    def knows_limits(self) -> bool:
        """Whether it was fitted to a partition that Slurm has described."""
        return self.ceiling.cores < inf


def best_grant(job: PastRun, runs: Sequence[PastRun], site: Site) -> Grant:
    """Takes the first layout that Slurm allows, and gives it all that it may have of its needs."""
    for layout in layouts(job, runs, site):
        if ceiling_for(job.run, layout, site, 0, 0) is None:
            continue
        grant = _grant(job, runs, layout, site)
        fits = (grant.resources.cores or 0) <= grant.ceiling.cores
        if fits and not (layout.optional and _falls_short(grant)):
            return grant
    return replace(_grant(job, runs, layout_of(job), site), allowed=False)


def resources_of(job: PastRun, threads: int) -> Resources:
    """What a run had."""
    run, nodes = job.run, node_count(job.run)
    return Resources(
        layout=layout_of(job),
        cores=run.cpus and ceil(run.cpus / nodes),
        memory_bytes=run.host_memory_bytes and run.host_memory_bytes / nodes,
        time_s=run.time_limit_s,
        threads=threads,
    )


def chooses_cores(layout: JobLayout, site: Site) -> bool:
    """Whether the job gets the cores that it asks for, and not a number that the site fixes."""
    return site.settings.users_choose_cpus and not gives_whole_nodes(layout.device.partition, site)


def _falls_short(grant: Grant) -> bool:
    """Whether the limits leave too little of anything but a rise in cores."""
    return any(
        each.amount
        < (min(each.need.amount, each.need.had) if part == "cores" else each.need.amount)
        for part, each in grant.amounts.items()
    )


def _grant(job: PastRun, runs: Sequence[PastRun], layout: JobLayout, site: Site) -> Grant:
    may_cut, options = any(past.run.state == "COMPLETED" for past in runs), job.run.options
    all_needs = [needs_of(past, layout, site, may_cut=may_cut) for past in runs]
    needs: dict[Ask, list[Need | None]] = {
        "cores": [each.cores for each in all_needs],
        "memory": [each.memory for each in all_needs],
        "time": [each.time for each in all_needs],
    }
    if not (job.run.time_limit_s or may_cut or job.run.state == "TIMEOUT"):
        needs["time"] = [None]  # any limit might be less than the job's own
    want_cores, want_bytes, want_s = (_largest(each) for each in needs.values())
    ceiling = ceiling_for(job.run, layout, site, want_cores, want_bytes) or Ceiling()
    # More cores must not cost the job the time that it needs.
    own = all_needs[0].cores
    lasting = max(ceiling.cores_lasting(layout, want_s), own.had if own else 1)
    ceiling = replace(ceiling, cores=min(ceiling.cores, lasting))
    most_had = max((need.had for need in needs["cores"] if need), default=0)
    cores = _cores(job, layout, ceiling, site, want_cores, want_bytes, most_had)
    if "mem-per-cpu" in options and any(past.cores_to_feed for past in runs):
        want_bytes = _as_much_a_core(all_needs[0], cores or 0, want_bytes)
    memory_bytes = _memory(options, layout, ceiling, cores, want_bytes)
    longest_s = ceiling.longest_s(layout, cores or 0, memory_bytes or 0)
    time_s = min(_round_up(max(want_s, 60), 60), longest_s) if any(needs["time"]) else None
    amounts = {
        part: Fitted(
            amount,
            max(filter(None, each), key=lambda need: need.amount),
            each[0],
            max(need.used or 0 for need in each if need),
        )
        for (part, each), amount in zip(needs.items(), (cores, memory_bytes, time_s), strict=True)
        if amount and any(each)
    }
    resources = Resources(
        layout=layout,
        cores=cores,
        memory_bytes=memory_bytes,
        time_s=time_s,
        threads=ceiling.threads,
    )
    return Grant(resources, amounts, ceiling)


def _cores(
    job: PastRun,
    layout: JobLayout,
    ceiling: Ceiling,
    site: Site,
    wanted: float,
    memory_bytes: float,
    most_had: float,
) -> int | None:
    """The fewest cores that cover the need and that Slurm can hand out, or the most that it may."""
    had = resources_of(job, ceiling.threads)
    if not (wanted and chooses_cores(layout, site)):
        follows_gpus = not gives_whole_nodes(layout.device.partition, site)
        return had.cores and ceil(
            had.cores * layout.gpus / had.layout.gpus if follows_gpus else had.cores
        )
    most = ceiling.cores
    if most == inf:
        most = max(2 * (had.cores or 0), _LIKELY_CORES_A_GPU * layout.gpus, layout.tasks, most_had)
    for_memory = min(memory_bytes, ceiling.memory_bytes) / ceiling.core_memory_bytes
    wanted = max(wanted, for_memory, ceiling.least_cores)
    step, threads = cores_step(job.run.options, layout, ceiling.threads), ceiling.threads
    # Slurm rounds up to whole cores, so asking for one thread of the last core gets all of it.
    steps = ceil((_round_up(wanted, threads) - threads + 1) / step)
    steps = min(steps, int(most // threads * threads // step))
    return _round_up(max(steps, ceil(layout.tasks / step)) * step, threads)


def _memory(
    options: Options, layout: JobLayout, ceiling: Ceiling, cores: int | None, wanted: float
) -> float | None:
    if not wanted:
        return None
    step = MIB * memory_step(options, layout, cores, ceiling.threads)
    most = min(ceiling.memory_bytes, ceiling.core_memory_bytes * (cores or inf))
    amount = _round_up(max(wanted, ceiling.least_memory_bytes), step)
    return amount if amount <= most else floor(most / step) * step


def _as_much_a_core(own: Needs, cores: int, wanted: float) -> float:
    """Gives each new core the memory that each old one had, unless the job has too much."""
    if own.cores and own.memory and wanted >= own.memory.had:
        return max(wanted, own.memory.had * cores / own.cores.had)
    return wanted


def _largest(needs: Iterable[Need | None]) -> float:
    return max((need.amount for need in needs if need), default=0)


def _round_up(amount: float, step: int) -> int:
    return ceil(amount / step) * step
