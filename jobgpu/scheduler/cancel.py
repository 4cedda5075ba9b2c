from jobgpu.config.slurm import SlurmConfig
from jobgpu.model.run import Run
from jobgpu.scheduler.commands import run_slurm


def cancel_run(config: SlurmConfig, run: Run) -> None:
    """By its label: the raw id of an array's last task names the whole array."""
    run_slurm(config, "scancel", "--state=RUNNING", f"--user={run.user}", run.label)
