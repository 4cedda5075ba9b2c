"""Short requests to Slurm as its admin: settings, coordinators, a node's jobs, drain and cancel."""

import re
from collections import defaultdict

from msgspec import Struct

from jobgpu.config.slurm import SlurmConfig
from jobgpu.model.run import Run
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


def cancel_run(config: SlurmConfig, run: Run) -> None:
    """By its label: the raw id of an array's last task names the whole array."""
    run_slurm(config, "scancel", "--state=RUNNING", f"--user={run.user}", run.label)


# From 24.05 there can be several hooks, shown as Prolog[0], Prolog[1] and so on.
_SETTING = re.compile(r"^(\w+)(?:\[\d+\])? *= (.*)$", re.MULTILINE)


def slurm_settings(config: SlurmConfig) -> dict[str, list[str]]:
    settings = defaultdict(list)
    for name, value in _SETTING.findall(
        run_slurm(config, "scontrol", "show", "config", timeout_s=5)
    ):
        if value != "(null)":
            settings[name].append(value.strip())
    return dict(settings)


class Coordinators(Struct, frozen=True):
    accounts_by_user: dict[str, tuple[str, ...]] = {}
    """Slurm lists an account's sub-accounts with it."""

    def accounts_of(self, user: str) -> tuple[str, ...]:
        return self.accounts_by_user.get(user, ())

    def users_of(self, account: str) -> tuple[str, ...]:
        """The account's coordinators."""
        return tuple(user for user, held in self.accounts_by_user.items() if account in held)


def load_coordinators(config: SlurmConfig) -> Coordinators:
    if config.accounting in ("off", "controller"):
        return Coordinators()
    arguments = [
        "--noheader",
        "--parsable2",
        "show",
        "user",
        "withcoord",
        "format=User,Coordinators",
    ]
    text = run_slurm(config, "sacctmgr", *arguments, timeout_s=config.timeout_s)
    rows = (line.partition("|") for line in text.splitlines())
    return Coordinators({user: tuple(sorted(held.split(","))) for user, _, held in rows if held})
