"""Months that are closed for invoicing, and what was invoiced."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from jobgpu.config.accounting import Rate
from jobgpu.store.database import Database


class Closing(Struct, frozen=True):
    """When and by whom a month was closed, and at what prices."""

    month: str
    closed_at: float
    closed_by: str | None
    currency: str
    rates: tuple[Rate, ...]
    """The rates as they were at the closing. Late records are priced by these."""


class InvoiceLine(Struct, frozen=True):
    """The hours and cost of one payer in one month, and the invoice that they are on."""

    month: str
    invoiced_in: str | None
    """A later month for an adjustment, and None while it is on no invoice."""
    cluster: str | None
    account: str | None
    user: str | None
    gpu_hours: float
    cost: float | None


def closed_months(db: Database) -> dict[str, Closing]:
    """Reads the closing of every closed month, by month."""
    rows = db.execute("SELECT month, closed_at, closed_by, currency, rates FROM closed_months")
    return {
        month: Closing(month, at, by, currency, msgspec.json.decode(rates, type=tuple[Rate, ...]))
        for month, at, by, currency, rates in rows
    }


def load_lines(db: Database, month: str) -> list[InvoiceLine]:
    """Reads the invoice lines for a month's hours, and those that are on its invoice."""
    rows = db.query("SELECT * FROM invoice_lines WHERE month = ? OR invoiced_in = ?", [month] * 2)
    return [InvoiceLine(**row) for row in rows]


def save_closing(db: Database, closing: Closing, lines: Iterable[InvoiceLine]) -> None:
    """Closes a month with its invoice."""
    db.utils.table("closed_months").insert(msgspec.to_builtins(closing))
    db.utils.table("invoice_lines").insert_all(map(asdict, lines))


def delete_closing(db: Database, month: str) -> None:
    """Reopens a month, and deletes its invoice."""
    db.execute("DELETE FROM invoice_lines WHERE invoiced_in = ?", [month])
    db.execute("DELETE FROM closed_months WHERE month = ?", [month])
