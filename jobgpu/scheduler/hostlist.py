"""Slurm's host lists, such as `n[01-03,7],gpu[1-2]-ib`."""

import re
from itertools import product
from math import prod

MAX_HOSTS = 200_000

_ENTRY = re.compile(r"(?:[\w.-]|\[[\d,-]+\])+", re.ASCII)
_RANGE = re.compile(r"(\d{1,12})(?:-(\d{1,12}))?", re.ASCII)


def expand(text: str) -> tuple[str, ...]:
    """Expands a host list into the names of its nodes. Raises ValueError for what is none."""
    entries = _ENTRY.findall(text)
    if ",".join(entries) != text:
        raise ValueError(f"{text[:60]!r} is no list of nodes")
    hosts: list[str] = []
    for entry in entries:
        parts = re.split(r"[\[\]]", entry)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        _limit(len(hosts) + prod(map(len, choices)))
        hosts += map("".join, product(*choices))
    return tuple(hosts)


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"[{ranges[:60]}] is no range of nodes")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        _limit(len(numbers) + len(span))
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def _limit(count: int) -> None:
    if count > MAX_HOSTS:
        raise ValueError(f"a list of nodes may name at most {MAX_HOSTS}")
