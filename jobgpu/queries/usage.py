"""GPU-hours, energy and money, grouped by any keys."""

from datetime import datetime
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from jobgpu.analysis.usage import UsageRequest, UsageRow
from jobgpu.queries.query import Context, Query
from jobgpu.store.periods import totals_zone
from jobgpu.store.usage import UsageQuery

PAGE_ROWS = 10_000


class Usage(Struct, frozen=True, kw_only=True):
    rows: list[UsageRow]
    more: bool
    """The page is full: ask again with a higher offset."""
    total: UsageRow | None
    """If asked for: of the whole selection, whatever the limit, and with each run once."""
    time_zone: str
    currency: str
    notes: list[str]
    """Sentences on what the figures leave out."""


def usage_query(context: Context, request: UsageRequest) -> UsageQuery:
    """Its `rows()` stream, with no limit to their number."""
    return UsageQuery(context.db, context.config, context.viewer, request)


def total_of(context: Context, request: UsageRequest) -> UsageRow | None:
    return next(usage_query(context, UsageRequest(selection=request.selection)).rows(), None)


def usage(context: Context, request: UsageRequest) -> Usage:
    wanted = min(request.limit or PAGE_ROWS + 1, PAGE_ROWS + 1)
    query = usage_query(context, replace(request, limit=wanted))
    rows = list(islice(query.rows(), wanted))
    return Usage(
        rows=rows[:PAGE_ROWS],
        more=len(rows) > PAGE_ROWS,
        total=total_of(context, request) if request.total else None,
        time_zone=totals_zone(context.db, context.config).key,
        currency=context.config.accounting.currency,
        notes=_notes(context, query),
    )


def _notes(context: Context, query: UsageQuery) -> list[str]:
    notes = []
    zone, site_zone = totals_zone(context.db, context.config), context.config.accounting.zone
    if zone.key != site_zone.key:
        notes.append(
            f"Days and months are still those of {zone.key}. "
            f"`jobgpu db rebuild` moves them to {site_zone.key}."
        )
    if until := query.lacks_runs_until():
        notes.append(
            f"Pruned jobs, up to {datetime.fromtimestamp(until, zone):%Y-%m-%d}, are missing in "
            "part: their totals cover whole days, and do not say whose job had which node."
        )
    return notes


USAGE = Query("usage", UsageRequest, Usage, usage)
