"""Arrow data in memory: tables, frames, arrays and readers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from tf_serialize._sources.arrow.source import Stream, streams_source
from tf_serialize._sources.source import DataOptions, Source
from tf_serialize._structure import flatten


def _from_pandas(frame: Any, options: DataOptions) -> pa.Table:
    """An index with a name is data. One without is only the rows' numbering."""
    if named := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(named)
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    try:
        return pa.Table.from_pandas(
            frame, preserve_index=False, columns=options.top_level(frame.columns)
        ).replace_schema_metadata()
    except pa.ArrowException as error:
        causes = ": ".join(map(str, reversed(error.args)))
        raise TypeError(f"{causes}. Give it one type, or leave it out with `columns`") from error


def _column(value: Any) -> Any:
    if hasattr(value, "__arrow_c_stream__") and not hasattr(value, "iloc"):
        return pa.chunked_array(value)
    if getattr(value, "ndim", 1) > 1:
        return pa.FixedShapeTensorArray.from_numpy_ndarray(value.copy(order="C"))
    return pa.array(value)


def _as_arrow(data: Any, options: DataOptions) -> Any:
    """Returns a table, a record batch or a reader."""
    if isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return data
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _from_pandas(data, options)
    if (
        isinstance(data, Mapping | tuple | pa.Array | pa.ChunkedArray)
        or len(getattr(data, "shape", ())) == 1
    ):
        return pa.table({key: _column(value) for key, value in flatten(data)[0].items()})
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    return pa.record_batch(data)


def _stream(name: str, data: Any) -> Stream:
    if isinstance(data, pa.Table):
        return Stream(name, data.schema, lambda names: data.select(names).to_reader())
    return Stream(name, data.schema, lambda _: [data] if isinstance(data, pa.RecordBatch) else data)


def objects_source(first: Any, rest: Iterable[Any] | None, options: DataOptions) -> Source:
    head = _as_arrow(first, options)
    if rest is None:
        shape = getattr(head, "shape", None) or (getattr(first, "height", None),)
        return streams_source([_stream("the table", head)], options, shape[0])
    batches = itertools.chain([head], (_as_arrow(batch, options) for batch in rest))
    streams = (_stream(f"batch {number}", batch) for number, batch in enumerate(batches))
    return streams_source(streams, options, None)
