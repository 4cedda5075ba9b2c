"""Times as people type them: as sacct takes them, as ISO 8601, or as `7d`."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from jobgpu.analysis.periods import day_of

_UNITS_S = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}
_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_RELATIVE = re.compile(r"now(?P<sign>[+-])(?P<count>\d+)(?P<unit>[a-z]*)")
_AGO = re.compile(r"(?P<count>\d+(?:\.\d+)?) ?(?P<unit>[smhdw][a-z]*)(?: ago)?")
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?"
_SACCT = re.compile(rf"(?P<day>.*?)[-t ]?(?:{_CLOCK}|(?P<named>{'|'.join(_NAMED_HOURS)}))?")
_MONTH_DAY = re.compile(r"(\d\d?)[/.](\d\d?)(?:[/.](\d\d|\d{4}))?|(\d\d)(\d\d)(\d\d)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?))?")
_LATEST = 1e10


def parse_time(text: str, now: float, zone: tzinfo) -> float:
    """Raises ValueError. A date alone is its midnight, and a time alone is today's."""
    try:
        moment = _moment(text.strip().lower(), now, zone)
        if moment < _LATEST:
            return max(0.0, moment)
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{text!r} is no time: write it as 2026-03-01, 2026-03-01T14:30, "
        "03/01 (month first), 14:30, today, now-2hours or 7d"
    )


def parse_month(text: str, now: float, zone: tzinfo) -> str:
    """To the form 2026-03. Raises ValueError."""
    first = day_of(now, zone).replace(day=1)
    named = {"this": first, "last": first - timedelta(1)}
    if day := named.get(text.strip().lower()):
        return f"{day:%Y-%m}"
    match = _YEAR_FIRST.fullmatch(text.strip())
    if not match or match[3] or not (1970 <= int(match[1]) < 2286 and 1 <= int(match[2]) <= 12):
        raise ValueError(f"{text!r} is no month: write it as 2026-03, this or last")
    return f"{match[1]}-{int(match[2]):02}"


def _moment(text: str, now: float, zone: tzinfo) -> float:
    if text == "now":
        return now
    if text.startswith("uts"):
        return int(text[3:])
    if match := _RELATIVE.fullmatch(text):
        return now + int(match["sign"] + match["count"]) * _unit_s(match["unit"])
    if match := _AGO.fullmatch(text):
        return now - float(match["count"]) * _unit_s(match["unit"])
    try:
        moment = _as_sacct(text, day_of(now, zone))
    except ValueError:
        moment = datetime.fromisoformat(text.upper())
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _unit_s(unit: str) -> int:
    for name, seconds in _UNITS_S.items():
        if name.startswith(unit):
            return seconds
    raise ValueError(unit)


def _as_sacct(text: str, today: date) -> datetime:
    match = _SACCT.fullmatch(text)
    if not text or not match:
        raise ValueError(text)
    hour = int(match["hour"] or _NAMED_HOURS.get(match["named"], 0))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    clock = time(hour, int(match["minute"] or 0), int(match["second"] or 0))
    return datetime.combine(_day(match["day"] or "today", today), clock)


def _day(text: str, today: date) -> date:
    if text in _DAYS_AHEAD:
        return today + timedelta(_DAYS_AHEAD[text])
    if match := _YEAR_FIRST.fullmatch(text):
        return date(int(match[1]), int(match[2]), int(match[3] or 1))
    if not (match := _MONTH_DAY.fullmatch(text)):
        raise ValueError(text)
    month, day, *year = (int(part) for part in match.groups() if part)
    return date(2000 + year[0] % 2000 if year else today.year, month, day)
