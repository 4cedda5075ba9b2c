"""Who coordinates which account, as sacctmgr has it."""

from msgspec import Struct

from jobgpu.config.slurm import SlurmConfig
from jobgpu.scheduler.commands import run_slurm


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
