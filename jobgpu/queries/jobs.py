"""One job, or those that run now, in full."""

from msgspec import Struct

from jobgpu.analysis.assess import assess
from jobgpu.model.assessment import Assessment
from jobgpu.model.selection import JobRef, Selection
from jobgpu.queries.query import Context, Query
from jobgpu.store.offers import load_offers
from jobgpu.store.runs import load_run
from jobgpu.store.select import keys_of_job, keys_of_running


class JobRequest(Struct, frozen=True, kw_only=True):
    job: JobRef
    selection: Selection = Selection()


class Assessments(Struct, frozen=True):
    runs: list[Assessment]


def _assessed(context: Context, keys: list[int]) -> Assessments:
    offers = load_offers(context.db)
    return Assessments([assess(load_run(context.db, key), context.config, offers) for key in keys])


def _job(context: Context, request: JobRequest) -> Assessments:
    keys = keys_of_job(context.db, context.viewer, request.job, request.selection)
    return _assessed(context, keys)


def _running(context: Context, selection: Selection) -> Assessments:
    return _assessed(context, keys_of_running(context.db, context.viewer, selection))


JOB = Query("job", JobRequest, Assessments, _job)
RUNNING = Query("running", Selection, Assessments, _running)
