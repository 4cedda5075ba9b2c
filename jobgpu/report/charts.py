"""The HTML report's timelines and heat map. Labels are HTML, so they stay legible on a phone."""

import base64
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from jobgpu.analysis.history import Points, history, main_metric
from jobgpu.analysis.names import device_name
from jobgpu.model import units
from jobgpu.model.assessment import Assessment
from jobgpu.report.facts import METRIC_NAMES

_COLUMNS = 160
_TICK_STEPS_S = (1, 2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_LABELLED_ROWS = 24
_ROW_PX = 22
_LEVELS = 20
# Red, green, blue and alpha, so that one picture suits light and dark: idle, the levels, unknown.
_PALETTE = [
    (217, 96, 59, 110),
    *[(26, 158, 100, 30 + 225 * level // _LEVELS) for level in range(1, _LEVELS + 1)],
    (140, 146, 156, 110),
]


class Line(Struct, frozen=True):
    """Paths in a box of 1,000 by 100."""

    metric: str
    label: str
    mean: str
    area: str
    """Under the mean for one device, and from the lowest to the highest for several."""


class Chart(Struct, frozen=True):
    title: str
    scale: list[str]
    """From the top down."""
    lines: list[Line]


class HeatMap(Struct, frozen=True):
    metric: str
    image: str
    height_px: int
    labels: list[tuple[float, str]]
    """Each with its place, in percent of the height."""


def time_ticks(span_s: float) -> list[tuple[float, str]]:
    """Up to five round times, each with its place in percent."""
    days_s = math.ceil(span_s / 4.5 / 86400) * 86400
    step_s = next((step for step in _TICK_STEPS_S if span_s / step <= 4.5), days_s)
    return [
        (round(100 * at_s / span_s, 2), units.duration(at_s) if at_s else "start")
        for at_s in range(0, math.ceil(span_s * 0.96), step_s)
    ]


def timelines(assessment: Assessment) -> list[Chart]:
    devices = [device.summary for device in assessment.figures.devices]
    memory = max((summary.device.memory_total_bytes or 0 for summary in devices), default=0)
    power = max((summary.device.power_limit_w or 0 for summary in devices), default=0)
    whose = " of the whole card" if any(summary.share < 1 for summary in devices) else ""
    charts = [
        _chart(assessment, "Activity", dict(reversed(METRIC_NAMES.items())), 1, units.percent),
        _chart(assessment, "Memory in use", {"memory_used_bytes": ""}, memory, units.size),
        _chart(assessment, f"Power{whose}", {"power_w": ""}, power, units.watts),
    ]
    return [chart for chart in charts if chart.lines]


def _chart(
    assessment: Assessment,
    title: str,
    labels: dict[str, str],
    top: float,
    spell: Callable[[float], str],
) -> Chart:
    columns = {metric: _known_by_column(_histories(assessment, metric)) for metric in labels}
    peak = max((max(known) for each in columns.values() for known in each if known), default=0.0)
    top = max(top, peak) or 1.0
    lines = [
        Line(metric, labels[metric], *_paths(known, top))
        for metric, known in columns.items()
        if any(known)
    ]
    return Chart(title, [spell(top), spell(top / 2), "0"], lines)


def _histories(assessment: Assessment, metric: str) -> list[Points]:
    devices = assessment.figures.devices
    return [history(device, metric, assessment.run, _COLUMNS) for device in devices]


def _known_by_column(histories: Sequence[Points]) -> list[list[float]]:
    columns = zip(*histories, strict=True)
    return [[value for value in column if value is not None] for column in columns]


def _paths(columns: list[list[float]], top: float) -> tuple[str, str]:
    """A gap in the readings is a gap in the line."""
    several = max(map(len, columns)) > 1

    def points(stretch: list[int], pick: Callable[[list[float]], float]) -> list[str]:
        ends = [(stretch[0], 0.0), *((n, 0.5) for n in stretch), (stretch[-1], 1.0)]
        return [
            f"{(n + within) * 1000 / _COLUMNS:.0f},{100 - 100 * pick(columns[n]) / top:.1f}"
            for n, within in ends
        ]

    mean = area = ""
    for stretch in _stretches(columns):
        mean += "M" + " ".join(points(stretch, lambda known: sum(known) / len(known)))
        floor = points(stretch, min if several else lambda _: 0.0)
        area += "M" + " ".join([*points(stretch, max), *reversed(floor)]) + "Z"
    return mean, area


def _stretches(columns: list[list[float]]) -> Iterator[list[int]]:
    for known, numbers in groupby(range(len(columns)), lambda number: bool(columns[number])):
        if known:
            yield list(numbers)


def heat_map(assessment: Assessment) -> HeatMap | None:
    figures = assessment.figures
    devices, metric = figures.devices, main_metric(figures)
    rows = _histories(assessment, metric)
    if all(value is None for row in rows for value in row):
        return None
    every = 1 if len(devices) <= _LABELLED_ROWS else 2 ** math.ceil(math.log2(len(devices) / 16))
    row_px = max(1, min(_ROW_PX, _LABELLED_ROWS * _ROW_PX // len(devices)))
    labels = [
        (round(100 * (number + 0.5) / len(devices), 2), device_name(devices[number], figures))
        for number in range(0, len(devices), every)
    ]
    image = base64.b64encode(_png([bytes(map(_shade, row)) for row in rows])).decode()
    return HeatMap(METRIC_NAMES[metric], image, row_px * len(devices), labels)


def _shade(value: float | None) -> int:
    if value is None:
        return len(_PALETTE) - 1
    return 0 if value < 0.005 else max(1, round(value * _LEVELS))


def _png(rows: list[bytes]) -> bytes:
    """One pixel a cell. As SVG, 512 devices would take megabytes."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0),
        b"PLTE": b"".join(bytes(colour[:3]) for colour in _PALETTE),
        b"tRNS": bytes(colour[3] for colour in _PALETTE),
        b"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
