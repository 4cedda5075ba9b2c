"""Rows as Parquet, a batch at a time."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, BinaryIO

from jobgpu.errors import JobgpuError
from jobgpu.report.table import Column, Kind, Row

_BATCH_ROWS = 20_000


def write_parquet(columns: Sequence[Column], rows: Iterable[Row], file: BinaryIO) -> None:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise JobgpuError("Parquet needs pyarrow: pip install 'jobgpu[parquet]'") from None
    types: dict[Kind, Any] = dict.fromkeys(("id", "count", "bytes"), pyarrow.int64())
    types |= {"text": pyarrow.string(), "flag": pyarrow.bool_()}
    types["time"] = pyarrow.timestamp("ms", "UTC")
    schema = pyarrow.schema((c.name, types.get(c.kind, pyarrow.float64())) for c in columns)
    rows = iter(rows)
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while batch := list(islice(rows, _BATCH_ROWS)):
            arrays = list(map(_values, columns, zip(*batch, strict=True)))
            writer.write_batch(pyarrow.record_batch(arrays, schema=schema))


def _values(column: Column, values: Sequence[Any]) -> Sequence[Any]:
    if column.kind == "time":
        return [None if value is None else round(value * 1000) for value in values]
    if column.kind == "text":
        return [None if value is None else str(value) for value in values]
    whole = column.kind in ("id", "count", "bytes", "flag")
    for value in values:  # pyarrow would cut a fraction off without a word
        if value is not None and not isinstance(value, int if whole else int | float):
            raise JobgpuError(f"the column {column.name} has values of several types: CAST it")
    return values
