"""Short requests to Slurm as its admin: settings, coordinators, a node's jobs, drain and cancel."""

import re
from collections import defaultdict

from msgspec import Struct

from jobgpu.config.slurm import SlurmConfig
from jobgpu.model.run import Run
from jobgpu.scheduler.commands import SlurmError, run_slurm

_TIMEOUT_S = 2


def jobs_on(config: SlurmConfig, node: str, slurm_conf: str) -> set[int]:
    """Asks the controller for the ids of the jobs on a node.

    It names no states: with --states, squeue leaves out a running job while it has a flag such as
    SIGNALING.
    """
    call = ("squeue", "--all", "--noheader", f"--nodelist={node}", "--format=%A")
    text = run_slurm(config, *call, timeout_s=_TIMEOUT_S, env={"SLURM_CONF": slurm_conf})
    return {int(word) for word in text.split() if word.isdecimal()}


def drain(config: SlurmConfig, node: str, slurm_conf: str, reason: str) -> None:
    """Drains a node, so that Slurm starts no more jobs on it."""
    call = ("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason=jobgpu: {reason}")
    run_slurm(config, *call, timeout_s=_TIMEOUT_S, env={"SLURM_CONF": slurm_conf})


def cancel_run(config: SlurmConfig, run: Run) -> None:
    """Cancels a running job.

    It goes by the label, since the raw id of an array's last task names the whole array.
    """
    run_slurm(config, "scancel", "--state=RUNNING", f"--user={run.user}", run.label)


def batch_script(config: SlurmConfig, job_id: int) -> str:
    """Asks the controller for a job's script. It is empty if none can be had, for any reason."""
    try:
        call = ("scontrol", "write", "batch_script", str(job_id), "-")
        return run_slurm(config, *call, timeout_s=_TIMEOUT_S)
    except SlurmError:
        return ""


# From 24.05 there can be several hooks, shown as Prolog[0], Prolog[1] and so on.
_SETTING = re.compile(r"^(\w+)(?:\[\d+\])? *= (.*)$", re.MULTILINE)


def slurm_settings(config: SlurmConfig, *options: str) -> dict[str, list[str]]:
    """Asks for Slurm's settings. Each has a list of values, since there can be several hooks."""
    settings = defaultdict(list)
    for name, value in _SETTING.findall(
        run_slurm(config, "scontrol", *options, "show", "config", timeout_s=5)
    ):
        if value != "(null)":
            settings[name].append(value.strip())
    return dict(settings)


class Coordinators(Struct, frozen=True):
    """Who coordinates which accounts."""

    accounts_by_user: dict[str, tuple[str, ...]] = {}
    """The accounts of each coordinator. Slurm lists an account's sub-accounts with it."""

    def accounts_of(self, user: str) -> tuple[str, ...]:
        """The accounts that a user coordinates."""
        return self.accounts_by_user.get(user, ())

    def users_of(self, account: str) -> tuple[str, ...]:
        """The account's coordinators."""
        return tuple(user for user, held in self.accounts_by_user.items() if account in held)


def load_coordinators(config: SlurmConfig) -> Coordinators:
    """Asks sacctmgr for the coordinators. There are none where accounting is not used."""
    rows = _shown_pairs(config, "user", "withcoord", "format=User,Coordinators")
    return Coordinators({user: tuple(sorted(held.split(","))) for user, held in rows})


def load_parents(config: SlurmConfig) -> dict[str, set[str]]:
    """Asks sacctmgr for each account's parent, on every cluster."""
    parents = defaultdict(set)
    for account, parent in _shown_pairs(
        config, "assoc", "where", "user=", "format=Account,ParentName"
    ):
        parents[account].add(parent)
    return dict(parents)


def _shown_pairs(config: SlurmConfig, *what: str) -> list[tuple[str, str]]:
    """The rows of a `sacctmgr show` with two columns that have a value in the second."""
    return [(row[0], row[1]) for row in shown_rows(config, *what) if len(row) > 1 and row[1]]


def shown_rows(config: SlurmConfig, *what: str) -> list[list[str]]:
    """The rows of a `sacctmgr show`. It takes times in UTC, and gives them in seconds."""
    if config.accounting in ("off", "controller"):
        return []
    call = ("sacctmgr", "--noheader", "--parsable2", "show", *what)
    env = {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s"}
    text = run_slurm(config, *call, timeout_s=config.timeout_s, env=env)
    return [line.split("|") for line in text.splitlines()]
