"""The cores, memory and time that one run would need in a given layout, with a margin."""

from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from jobgpu.figures.needs import cores_needed, memory_needed, node_count
from jobgpu.model.run import Run
from jobgpu.model.units import duration, number, plural, size
from jobgpu.next_run.layout import JobLayout, gpus_at_work
from jobgpu.next_run.past import PastRun
from jobgpu.next_run.site import Site

_TIME_MARGIN = 1.25
_LEAST_SPARE_S = 300
_TIME_STEP_S = 300
_RAISED = 2
"""After running out of something."""


class Need(Struct, frozen=True):
    """An amount for each node, or a time, beside what the run had and what it used."""

    amount: float
    had: float
    reason: str
    used: float | None = None


class Needs(Struct, frozen=True):
    """One run's needs. One is None where Slurm has not told what the run had."""

    cores: Need | None
    memory: Need | None
    time: Need


def needs_of(past: PastRun, layout: JobLayout, site: Site, *, may_cut: bool) -> Needs:
    """Works out what a run would need. Without `may_cut`, that is at least what it had."""
    working = len(gpus_at_work(past, site))
    run = _moved_to(past.run, working, min(working, layout.nodes))
    peak_cores = (past.peak_cores or 0) * working / node_count(run)
    cores = _cores(past, run, peak_cores, layout.gpus, may_cut)
    return Needs(cores, _memory(past, run, cores, site, may_cut), _time(past, layout, may_cut))


def _moved_to(run: Run, working: int, nodes: int) -> Run:
    """A run as if all that its working nodes had, and all that it used, had been on `nodes`."""
    kept = working / node_count(run)
    return replace(
        run,
        nodes=(),
        node_count=nodes,
        cpus=run.cpus and ceil(run.cpus * kept),
        host_memory_bytes=run.host_memory_bytes and ceil(run.host_memory_bytes * kept),
    )


def _subject(past: PastRun) -> str:
    """Begins a sentence on a run's cores or memory, which are those of all its nodes."""
    nodes = node_count(past.run)
    return f"Job {past.run.label}" if nodes == 1 else f"Job {past.run.label}, on {nodes:,} nodes,"


def _cores(past: PastRun, run: Run, peak: float, gpus: int, may_cut: bool) -> Need | None:
    if (needed := cores_needed(run, peak)) is None:
        return None
    had, job = ceil((run.cpus or 0) / node_count(run)), _subject(past)
    used = run.mean_cores and run.mean_cores / node_count(run)
    in_all = plural(past.run.cpus or 0, "core")
    if past.cores_to_feed:
        each = ceil(past.cores_to_feed)
        least = had + 1 if "cores" in past.findings.values() else had
        reason = f"{job} would need about {plural(each, 'core')} for each GPU to keep it busy."
        return Need(max(least, each * gpus), had, reason)
    if past.failed_early:
        seen = min(had, ceil(max(1, peak, used or 0)))
        return Need(seen, had, f"{job} kept {plural(seen, 'core')} of a node busy before it ended.")
    if not (may_cut and used):
        return Need(had, had, f"{job} had {in_all}, and did not show that fewer would do.")
    at_most = f", and {number(peak)} on one node at its peak" if peak > used else ""
    reason = f"{job} used {number(run.mean_cores)} of its {in_all} on average{at_most}."
    return Need(needed, had, reason, used)


def _memory(past: PastRun, run: Run, cores: Need | None, site: Site, may_cut: bool) -> Need | None:
    peak, job = run.host_memory_peak_bytes, _subject(past)
    had, in_all = (run.host_memory_bytes or 0) / node_count(run), size(past.run.host_memory_bytes)
    if run.state == "OUT_OF_MEMORY" and had:
        return Need(_RAISED * had, had, f"{job} ran out of its {in_all} of memory.", had)
    if not (needed := memory_needed(run)):
        return None
    if past.cores_to_feed and cores and had:
        # Each worker holds data of its own, so the use can grow with the cores that are at work.
        at_work = min(cores.had, past.peak_cores or 1)
        grown = needed * cores.amount / at_work if peak and may_cut else had
        reason = f"{job} had {in_all} of memory. This leaves room for more workers."
        return Need(min(had, grown), had, reason)
    if past.failed_early and had:
        needed = min(had, peak or 1)
    if not peak or (had and not may_cut):
        reason = f"{job} had {in_all} of memory, and did not show that less would do."
        return Need(needed if may_cut else had, had, reason)
    reason = f"{job} used at most {size(peak)} of {f'its {in_all} of ' if had else ''}memory."
    if site.limits.counts_page_cache:
        reason += " Slurm's figure can include cached files, so the work may need less."
    return Need(needed, had, reason, min(peak, had or peak))


def _time(past: PastRun, layout: JobLayout, may_cut: bool) -> Need:
    run, slower, why, share = past.run, 1.0, "", layout.device.share
    had, job = max(run.time_limit_s or 0, run.elapsed_s), f"Job {run.label}"
    larger = [each for each in past.devices if each.share > share]
    if larger and layout.device.gres_type is not None:
        # At worst, whatever ran takes longer by as much as the device is smaller.
        busy = max(1.0 if each.busy_share is None else each.busy_share for each in larger)
        slower += busy * (larger[0].share / share - 1)
        why = f" On the smaller GPU it may take up to {number(slower)} times as long."
    if run.state == "TIMEOUT":
        had = run.time_limit_s or had  # Slurm takes some seconds to end a job
    if run.state == "TIMEOUT" and not (run.interactive or "hung" in past.findings):
        reason = f"{job} reached its limit of {duration(had)}.{why}"
        return Need(_RAISED * max(had, run.elapsed_s) * slower, had, reason, had)
    if run.state == "TIMEOUT" or not may_cut:
        took = f"{'had' if run.time_limit_s else 'took'} {duration(had)}"
        reason = f"{job} {took}, and did not show that less would do.{why}"
        return Need(had * slower, had, reason)
    seconds = run.elapsed_s * slower
    padded = max(seconds * _TIME_MARGIN, seconds + _LEAST_SPARE_S)
    reason = f"The longest run, job {run.label}, took {duration(run.elapsed_s)}.{why}"
    return Need(ceil(padded / _TIME_STEP_S) * _TIME_STEP_S, had, reason, run.elapsed_s)
