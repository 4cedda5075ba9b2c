"""Commands to suggest, where the site lets users run them."""

from jobgpu.analysis.findings.case import Case

END_THE_SESSION = "End an interactive session when you step away, and run long work with sbatch."


def nsys(case: Case, trace: str = "cuda,osrt") -> tuple[str, ...]:
    """Half a minute of the job's work, past its start."""
    if "nsys" not in case.config.findings.profilers:
        return ()
    window = f"--delay={case.before_s + 10:.0f} --duration=30"
    return (f"nsys profile --trace={trace} {window} --stats=true YOUR_PROGRAM",)


def ncu(case: Case, *sections: str) -> tuple[str, ...]:
    """Only a few sections: asked for every metric, Nsight Compute can give n/a for all."""
    # Before Hopper, DCGM's profiling fields lock Nsight Compute out of the node.
    locked = any(
        "dcgm" in device.summary.sources_s and not device.summary.device.has_gpm
        for device in case.profiled
    )
    if "ncu" not in case.config.findings.profilers:
        return ()
    if locked and not case.config.agent.allow_profiling:
        return ()
    asked = " ".join(f"--section {section}" for section in sections)
    options = "--launch-count 100 --clock-control none --print-summary per-kernel"
    command = f"ncu {asked} {options} YOUR_PROGRAM"
    return ("#SBATCH --comment=jobgpu:profiling", command) if locked else (command,)


def without_gpus(case: Case, *options: str) -> str:
    """The sbatch line for a job of CPU work."""
    partition = case.config.findings.cpu_partition
    return " ".join(["sbatch", *([f"--partition={partition}"] if partition else []), *options])


def may_ask_for_fewer(case: Case) -> bool:
    return case.run.partition not in case.config.findings.whole_node_partitions
