"""What the collector says of each record that it is handed."""

from typing import Literal

from msgspec import Struct

MAX_BATCH_RECORDS = 200
MAX_BATCH_BYTES = 4 << 20


class Receipt(Struct, frozen=True, omit_defaults=True):
    status: Literal["accepted", "later", "rejected"]
    """`accepted` means on disk, now or before. With `later` the sender keeps the record."""
    reason: str = ""


ACCEPTED = Receipt("accepted")


class Receipts(Struct, frozen=True):
    receipts: list[Receipt]
    """In the order of the records."""


class Status(Struct, frozen=True):
    version: str
    record_version: int
    """The newest that this collector can store."""
