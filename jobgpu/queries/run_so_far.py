"""What the collector has of a run that has just ended, for its automatic report."""

from msgspec import Struct

from jobgpu.analysis.excuses import Excuse, excuses_for
from jobgpu.model.assessment import Offer
from jobgpu.model.record import Record
from jobgpu.model.run import Run, run_of
from jobgpu.queries.query import Context, Query
from jobgpu.store.excuses import load_excuses
from jobgpu.store.matching import best_run, runs_of_job
from jobgpu.store.offers import load_offers
from jobgpu.store.runs import load_run


class RunSoFar(Struct, frozen=True):
    run: Run | None = None
    offers: tuple[Offer, ...] = ()
    excuses: tuple[Excuse, ...] = ()


def _run_so_far(context: Context, record: Record) -> RunSoFar:
    key = best_run(record, runs_of_job(context.db, record.cluster, record.job_id))
    run = None if key is None else load_run(context.db, key)
    excuses = excuses_for(run or run_of(record), load_excuses(context.db))
    return RunSoFar(run, tuple(load_offers(context.db)), tuple(excuses))


RUN_SO_FAR = Query("run_so_far", Record, RunSoFar, _run_so_far, admin_only=True)
