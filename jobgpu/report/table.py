"""Rows as a text table, Markdown, CSV or JSON, a line at a time."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import chain, islice
from typing import Any, Literal

from msgspec import Struct

from jobgpu.model import units
from jobgpu.report.escaping import markdown, printable, printable_page
from jobgpu.report.terminal import Style, clipped, width_of

Kind = Literal[
    "text", "id", "plain", "count", "number", "ratio", "money", "time", "bytes", "seconds", "flag"
]
Row = Sequence[Any]

_SIZING_ROWS = 1000
_GAP = "  "
_WORDS = ("text", "time", "flag")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_SHOWN: dict[Kind, Callable[[Any], str]] = {
    "text": str,
    "id": str,
    "plain": lambda value: f"{value:.12g}" if isinstance(value, float) else str(value),
    "count": "{:,}".format,
    "number": lambda value: "-" * (value < 0) + units.number(abs(value)),
    "ratio": units.percent,
    "money": "{:,.2f}".format,
    "bytes": units.size,
    "seconds": units.duration,
    "flag": lambda value: "yes" if value else "no",
}


class Column(Struct, frozen=True):
    name: str
    """For programs. In JSON, `a.b` is the key b of an object a."""
    kind: Kind = "text"
    title: str | None = None
    """For people, if it is not the name."""
    widest: int = 1000
    """A terminal shows no more of a value."""


def text_lines(
    columns: Sequence[Column],
    rows: Iterable[Row],
    style: Style,
    zone: tzinfo,
    spare: Sequence[str] = (),
) -> Iterator[str]:
    """The first rows set the widths, so that any number can follow.

    The `spare` columns are left out in turn until the table fits the style's width.
    """
    mark = "…" if style.unicode else "~"

    def fitted(texts: Iterable[str]) -> list[str]:
        return [
            clipped(printable(text, unicode=style.unicode), column.widest, mark)
            if column.kind in ("text", "plain", "id")
            else text
            for text, column in zip(texts, columns, strict=True)
        ]

    lines = (fitted(_shown(columns, row, zone)) for row in rows)
    first = [fitted(_titles(columns)), *islice(lines, _SIZING_ROWS)]
    widths = [max(map(width_of, set(cells))) for cells in zip(*first, strict=True)]
    kept = _fitting(columns, widths, spare, style.width)
    for number, cells in enumerate(chain(first, lines)):
        line = _GAP.join(_padded(cells[n], widths[n], columns[n]) for n in kept).rstrip()
        yield (line if number else style.paint(line, "bold")) + "\n"


def _fitting(
    columns: Sequence[Column], widths: Sequence[int], spare: Sequence[str], room: int
) -> list[int]:
    kept = list(range(len(columns)))
    for name in spare:
        if sum(widths[place] + len(_GAP) for place in kept) - len(_GAP) > room:
            kept = [place for place in kept if columns[place].name != name]
    return kept


def markdown_lines(columns: Sequence[Column], rows: Iterable[Row], zone: tzinfo) -> Iterator[str]:
    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(texts)} |\n"

    yield line(map(markdown, _titles(columns)))
    yield line("---" if column.kind in _WORDS else "---:" for column in columns)
    for row in rows:
        yield line(map(markdown, _shown(columns, row, zone)))


def csv_lines(columns: Sequence[Column], rows: Iterable[Row]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for row in chain([[column.name for column in columns]], _with_iso_times(columns, rows)):
        writer.writerow([_cell(value) if isinstance(value, str) else value for value in row])
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def json_objects(
    columns: Sequence[Column], rows: Iterable[Row], *, nested: bool = True
) -> Iterator[dict[str, Any]]:
    names = [column.name for column in columns]
    dotted = [name for name in names if nested and "." in name]
    for row in _with_iso_times(columns, rows):
        values = dict(zip(names, row, strict=True))
        for name in dotted:
            outer, _, inner = name.partition(".")
            values.setdefault(outer, {})[inner] = values.pop(name)
        yield values


def json_lines(objects: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A list with an object on each line."""
    opening = "[\n"
    for values in objects:
        yield opening + json.dumps(values)
        opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"


def _cell(text: str) -> str:
    """A spreadsheet runs what looks like a formula, unless an apostrophe comes first."""
    text = printable_page(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _with_iso_times(columns: Sequence[Column], rows: Iterable[Row]) -> Iterator[Row]:
    places = [place for place, column in enumerate(columns) if column.kind == "time"]
    for row in map(list, rows):
        for place in places:
            row[place] = units.iso_time(row[place])
        yield row


def _titles(columns: Sequence[Column]) -> list[str]:
    return [column.title or column.name for column in columns]


def _shown(columns: Sequence[Column], row: Row, zone: tzinfo) -> Iterator[str]:
    for column, value in zip(columns, row, strict=True):
        if value is None:
            yield "-" if column.kind in _WORDS else units.UNKNOWN
        elif value == "":
            yield ""
        elif column.kind == "time":
            yield units.moment(value, zone)
        else:
            yield _SHOWN[column.kind](value)


def _padded(text: str, width: int, column: Column) -> str:
    width += 0 if text.isascii() else len(text) - width_of(text)
    return text.ljust(width) if column.kind in _WORDS else text.rjust(width)
