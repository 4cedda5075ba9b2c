"""Mail's step in each pass of the collector."""

from typing import get_args

from jobgpu.config import Config
from jobgpu.mail.job_mail import queue_job_mail
from jobgpu.mail.queue import DAY_S, send_queued
from jobgpu.model.mail import Kind
from jobgpu.store.database import Database, transaction
from jobgpu.store.guard import forget_decisions
from jobgpu.store.mail import count_unsent, forget_mail
from jobgpu.store.marks import read_mark, write_mark

_BUDGET_S = 15
_KEEP_JOB_MAIL_DAYS = 30
_FORGOTTEN_MARK = "mail_forgotten_at"


def mail_pass(db: Database, config: Config, now: float) -> bool:
    """True while any mail waits for records or for the server."""
    try:
        waiting = queue_job_mail(db, config, now, budget_s=_BUDGET_S)
    finally:
        if config.mail.configured:
            send_queued(db, config, now, budget_s=_BUDGET_S)
            _forget_old(db, config.mail.keep_days, now)
    return waiting or (config.mail.configured and count_unsent(db, "queued") > 0)


def _forget_old(db: Database, keep_days: int, now: float) -> None:
    if now - (read_mark(db, _FORGOTTEN_MARK) or 0) < DAY_S:
        return
    with transaction(db):
        for kind in get_args(Kind):
            days = min(keep_days, _KEEP_JOB_MAIL_DAYS) if kind == "job" else keep_days
            forget_mail(db, kind, now - days * DAY_S)
        forget_decisions(db, now - keep_days * DAY_S)
        write_mark(db, _FORGOTTEN_MARK, now)
