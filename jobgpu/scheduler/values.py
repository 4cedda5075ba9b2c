"""Values as sacct and squeue print them. Each reader raises ValueError for anything else."""

import re
from datetime import datetime, tzinfo

from msgspec import Struct

_NOTHING = frozenset(
    {"", "none", "unknown", "n/a", "(null)", "unlimited", "partition_limit", "invalid", "not_set"}
)
_JOB = re.compile(r"(\d{1,10})(?:_(\d{1,10})|\+(\d{1,10})|(_\[.*))?(\.[\w+-]+)?", re.ASCII)
_DURATION = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:[.,]\d+)?)", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:[.,]\d+)?)([KMGTP]?)[nc?]?", re.ASCII)
_DATE = re.compile(r"(?:(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d\d?)\.(\d\d?)\.(\d{4}))[T ](\d\d?)(:.*)")
_LATEST_S = 1e10
_LARGEST = 1 << 62


class JobName(Struct, frozen=True, kw_only=True):
    """What `123`, `123_4`, `123+1`, `123_[9-99%5]` or `123.batch` says."""

    number: int
    array_task_id: int | None = None
    het_offset: int | None = None
    unstarted_tasks: bool = False
    step: str | None = None


def is_nothing(text: str) -> bool:
    return text.lower() in _NOTHING


def job_name(text: str) -> JobName:
    match = _JOB.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is no job id")
    return JobName(
        number=int(match[1]),
        array_task_id=None if match[2] is None else int(match[2]),
        het_offset=None if match[3] is None else int(match[3]),
        unstarted_tasks=match[4] is not None,
        step=match[5] and match[5][1:].lower(),
    )


def count(text: str) -> int | None:
    """Without --noconvert, sacct prints 2048 CPUs as `2K`."""
    if is_nothing(text):
        return None
    match = _SIZE.fullmatch(text)
    # Only a number with a unit has a fraction: 27,738 has been through a spreadsheet.
    if not match or (not match[2] and not re.fullmatch(r"\d+([.,]00?)?", match[1])):
        raise ValueError(f"{text[:40]!r} is no number")
    number = round(float(match[1].replace(",", ".")) * 1024 ** " KMGTP".index(match[2] or " "))
    return int(number) if number < _LARGEST else None  # Slurm's own "no value" is 2^64 - 2


def allocated_bytes(text: str) -> int | None:
    """Memory that was asked for or given. With no unit it is in MiB, and 0 is unset."""
    return count(re.sub(r"(?<=\d)(?=[nc?]?$)", "M", text)) or None


def duration_s(text: str) -> float | None:
    """`[days-][hours:]minutes:seconds[.fraction]`."""
    if is_nothing(text):
        return None
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is no duration")
    days, hours, minutes = (int(part or 0) for part in match.groups()[:3])
    return ((days * 24 + hours) * 60 + minutes) * 60 + float(match[4].replace(",", "."))


def moment(text: str, zone: tzinfo | None = None) -> float | None:
    """Seconds since 1970, or a date and time. One with no offset is in `zone`, or in local time."""
    if is_nothing(text):
        return None
    try:
        seconds = float(text) if re.fullmatch(r"0|\d{9,10}", text) else _dated(text, zone)
        if not 0 <= seconds < _LATEST_S:
            raise ValueError
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is no time such as 2026-12-25T17:00:00") from None
    return seconds or None


def _dated(text: str, zone: tzinfo | None) -> float:
    """Day and month must be in an order that cannot be mistaken: 01/02/2026 is refused."""
    match = _DATE.fullmatch(text)
    if not match:
        raise ValueError
    year, month, day = match.group(1, 2, 3) if match[1] else match.group(6, 5, 4)
    when = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{match[7]:0>2}{match[8]}")
    return when.replace(tzinfo=when.tzinfo or zone).timestamp()
