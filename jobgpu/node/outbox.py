"""Records that wait on the node until the collector has them."""

import errno
import os

from msgspec.structs import replace

from jobgpu.files import write_atomically
from jobgpu.model.record import MAX_RECORD_BYTES, Record, encode_record
from jobgpu.node.layout import NodeFiles

MAX_OUTBOX_RECORDS = 20_000


def put(files: NodeFiles, record: Record) -> None:
    """Durable unless a snapshot. On OSError the caller still has the only copy."""
    snapshot = files.outbox / f"{record.id}.running.json"
    # The ending is in the name, so that clearing a delivered file never removes its successor.
    path = files.outbox / f"{record.id}.{record.ending}.json"
    if not snapshot.exists() and len(os.listdir(files.outbox)) >= MAX_OUTBOX_RECORDS:
        reason = f"the outbox is at its limit of {MAX_OUTBOX_RECORDS} records"
        raise OSError(errno.EDQUOT, reason, str(files.outbox))
    write_atomically(path, _within_limit(record), durable=path != snapshot)
    if path != snapshot:
        snapshot.unlink(missing_ok=True)


def _within_limit(record: Record) -> bytes:
    data = encode_record(record)
    if len(data) <= MAX_RECORD_BYTES:
        return data
    summaries = tuple(replace(summary, timeline=None) for summary in record.summaries)
    notes = (*record.notes, "The timelines were left out, to keep within the size of a record.")
    return encode_record(replace(record, summaries=summaries, notes=notes))
