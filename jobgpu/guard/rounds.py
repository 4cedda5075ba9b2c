"""One pass of the guard: look at every running job, warn, and cancel."""

import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from jobgpu.analysis.excuses import excuses_for
from jobgpu.config import Config
from jobgpu.guard import idleness
from jobgpu.guard.idleness import Doubt, evidence_of, idle_s_of
from jobgpu.mail.message import compose
from jobgpu.mail.queue import enqueue, send_queued
from jobgpu.model import units
from jobgpu.model.decision import Action, Decision
from jobgpu.model.job_id import JobRef
from jobgpu.model.letter import Kind
from jobgpu.model.matching import is_certainly_of
from jobgpu.model.run import Run
from jobgpu.model.selection import OWNER, Selection
from jobgpu.scheduler.admin import cancel_run
from jobgpu.scheduler.commands import SlurmError
from jobgpu.scheduler.controller import live_run
from jobgpu.store.assessor import load_excuses
from jobgpu.store.database import Database, transaction
from jobgpu.store.decisions import log_decision
from jobgpu.store.letters import find_mail
from jobgpu.store.runs.rows import load_run
from jobgpu.store.select import keys_of_job, keys_of_running
from jobgpu.system.files import sole

_JUST_READ_S = 10
_POLL_S = 0.5
_SEND_BUDGET_S = 60


class _Case(Struct, frozen=True):
    run: Run
    doubt: Doubt | None


