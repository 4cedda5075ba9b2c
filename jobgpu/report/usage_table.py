"""Rows of usage as cells, and as JSON."""

from typing import Any

from msgspec.structs import astuple

from jobgpu.analysis.usage import Key, UsageRow, figure_columns, key_columns
from jobgpu.model.breakdown import PARTS
from jobgpu.report.columns import column_of
from jobgpu.report.table import Column, json_objects


def usage_columns(by: tuple[Key, ...]) -> list[Column]:
    parts = (f"breakdown.{part}" for part in PARTS)
    return [column_of(name) for name in (*key_columns(by), *figure_columns(by), *parts)]


def usage_cells(row: UsageRow, by: tuple[Key, ...]) -> list[Any]:
    """The total has no keys."""
    figures = [getattr(row, name) for name in figure_columns(by)]
    return [*map(row.keys.get, key_columns(by)), *figures, *astuple(row.breakdown)]


def usage_json(row: UsageRow, by: tuple[Key, ...]) -> dict[str, Any]:
    return next(json_objects(usage_columns(by), [usage_cells(row, by)]))
