"""One pass of the collector: steps that each run whatever became of the others."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from jobgpu import JobgpuError
from jobgpu.config import Config
from jobgpu.passes.intake import take_in
from jobgpu.store.database import (
    Database,
    is_outage,
    open_database,
    read_mark,
    transaction,
    write_mark,
)
from jobgpu.system.files import sole
from jobgpu.system.patience import Stuck, unless_stuck
from jobgpu.system.spool import Tally, drain, sweep

Step = Callable[[Database, Config, float], bool | None]
"""One task of a pass. It returns True while it has work that must wait for a later pass."""

T = TypeVar("T")
FOLDER_PATIENCE_S = 20.0
STEP_PATIENCE_S = 30.0
"""On top of the time that a question to Slurm may take."""

_PASS_AT, _PASS_FAILURES, _FINISHED_AT = "pass_at", "pass_failures", "pass_finished_at"

log = logging.getLogger(__name__)


@dataclass
class PassResult:
    """What one pass stored, what failed, and whether work is left."""

    records: Tally = field(default_factory=Tally)
    failures: dict[str, str] = field(default_factory=dict)
    """Why each step that failed did so, by its name."""
    waiting: bool = False

    @property
    def finished(self) -> bool:
        """Whether nothing failed, and nothing waits for a later pass."""
        return not (self.waiting or self.failures or self.records["later"])


def folders_to_drain(config: Config) -> list[Path]:
    """The folders in which records wait for this machine: nodes' outboxes, or the shared one."""
    if config.deliver_to == "local":
        outboxes = Path(config.state_dir).glob("*/outbox")
        try:
            return unless_stuck(config.state_dir, lambda: sorted(outboxes), FOLDER_PATIENCE_S)
        except Stuck as error:
            log_failure(f"records in {config.state_dir}", error)
    return [Path(config.deliver_to)] if config.deliver_to.startswith("/") else []


def run_pass(
    db: Database,
    config: Config,
    folders: list[Path],
    steps: Mapping[str, Step],
    clock: Callable[[], float] = time.time,
) -> PassResult:
    """Stores the records in the folders, and then takes each step.

    One that is stuck, as on a dead mount, counts as failed, and the others go on.
    """
    result = PassResult()
    db.check_in_place()

    def store(folder: Path, own: Database) -> Tally:
        tally = drain(folder, lambda batch: take_in(own, config, [*batch.values()]))
        sweep(folder, clock())
        return tally

    def take(name: str, own: Database) -> bool:
        # One that was left behind may wake up, and must not then send the same mail as another.
        with sole(config.database, f"step-{name.replace(' ', '-')}", wait=True):
            return bool(steps[name](own, config, clock()))

    def note(own: Database) -> None:
        with transaction(own):
            write_mark(own, _PASS_AT, clock())
            write_mark(own, _PASS_FAILURES, len(result.failures))
            write_mark(own, _FINISHED_AT, clock() if result.finished else 0.0)

    def attempt(name: str, work: Callable[[Database], T], patience_s: float) -> T | None:
        try:
            return _apart(name, config, work, patience_s)
        except Exception as error:
            result.failures[name] = str(error)
            log_failure(name, error)
            return None

    for folder in folders:
        tally = attempt(f"records in {folder}", partial(store, folder), FOLDER_PATIENCE_S)
        result.records += tally or Tally()
    # Passes take turns. Records need not wait for that.
    with sole(config.database, "pass", wait=True):
        for name in steps:
            if attempt(name, partial(take, name), STEP_PATIENCE_S + config.slurm.timeout_s):
                result.waiting = True
        if steps:
            attempt("noting the pass", note, STEP_PATIENCE_S)
    return result


def last_pass(db: Database) -> tuple[float | None, float | None]:
    """When the last pass ended, and how many of its steps failed."""
    return read_mark(db, _PASS_AT), read_mark(db, _PASS_FAILURES)


def finished_at(db: Database) -> float:
    """When the last pass ended, or 0 if it left something to do."""
    return read_mark(db, _FINISHED_AT) or 0.0


def _apart(name: str, config: Config, work: Callable[[Database], T], patience_s: float) -> T:
    """Does some work on a connection of its own, for as long as it keeps changing the database."""
    opened: list[Database] = []

    def on_its_own() -> T:
        with open_database(config.database, write=True, create=False) as db:
            opened.append(db)
            return work(db)

    return unless_stuck(name, on_its_own, patience_s, lambda: [db.changes for db in opened])


def log_failure(name: str, error: Exception) -> None:
    """Logs a step's failure, with a traceback only where the fault is jobgpu's own."""
    expected = isinstance(error, JobgpuError) or is_outage(error)
    log.error("%s: %s", name, error, exc_info=None if expected else error)
