"""A log's timestamps, as seconds."""

import re
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from functools import lru_cache

_DAY_S = 86400
_STAMP = re.compile(
    r"(?P<date>.*?)[ T_,]*(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<part>[.,]\d+)?)?"
    r"\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)
_EPOCH = re.compile(r"\d{10}([.,]\d+)?", re.ASCII)
_DATE_FORMATS = (
    *("%Y%m%d", "%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"),
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y"),
)
_AS_WRITTEN = "write times as 2026/12/25 17:27:36"


class Clock:
    """Takes a log's stamps in order: the last one tells which side of midnight the next is on."""

    def __init__(self, zone: tzinfo | None) -> None:
        self.zone = zone
        self.dated: bool | None = None
        """If not, times count from the first row's midnight."""
        self._last_s: float | None = None
        self._days = 0

    def seconds(self, stamp: str) -> float:
        if _EPOCH.fullmatch(stamp):
            day_known, seconds = True, float(stamp.replace(",", "."))
        else:
            day, clock = _parts(stamp)
            day_known = day is not None
            seconds = self._dated(day, clock) if day else self._undated(clock)
        if self.dated not in (None, day_known):
            raise ValueError(f"some times have a date and some have none: {_AS_WRITTEN}")
        self.dated, self._last_s = day_known, seconds
        return seconds

    def _dated(self, day: date, clock: time) -> float:
        moment = datetime.combine(day, clock, clock.tzinfo or self.zone)
        seconds = moment.timestamp()
        if self._last_s is not None and seconds < self._last_s - 60:
            return moment.replace(fold=1).timestamp()  # the hour that repeats when summer ends
        return seconds

    def _undated(self, clock: time) -> float:
        of_day_s = clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6
        if self._last_s is not None and of_day_s + self._days * _DAY_S < self._last_s - _DAY_S / 2:
            self._days += 1
        return of_day_s + self._days * _DAY_S


def _parts(stamp: str) -> tuple[date | None, time]:
    match = _STAMP.fullmatch(stamp) if len(stamp) < 80 else None
    if not match:
        raise ValueError(f"{stamp[:40]!r} is no time: {_AS_WRITTEN}")
    if match["second"] is None:
        raise ValueError(f"the time {stamp!r} has lost its seconds: {_AS_WRITTEN}")
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    zone = match["zone"] or ""
    text = f"{hour:02}:{match['minute']}:{match['second']}{match['part'] or ''}"
    try:
        clock = time.fromisoformat(text + ("Z" if zone.isalpha() else zone))
    except ValueError:
        raise ValueError(f"{stamp!r} is no time: {_AS_WRITTEN}") from None
    return _date(match["date"]) if match["date"] else None, clock


@lru_cache(maxsize=16)
def _date(text: str) -> date:
    readings = set()
    for pattern in _DATE_FORMATS:
        with suppress(ValueError):
            readings.add(datetime.strptime(text.replace(",", ""), pattern).date())
    if len(readings) > 1:
        raise ValueError(f"the date {text!r} can be read in two ways: {_AS_WRITTEN}")
    if not readings or not 2000 <= min(readings).year < 2200:
        raise ValueError(f"{text!r} is no date: {_AS_WRITTEN}")
    return readings.pop()
