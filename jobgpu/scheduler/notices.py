"""Slurm's calls of its MailProg."""

import re

from msgspec import Struct

from jobgpu.config.slurm import SlurmConfig
from jobgpu.scheduler.commands import run_slurm

_SQUEUE_TIMEOUT_S = 2
_GPU = re.compile(r"gres[/:](?:gpu|shard|mps)\b")


class Notice(Struct, frozen=True, kw_only=True):
    """One call. Its bytes are kept as they came, so that it can be passed on unchanged."""

    at: float
    arguments: tuple[bytes, ...]
    """`-s`, the subject, and the recipients with commas between them."""
    env: dict[str, bytes]
    had_gpus: bool = False
    """The controller said so. If it gave no answer, this is False."""
    started_tasks: int | None = None
    """How many tasks of an array may have run, if the controller could tell."""
    passed_on: bool = False
    """The site's earlier program has had it too."""

    @property
    def is_end(self) -> bool:
        usual = len(self.arguments) == 3 and self.arguments[0] == b"-s"
        ended = self.value("JOB_MAIL_TYPE") in ("Ended", "Failed")
        return usual and ended and self.number("JOB_ID") is not None

    @property
    def subject(self) -> str:
        return self.arguments[1].decode(errors="backslashreplace")

    @property
    def recipients(self) -> list[str]:
        names = re.split("[, ]", self.arguments[2].decode(errors="backslashreplace"))
        return list(dict.fromkeys(filter(None, names)))

    @property
    def whole_array(self) -> bool:
        """Only the subject tells an array's mail from that of its last task."""
        return self.subject.startswith("Slurm Array Summary ")

    @property
    def job_id(self) -> int:
        """The array's id for a whole array, and else the raw id."""
        return (self.whole_array and self.number("ARRAY_JOB_ID")) or self.number("JOB_ID") or 0

    @property
    def expected_tasks(self) -> int:
        count = self.number("ARRAY_TASK_COUNT") if self.whole_array else None
        return self.started_tasks or count or 1

    def value(self, name: str) -> str | None:
        """Of the variable SLURM_`name`."""
        value = self.env.get(f"SLURM_{name}", b"").decode(errors="backslashreplace")
        return None if value in ("", "(null)") else value

    def number(self, name: str) -> int | None:
        value = self.value(name) or ""
        return int(value) if value.isdecimal() else None


class Tasks(Struct, frozen=True):
    use_gpus: bool
    never_started: int


def tasks_of(config: SlurmConfig, job_id: int) -> Tasks | None:
    """What the controller remembers of a job that has just ended, or of its tasks or components.

    MailProg's environment does not say whether the job had GPUs.
    """
    fields = "--Format=nodelist:1|,tres-alloc:1000|,tres-per-job:200|,tres-per-node:200"
    options = ["--noheader", "--states=all", "--array", f"--jobs={job_id}", fields]
    rows = run_slurm(config, "squeue", *options, timeout_s=_SQUEUE_TIMEOUT_S).splitlines()
    if not rows:
        return None
    unplaced = sum(not row.partition("|")[0].strip() for row in rows)
    return Tasks(any(map(_GPU.search, rows)), unplaced)
