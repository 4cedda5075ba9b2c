"""One pass on a node that is its own collector. Only a child of the agent loads this."""

import logging
import time
from pathlib import Path

from jobgpu import JobgpuError
from jobgpu.client.home import service_database
from jobgpu.config import Config
from jobgpu.passes.runner import finished_at, run_pass
from jobgpu.store.database import Database
from jobgpu.store.runs.rows import has_record
from jobgpu.system.spool import waiting_records

_STEPS_AT_LEAST_EVERY_S = 220.0
"""The longest time between two passes that take every step.

With a snapshot a minute that is every four, and the controller forgets a job after five.
"""

log = logging.getLogger(__name__)


def collect(config: Config, outbox: Path, *, fully: bool) -> bool:
    """Makes a pass, and returns whether it left nothing to do.

    Unless `fully` is set, it stores records and no more.
    """
    try:
        with service_database(config) as db:
            if not fully or _is_routine(db, waiting_records(outbox)):
                return run_pass(db, config, [outbox], {}).finished
            from jobgpu.passes.steps import STEPS

            return run_pass(db, config, [outbox], STEPS).finished
    except JobgpuError as error:
        log.error("records wait in %s: %s", outbox, error)
        return False


def _is_routine(db: Database, waiting: list[Path]) -> bool:
    """One more snapshot of a known run is no reason to ask Slurm, or to look for mail."""
    known = all(has_record(db, path.name.removesuffix(".running.json")) for path in waiting)
    return bool(waiting) and known and 0 <= time.time() - finished_at(db) < _STEPS_AT_LEAST_EVERY_S
