"""Working devices that waited: before the work, after it, or between its pieces."""

from jobgpu.analysis.findings import advice
from jobgpu.analysis.findings.case import Case, busy_share
from jobgpu.analysis.findings.pace import FEW_BURSTS
from jobgpu.analysis.findings.rule import Draft, Trial, rule
from jobgpu.model.units import duration, percent, plural


def _long_enough(case: Case, trial: Trial, idle_s: float) -> bool:
    return (
        trial.needs(case.working, "no GPU worked")
        and trial.meets("min_idle_s", idle_s)
        and (
            trial.meets("min_idle_share", idle_s / case.run.elapsed_s)
            or trial.meets("min_long_idle_s", idle_s)
        )
    )


@rule(
    "waste",
    "GPU work started late",
    "Prepare data and software in a job without GPUs.",
    turn=30,
    min_idle_s=90,
    min_idle_share=0.2,
    min_long_idle_s=3600,
)
def late_start(case: Case, trial: Trial) -> Draft | None:
    if not _long_enough(case, trial, case.before_s):
        return None
    fix = (
        "Move the set-up into a job without GPUs. Downloading, unpacking, preprocessing and "
        "compiling can all be done first, with this job queued to follow."
    )
    commands = (
        f"first=$({advice.without_gpus(case, '--parsable', 'prepare.sh')})",
        "sbatch --dependency=afterok:$first gpu_job.sh",
    )
    return Draft(
        gpu_hours=case.lost.before,
        message=f"The {case.gpus} waited {duration(case.before_s)} for the work to begin, "
        f"{percent(case.before_s / case.run.elapsed_s)} of the job.",
        fix=advice.END_THE_SESSION if case.run.interactive else fix,
        commands=() if case.run.interactive else commands,
    )


@rule(
    "waste",
    "The GPU sat idle after its work had ended",
    "End the job when its GPU work ends, and do the rest without GPUs.",
    turn=31,
    min_idle_s=60,
    min_idle_share=0.2,
    min_long_idle_s=3600,
)
def idle_tail(case: Case, trial: Trial) -> Draft | None:
    if not _long_enough(case, trial, case.after_s):
        return None
    run = case.run
    message = (
        f"The {case.gpus} did nothing for the last {duration(case.after_s)}, "
        f"{percent(case.after_s / run.elapsed_s)} of the job{' so far' if case.running else ''}."
    )
    commands: tuple[str, ...] = ()
    if run.interactive:
        fix = advice.END_THE_SESSION
    elif case.running:
        fix = "Check whether the job has hung. The end of its output shows what it last did."
        commands = (f"scancel {run.label}  # if it is stuck",)
    elif run.state in ("TIMEOUT", "CANCELLED"):
        fix = (
            "Check whether the job hung, as it never ended by itself. The end of its output shows "
            "what it last did. With several tasks, let one that fails end them all."
        )
        commands = ("srun --kill-on-bad-exit=1 YOUR_PROGRAM",)
    else:
        fix = (
            "End the job when its GPU work ends. Analysis, plotting and copying results can "
            "follow in a job without GPUs."
        )
        commands = (advice.without_gpus(case, "--dependency=afterok:$SLURM_JOB_ID", "finish.sh"),)
    return Draft(gpu_hours=case.lost.after, message=message, fix=fix, commands=commands)


@rule(
    "waste",
    "The GPU kept waiting for work",
    "Prepare the next batch while the GPU computes, with more data-loading workers.",
    turn=50,
    min_waiting_share=0.4,
    min_lost_share=0.15,
)
def starved(case: Case, trial: Trial) -> Draft | None:
    timed = all(d.summary.first_active_s is not None and not d.estimated for d in case.working)
    claimed = any(finding.evidence.get("gaps_gpu_hours") for finding in trial.found.values())
    if not (
        trial.needs(case.working, "no GPU worked")
        and trial.needs(timed, "it takes readings over time, of the job's own GPUs")
        and trial.needs(not claimed, "the gaps are those between tiny kernels or copies")
    ):
        return None
    busiest = max(case.working, key=busy_share)
    waiting = 1 - case.busy_at_work(busiest)
    if not (
        trial.meets("min_waiting_share", waiting)
        and trial.meets("min_lost_share", case.share(case.lost.between))
    ):
        return None
    message = f"Once work had begun, the {case.gpus} waited {percent(waiting)} of the time"
    if busiest.summary.bursts <= FEW_BURSTS and not case.steady(busiest):
        message += ", in a few long pauses."
        fix = "Run the phases that need no GPU as jobs of their own, chained with --dependency."
        commands: tuple[str, ...] = ()
    else:
        seen, fix, commands = _by_cpu_use(case)
        message += f", between bursts of work.{seen}"
        commands += advice.nsys(case)
    return Draft(
        gpu_hours=case.lost.between,
        message=message,
        fix=advice.END_THE_SESSION if case.run.interactive else fix,
        commands=() if case.run.interactive else commands,
        evidence={"cpus": case.run.cpus, "cpus_used": _cpus_used(case)},
    )


def _cpus_used(case: Case) -> float | None:
    # Slurm gives 0 for steps that it killed or could not account for.
    return case.run.cpu_time_s / case.run.elapsed_s if case.run.cpu_time_s else None


def _by_cpu_use(case: Case) -> tuple[str, str, tuple[str, ...]]:
    """What the CPU figures show, the fix that follows, and lines for the job script."""
    used, cpus, gpus = _cpus_used(case), case.run.cpus, len(case.working)
    overlap = (
        "Load the next batch while the GPU computes. Use more data-loading workers (num_workers "
        "in PyTorch), and read from fast storage."
    )
    if used is None or not cpus:
        return "", overlap, ()
    seen = f" The job used {used:.1f} of its {plural(cpus, 'CPU core')}."
    if used >= 0.8 * cpus and case.config.findings.users_choose_cpus:
        each = max(4, -(-2 * cpus // len(case.figures.devices)))
        fix = (
            "Ask for more CPU cores, and start as many data-loading workers. The line below "
            "takes the place of any --cpus-per-task."
        )
        return seen, fix, (f"#SBATCH --cpus-per-gpu={each}",)
    if used >= 0.8 * cpus:
        return seen, "Do less on the CPU: preprocess the data once, or on the GPU.", ()
    if used < 0.5 * gpus:
        fix = (
            "Check how fast the input is read, since the CPUs waited too. Copy it to the node's "
            "own disk, or pack small files into large ones."
        )
        return seen, fix, ()
    return seen, overlap, ()
