"""Which of a site's rates applies."""

import re
from collections.abc import Sequence
from datetime import date

from jobgpu.config.accounting import Rate


def rate_for(
    rates: Sequence[Rate], day: date, model: str | None, mig_profile: str | None, qos: str | None
) -> Rate | None:
    fitting = [
        rate
        for rate in reversed(rates)
        if (rate.since or date.min) <= day < (rate.until or date.max)
        and (rate.model is None or _has_words(model or "", rate.model))
        and (rate.mig_profile is None or rate.mig_profile.lower() == mig_profile)
        and (rate.qos is None or rate.qos.lower() == (qos or "").lower())
    ]
    return max(fitting, key=_precedence, default=None)


def price_changes(rates: Sequence[Rate]) -> set[date]:
    return {day for rate in rates for day in (rate.since, rate.until) if day}


def _precedence(rate: Rate) -> tuple[int, date]:
    named = sum(part is not None for part in (rate.model, rate.mig_profile, rate.qos))
    return named, rate.since or date.min


def _has_words(name: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(words)}(?![a-z0-9])", name, re.IGNORECASE))
