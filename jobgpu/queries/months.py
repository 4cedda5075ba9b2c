"""Closing a month for invoicing. What changes afterwards is an adjustment on the next invoice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from getpass import getuser
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from jobgpu import JobgpuError
from jobgpu.analysis.periods import month_bounds
from jobgpu.analysis.usage import UsageRequest
from jobgpu.model.selection import Selection
from jobgpu.model.units import number
from jobgpu.queries.query import Context, Everything, Query
from jobgpu.queries.usage import SIMULATED, total_of, usage_query
from jobgpu.store.database import transaction
from jobgpu.store.months import (
    Closing,
    InvoiceLine,
    closed_months,
    delete_closing,
    load_lines,
    save_closing,
)
from jobgpu.store.totals.periods import totals_zone

Payer = Literal["cluster", "account", "user"]
_PAYER: tuple[Payer, ...] = ("cluster", "account", "user")
_LEAST_GPU_HOURS = 1e-5
_LEAST_COST = 1e-3


class MonthRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Which month's invoice is meant, and by which payers to group it."""

    month: Annotated[str, Meta(pattern=r"\A(19[7-9]|2[0-2]\d)\d-(0[1-9]|1[0-2])\Z")]
    by: tuple[Payer, ...] = ("account",)


class InvoiceRow(Struct, frozen=True):
    """What one payer owes for a month, and how the month has changed since."""

    keys: tuple[str | None, ...]
    gpu_hours: float
    """The month's hours as they stood when it was closed, or as they stand while it is open."""
    cost: float | None
    carried_gpu_hours: float
    """The adjustments of earlier months that are on this invoice."""
    carried_cost: float | None
    due: float | None
    adjustment_gpu_hours: float
    """How this month has changed since it was closed."""
    adjustment_cost: float | None
    unpriced_gpu_hours: float = 0.0
    """Of the month's hours as they stand, those that none of its rates fits."""


class Invoice(Struct, frozen=True):
    """A month's invoice, which is only a draft while it has no closing."""

    closing: Closing | None
    rows: list[InvoiceRow]
    notes: list[str]


class MonthRow(Struct, frozen=True):
    """One month's totals, and whether it is closed."""

    month: str
    closed_at: float | None
    closed_by: str | None
    gpu_hours: float
    cost: float | None
    adjustment_gpu_hours: float
    adjustment_cost: float | None
    uninvoiced_gpu_hours: float
    """The adjustments that the next closing will carry."""
    uninvoiced_cost: float | None


class Months(Struct, frozen=True):
    """Every month that has usage or was closed, oldest first."""

    rows: list[MonthRow]
    notes: list[str]


def _sums(lines: Iterable[InvoiceLine]) -> tuple[float, float | None]:
    lines = list(lines)
    costs = [line.cost for line in lines if line.cost is not None]
    # Adding 0.0 turns a rounded -0.0 into 0.0.
    hours = round(sum(line.gpu_hours for line in lines), 8) + 0.0
    return hours, round(sum(costs), 8) + 0.0 if costs else None


def _whole_month(context: Context, month: str) -> UsageRequest:
    since, until = month_bounds(month, totals_zone(context.db, context.config))
    return UsageRequest(by=_PAYER, selection=Selection(since=since, until=until))


def _at_prices_of(context: Context, closing: Closing | None) -> Context:
    if closing is None:
        return context
    accounting = replace(context.config.accounting, rates=closing.rates)
    config = replace(context.config, accounting=accounting)
    return Context(context.db, config, context.viewer, context.now)


def _uninvoiced(context: Context, month: str, closing: Closing | None) -> Iterator[InvoiceLine]:
    """Today's figures, less all that has been invoiced for the month."""
    lines = defaultdict[tuple[str | None, ...], list[InvoiceLine]](list)
    for row in usage_query(_at_prices_of(context, closing), _whole_month(context, month)).rows():
        cluster, account, user = (None if key is None else str(key) for key in row.keys.values())
        line = InvoiceLine(month, None, cluster, account, user, row.gpu_hours, row.cost)
        lines[cluster, account, user].append(line)
    for line in load_lines(context.db, month):
        if line.month == month:
            credit = replace(line, gpu_hours=-line.gpu_hours, cost=line.cost and -line.cost)
            lines[line.cluster, line.account, line.user].append(credit)
    for payers_lines in lines.values():
        hours, cost = _sums(payers_lines)
        if abs(hours) >= _LEAST_GPU_HOURS or abs(cost or 0) >= _LEAST_COST:
            yield replace(payers_lines[0], invoiced_in=None, gpu_hours=hours, cost=cost)


def _lines_to_close(context: Context, month: str) -> list[InvoiceLine]:
    lines = list(_uninvoiced(context, month, None))
    for closing in closed_months(context.db).values():
        if closing.month < month:
            lines += _uninvoiced(context, closing.month, closing)
    return [replace(line, invoiced_in=month) for line in lines]


