"""What a pass does once the records are stored."""

from jobgpu.config import Config
from jobgpu.fleet.survey import fill_in, survey
from jobgpu.passes.comments import write_comments
from jobgpu.passes.reconcile import follow_running, reconcile
from jobgpu.passes.runner import Step
from jobgpu.passes.upkeep import (
    fingerprint_scripts,
    follow_accounts,
    forget_old,
    learn_limits,
    mail_pass,
)
from jobgpu.store.database import Database
from jobgpu.updates.ingest import catch_up
from jobgpu.updates.renewal import mend_doubles, renew_stale


def _look_at_slurm(db: Database, config: Config, now: float) -> None:
    for cluster, seen in survey(db, config, now).items():
        follow_running(db, config, cluster, seen)


STEPS: dict[str, Step] = {
    "reconciling": reconcile,
    "scripts": fingerprint_scripts,
    "mending": mend_doubles,
    "catching up": catch_up,
    "job comments": write_comments,
    "mail": mail_pass,
    "accounts": follow_accounts,
    "limits": learn_limits,
    "surveying": _look_at_slurm,
    "filling in": fill_in,
    "forgetting": forget_old,
    "renewing": renew_stale,
}