class Guard:
    """Makes one pass over the running jobs, and is then thrown away."""

    def __init__(
        self,
        db: Database,
        config: Config,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._db = db
        self._config = config
        self._clock = clock
        self._sleep = sleep
        self._grace_s = config.guard.cancel_after_warning_s
        self._decisions: list[Decision] = []
        self._slurm_error: SlurmError | None = None

    def run(self) -> list[Decision]:
        """Examines each running job, warns or cancels as is due, and returns every decision."""
        with sole(self._config.database, "guard", wait=True):
            idle = self._idle_runs()
            if self._config.guard.dry_run:
                self._rehearse(idle)
            else:
                self._cancel_all(self._within_cap(self._warn(idle)))
        return self._decisions

    def _idle_runs(self) -> list[Run]:
        """Finds the runs that are idle beyond doubt, the most wasteful first.

        The decision to leave each of the others is logged.
        """
        with transaction(self._db):
            keys = keys_of_running(self._db, OWNER, Selection())
            runs = [load_run(self._db, key) for key in keys]
        now = self._clock()
        cases = [self._examine(run, now) for run in runs]
        with transaction(self._db):
            for case in cases:
                if case.doubt:
                    self._leave(case.run, case.doubt)
        idle = [case.run for case in cases if case.doubt is None]
        return sorted(idle, key=lambda run: -sum(device.idle_s for device in evidence_of(run)))

    def _examine(self, stored: Run, now: float) -> _Case:
        """Looks for a reason to leave a run alone.

        Only a job that looks idle is worth a question to the controller.
        """
        if doubt := idleness.doubt_about(stored, self._config, now):
            return _Case(stored, doubt)
        try:
            live = None if self._slurm_error else live_run(self._config.slurm, stored.job_id)
        except SlurmError as error:
            live, self._slurm_error = None, error
        if self._slurm_error:
            return _Case(stored, Doubt("slurm_error", str(self._slurm_error)))
        same = live and all(is_certainly_of(record, live) for record in stored.records)
        if live is None or live.state != "RUNNING" or not same:
            return _Case(stored, Doubt("not_running", "Slurm does not have this run as running"))
        run = replace(live, records=stored.records)
        if excuses := excuses_for(run, load_excuses(self._db)):
            return _Case(run, Doubt("exempt", f"it is excused: {excuses[0].reason}"))
        return _Case(run, idleness.doubt_about(run, self._config, now))

    def _rehearse(self, idle: list[Run]) -> None:
        for run in idle:
            if not self._idle_past_grace(run):
                self._decide(run, "warn", "idle", _idle_for(run))
        for run in self._within_cap([run for run in idle if self._idle_past_grace(run)]):
            self._decide(run, "cancel", "still_idle", _idle_for(run))

    def _warn(self, idle: list[Run]) -> list[Run]:
        """Warns the users of idle runs, and returns the runs whose warning has run out."""
        if not self._config.mail.configured:
            for run in idle:
                self._leave(run, Doubt("not_warned", f"{_idle_for(run)}, but mail is not set up"))
            return []
        if idle:
            self._queue("warning", idle)
            self._send()
        overdue = []
        for run in idle:
            mail = find_mail(self._db, self._key("warning", run), run.user or "", test=False)
            if mail is None or mail.sent_at is None or self._config.mail.test_recipient:
                why = (mail.error or "it is in the queue") if mail else "mail is in test mode"
                self._leave(run, Doubt("not_warned", f"{_idle_for(run)}; no warning went: {why}"))
            elif self._idle_past_grace(run) and self._clock() - mail.sent_at >= (
                self._grace_s or 0
            ):
                overdue.append(run)
            else:
                self._decide(run, "warn", "idle", f"{_idle_for(run)}; warned in mail {mail.id}")
        return overdue

    def _idle_past_grace(self, run: Run) -> bool:
        limit_s = idleness.warn_after_s(run, self._config.guard)
        return self._grace_s is not None and idle_s_of(run) >= limit_s + self._grace_s

    def _within_cap(self, overdue: list[Run]) -> list[Run]:
        cap = self._config.guard.max_cancellations
        for run in overdue[cap:]:
            self._leave(run, Doubt("cap", f"{_idle_for(run)}, but a pass cancels at most {cap}"))
        return overdue[:cap]

    def _cancel_all(self, overdue: list[Run]) -> None:
        """Cancels the runs that are still idle.

        A snapshot can be a minute old, so each job is judged again on the next one, as it comes.
        """
        if not overdue:
            return
        began = self._clock()
        while overdue:
            late = self._clock() - began > idleness.max_age_s(self._config)
            overdue = [run for run in overdue if not self._settle(run, began, late)]
            if overdue:
                self._sleep(_POLL_S)
        self._send()  # only now, since readings would age while a slow server answers

    def _settle(self, warned: Run, began: float, late: bool) -> bool:
        """Cancels or leaves a warned run, or returns False while a newer reading may still come."""
        stored = self._reloaded(warned)
        if stored is None:
            self._leave(warned, Doubt("not_running", "it has ended"))
            return True
        oldest = min((device.read_at for device in evidence_of(stored)), default=began)
        if oldest < min(began, self._clock() - _JUST_READ_S):
            if late:
                self._leave(stored, Doubt("stale", "no new reading came for the last check"))
            return late
        case = self._examine(stored, self._clock())
        if case.doubt:
            self._leave(case.run, case.doubt)
        elif self._key("warning", case.run) != self._key("warning", warned):
            self._leave(case.run, Doubt("not_idle", "it has worked since the warning"))
        else:
            self._cancel(case.run)
        return True

    def _reloaded(self, run: Run) -> Run | None:
        """Reads a run again by its records, since reconciliation can give it another key."""
        ids = {record.id for record in run.records}
        with transaction(self._db):
            keys = keys_of_job(self._db, OWNER, JobRef(run.job_id), Selection(since=self._clock()))
            runs = (load_run(self._db, key) for key in keys)
            return next((it for it in runs if ids & {record.id for record in it.records}), None)

    def _cancel(self, run: Run) -> None:
        """Cancels a run. The evidence is logged first, so that no crash leaves that unexplained."""
        self._decide(run, "cancel", "still_idle", f"{_idle_for(run)}, in spite of the warning")
        try:
            cancel_run(self._config.slurm, run)
        except SlurmError as error:
            self._leave(run, Doubt("slurm_error", str(error)))
        else:
            self._queue("cancellation", [run])

    def _queue(self, kind: Kind, runs: list[Run]) -> None:
        mails = []
        for run in runs:
            facts = {
                "idle_s": idle_s_of(run),
                "grace_s": self._grace_s,
                "devices": evidence_of(run),
            }
            mail = compose(
                self._config,
                kind,
                {"run": run, **facts},
                key=self._key(kind, run),
                kind=kind,
                recipient=run.user or "",
                user=run.user,
                figures=facts,
            )
            mails.append(mail)
        enqueue(self._db, self._config.mail, mails, self._clock())

    def _send(self) -> None:
        send_queued(self._db, self._config, self._clock(), budget_s=_SEND_BUDGET_S)

    def _key(self, kind: Kind, run: Run) -> str:
        """The key of a mail about a run.

        A warning holds for one spell of idleness, and for the time that it promised.
        """
        since = max(device.idle_since for device in evidence_of(run))
        return f"{kind}/{run.cluster}/{run.job_id}/{since:.0f}/{self._grace_s}"

    def _leave(self, run: Run, doubt: Doubt) -> None:
        self._decide(run, "leave", doubt.reason, doubt.message)

    def _decide(self, run: Run, action: Action, reason: str, message: str) -> None:
        decision = Decision(
            at=self._clock(),
            cluster=run.cluster,
            job_id=run.job_id,
            label=run.label,
            start=run.start,
            user=run.user,
            account=run.account,
            action=action,
            reason=reason,
            message=message,
            dry_run=self._config.guard.dry_run,
            simulated=run.simulated,
            evidence=evidence_of(run),
        )
        log_decision(self._db, decision)
        self._decisions.append(decision)


def _idle_for(run: Run) -> str:
    count = units.plural(len(evidence_of(run)), "GPU")
    return f"{count} idle for {units.duration(idle_s_of(run))}"