def _invoice(context: Context, request: MonthRequest) -> Invoice:
    month = request.month
    if closing := closed_months(context.db).get(month):
        lines = [*load_lines(context.db, month), *_uninvoiced(context, month, closing)]
    else:
        lines = _lines_to_close(context, month)
    groups = defaultdict[tuple[str | None, ...], list[InvoiceLine]](list)
    for line in lines:
        groups[tuple(getattr(line, key) for key in request.by)].append(line)
    priced = _at_prices_of(context, closing)
    used = usage_query(priced, replace(_whole_month(context, month), by=request.by)).rows()
    unpriced = {tuple(row.keys.values()): row.unpriced_gpu_hours for row in used}
    rows = [
        replace(_invoice_row(month, keys, group), unpriced_gpu_hours=unpriced.get(keys, 0.0))
        for keys, group in groups.items()
    ]
    rows.sort(key=lambda row: [key or "" for key in row.keys])
    return Invoice(closing, rows, list(_notes(priced, month)))


def _invoice_row(month: str, keys: tuple[str | None, ...], lines: list[InvoiceLine]) -> InvoiceRow:
    invoiced = [line for line in lines if line.invoiced_in == month]
    _, due = _sums(invoiced)
    none = None if _sums(lines)[1] is None else 0.0
    hours, cost = _sums(line for line in invoiced if line.month == month)
    carried_hours, carried = _sums(line for line in invoiced if line.month != month)
    late_hours, late = _sums(line for line in lines if line.invoiced_in != month)
    carried, late = (
        carried if carried_hours else carried or none,
        late if late_hours else late or none,
    )
    return InvoiceRow(keys, hours, cost, carried_hours, carried, due, late_hours, late)


def _notes(context: Context, month: str) -> Iterator[str]:
    total = total_of(context, _whole_month(context, month).selection)
    if total and total.unpriced_gpu_hours:
        yield f"No rate fits {number(total.unpriced_gpu_hours)} GPU-hours, so they have no cost."
    if total and total.simulated_gpu_hours:
        yield SIMULATED


def _close(context: Context, request: MonthRequest) -> Invoice:
    month, accounting = request.month, context.config.accounting
    if context.now < (_whole_month(context, month).selection.until or 0):
        raise JobgpuError(f"{month} is not over: `jobgpu month show {month}` has it so far")
    with transaction(context.db):
        if month in closed_months(context.db):
            raise JobgpuError(f"{month} is closed already: see `jobgpu month show {month}`")
        closing = Closing(
            month,
            context.now,
            context.viewer.user or getuser(),
            accounting.currency,
            accounting.rates,
        )
        save_closing(context.db, closing, _lines_to_close(context, month))
        return _invoice(context, request)


def _reopen(context: Context, request: MonthRequest) -> Closing:
    month = request.month
    with transaction(context.db):
        closing = closed_months(context.db).get(month)
        if closing is None:
            raise JobgpuError(f"{month} is not closed")
        latest = max((line.invoiced_in or "" for line in load_lines(context.db, month)), default="")
        if latest > month:
            raise JobgpuError(f"{latest}'s invoice has adjustments of {month}: reopen it first")
        delete_closing(context.db, month)
    return closing


def _months(context: Context, _request: Everything) -> Months:
    used = list(usage_query(context, UsageRequest(by=("month",))).rows())
    rows = {
        month: MonthRow(month, None, None, row.gpu_hours, row.cost, 0.0, None, 0.0, None)
        for row in used
        for month in [str(row.keys["month"])]
    }
    for month, closing in closed_months(context.db).items():
        lines = [line for line in load_lines(context.db, month) if line.month == month]
        waiting = list(_uninvoiced(context, month, closing))
        row = _invoice_row(month, (), lines + waiting)
        waiting_hours, waiting_cost = _sums(waiting)
        rows[month] = MonthRow(
            month,
            closing.closed_at,
            closing.closed_by,
            row.gpu_hours,
            row.cost,
            row.adjustment_gpu_hours,
            row.adjustment_cost,
            waiting_hours,
            waiting_cost if waiting or row.cost is None else 0.0,
        )
    simulated = any(row.simulated_gpu_hours for row in used)
    return Months([rows[month] for month in sorted(rows)], [SIMULATED] * simulated)


INVOICE = Query("invoice", MonthRequest, Invoice, _invoice, admin_only=True)
MONTHS = Query("months", Everything, Months, _months, admin_only=True)
CLOSE_MONTH = Query("close_month", MonthRequest, Invoice, _close, admin_only=True, writes=True)
REOPEN_MONTH = Query("reopen_month", MonthRequest, Closing, _reopen, admin_only=True, writes=True)
