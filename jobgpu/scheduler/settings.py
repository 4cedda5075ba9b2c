"""slurm.conf, as the controller has it."""

import re
from collections import defaultdict

from jobgpu.config.slurm import SlurmConfig
from jobgpu.scheduler.commands import run_slurm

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
