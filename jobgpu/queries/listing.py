"""Many runs, a page at a time."""

from jobgpu.queries.query import Context, Query
from jobgpu.store.listing import ListRequest, RunList, list_runs


def _list(context: Context, request: ListRequest) -> RunList:
    return list_runs(context.db, context.viewer, request)


LIST = Query("list", ListRequest, RunList, _list)
