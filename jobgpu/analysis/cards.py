"""The cards that an admin should look at."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from jobgpu.analysis.overview import CardTrouble
from jobgpu.analysis.usage import UsageRow

_UNUSUAL_RATIO = 0.01
_UNUSUAL_HOURS = 0.1


def troubled_cards(devices: Iterable[UsageRow]) -> list[CardTrouble]:
    """From usage by cluster and device. Memory errors come first, then Xids, then throttling."""
    cards = defaultdict(list)
    for row in devices:
        keys = row.keys
        whole = keys["mig_profile"] is None or keys["minor"] is None
        cards[keys["cluster"], keys["node"], keys["minor"], whole and keys["device"]].append(row)
    troubled = [card for card in map(_card, cards.values()) if _is_troubled(card)]
    return sorted(troubled, key=lambda c: (-c.ecc_uncorrected, -c.xids, -c.throttled_hours))


def _card(rows: list[UsageRow]) -> CardTrouble:
    """Each MIG instance reports its whole card's counters, so these cannot be added up."""
    slowest = max(rows, key=lambda row: row.throttled_hours or 0.0)
    keys: dict[str, Any] = slowest.keys
    throttled_hours = slowest.throttled_hours or 0.0
    measured_hours = slowest.device_hours * (slowest.coverage or 0.0)
    return CardTrouble(
        cluster=keys["cluster"],
        node=keys["node"],
        minor=keys["minor"],
        uuid=keys["device"],
        model=keys["model"],
        throttled_hours=throttled_hours,
        throttled_ratio=min(1.0, throttled_hours / measured_hours) if measured_hours else 0.0,
        ecc_uncorrected=max(row.ecc_uncorrected or 0 for row in rows),
        xids=max(row.xids or 0 for row in rows),
    )


def _is_troubled(card: CardTrouble) -> bool:
    slowed = card.throttled_ratio >= _UNUSUAL_RATIO and card.throttled_hours >= _UNUSUAL_HOURS
    return slowed or card.ecc_uncorrected > 0 or card.xids > 0
