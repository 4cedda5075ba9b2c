"""What an agent asks of the controller about its own node, or tells it."""

from jobgpu.config.slurm import SlurmConfig
from jobgpu.scheduler.commands import run_slurm

_TIMEOUT_S = 2


def jobs_on(config: SlurmConfig, node: str, slurm_conf: str) -> set[int]:
    """With --states, squeue leaves out a running job while it has a flag such as SIGNALING."""
    call = ("squeue", "--all", "--noheader", f"--nodelist={node}", "--format=%A")
    text = run_slurm(config, *call, timeout_s=_TIMEOUT_S, env={"SLURM_CONF": slurm_conf})
    return {int(word) for word in text.split() if word.isdecimal()}


def drain(config: SlurmConfig, node: str, slurm_conf: str, reason: str) -> None:
    call = ("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason=jobgpu: {reason}")
    run_slurm(config, *call, timeout_s=_TIMEOUT_S, env={"SLURM_CONF": slurm_conf})
