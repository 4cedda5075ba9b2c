"""The kinds of device that this site really has, learnt from its records."""

from jobgpu.model.assessment import Offer
from jobgpu.model.record import Record
from jobgpu.store.database import Database

_FORGOTTEN_AFTER_S = 90 * 86400


def note_offers(db: Database, record: Record) -> None:
    kinds = {summary.gres_type: summary.device for summary in record.summaries}
    for gres_type, device in kinds.items():
        if gres_type and device.memory_total_bytes:
            profile = device.mig.profile if device.mig else None
            where = [record.cluster, gres_type, record.partition or ""]
            db.execute(
                """INSERT INTO offers VALUES (?, ?, ?, ?, ?, ?, ?, ?)
                   ON CONFLICT (cluster, gres_type, partition)
                   DO UPDATE SET last_seen = max(last_seen, excluded.last_seen)""",
                [
                    *where,
                    device.model,
                    profile,
                    device.memory_total_bytes,
                    device.share,
                    record.end,
                ],
            )


def load_offers(db: Database) -> list[Offer]:
    rows = db.query(
        """SELECT cluster, gres_type, nullif(partition, '') AS partition, model, mig_profile,
                  memory_total_bytes, share
           FROM offers WHERE last_seen > (SELECT max(last_seen) FROM offers) - ?""",
        [_FORGOTTEN_AFTER_S],
    )
    return [Offer(**row) for row in rows]
