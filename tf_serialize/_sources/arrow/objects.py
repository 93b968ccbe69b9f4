"""Arrow data in memory: tables, frames, arrays and readers."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import option
from tf_serialize._columns.arrays import ArraySlicer
from tf_serialize._columns.nulls import as_array
from tf_serialize._columns.options import DataOptions, common_rows
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.scalars import SCALAR_TYPES
from tf_serialize._columns.source import Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Tree, Value, flatten
from tf_serialize._sources.arrow.source import Stream, append_stream, streams_source
from tf_serialize._sources.numpy import with_fields
from tf_serialize._sources.sink import Sink

if TYPE_CHECKING:
    import pandas as pd

_Batches: TypeAlias = pa.Table | pa.RecordBatch | pa.RecordBatchReader


def _is_pandas_frame(data: Value) -> bool:
    return hasattr(type(data), "iloc") and hasattr(type(data), "columns")


def _holds_data(index: pd.Index) -> bool:
    """An index of integers with no name is the rows' numbering, perhaps filtered or shuffled."""
    return index.name is not None or (index.dtype.kind not in "iu" and len(index) > 0)


def _with_index_as_columns(frame: pd.DataFrame, options: DataOptions, prefix: str) -> pd.DataFrame:
    """Unnamed levels are called as `reset_index` calls them."""
    depth, added = frame.index.nlevels, {}
    for number in range(depth):
        level = frame.index.get_level_values(number)
        unnamed = "index" if depth == 1 else f"level_{number}"
        name = unnamed if level.name is None else level.name
        if not (depth > 1 or _holds_data(level)):
            continue
        is_wanted = options.columns is None or f"{prefix}{name}" in options.columns
        if name not in frame.columns and name not in added:
            added[name] = level
        elif is_wanted and (name in added or not level.equals(frame.set_index(name).index)):
            raise ValueError(
                f"the frame's index and a column are both called {name!r}, and differ. Rename the "
                "index with rename_axis, or drop it with reset_index(drop=True)"
            )
    frame = frame.copy(deep=False)
    for place, (name, level) in enumerate(added.items()):
        frame.insert(place, name, level)
    return frame


def _from_pandas(frame: pd.DataFrame, options: DataOptions, prefix: str = "") -> pa.Table:
    frame = _with_index_as_columns(frame, options, prefix)
    keys = [f"{prefix}{name}" for name in frame.columns]
    if not prefix:
        options.check_columns(keys)
    wanted = set(options.top_level(keys))
    names, columns = [], []
    for key, (_, series) in zip(keys, frame.items(), strict=True):
        if key in wanted:
            names.append(key.removeprefix(prefix))
            columns.append(_series_column(key, series, options))
    return pa.table(columns, names)


def _series_column(key: str, series: pd.Series, options: DataOptions) -> pa.Array | pa.ChunkedArray:
    """Arrow takes the type of the first object for all, and so would cut a datetime to a date."""
    objects = series.dropna().tolist() if series.dtype == object else []
    kinds = set(map(type, objects))
    has_times = any(issubclass(kind, datetime | np.datetime64 | np.timedelta64) for kind in kinds)
    if (len(kinds) > 1 or has_times) and all(issubclass(kind, SCALAR_TYPES) for kind in kinds):
        rows = [None if gap else row for row, gap in zip(series, series.isna(), strict=True)]
        return _structure_column(key, rows, options)
    return _column(key, series)


def _from_series(series: pd.Series) -> pa.Array:
    """NaN is a missing row, as in pandas, but a value inside a list."""
    rows = series.dropna().tolist() if series.dtype == object else []
    if not rows or not isinstance(rows[0], list | np.ndarray):
        return pa.array(series)
    shapes = {getattr(row, "shape", ()) for row in rows}
    if len(rows) == len(series) and len(shapes) == 1 and len(*shapes) > 1:
        return _from_array(np.stack(rows))
    missing = series.isna().tolist()
    return pa.array([None if m else _nested(row) for row, m in zip(series, missing, strict=True)])


def _nested(row: Value) -> Value:
    """Arrow takes only arrays of one dimension."""
    return list(map(_nested, row)) if getattr(row, "ndim", 0) > 1 else row


def _from_array(array: np.ndarray, info: Mapping[str, str] | None = None) -> pa.Array:
    """`info` is that of the feature, where the array's dtype does not tell all of it."""
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    flat = array.astype(native, copy=False).reshape(-1)
    if flat.dtype.kind in "mM":
        # Arrow would ignore the 10 of a unit such as 10s.
        flat = flat.astype(f"{flat.dtype.kind}8[{np.datetime_data(flat.dtype)[0]}]", copy=False)
    # Arrow would end each at its first zero byte.
    column = pa.array(flat.astype(object) if flat.dtype.kind in "SUT" else flat)
    if info and "timezone" in info:
        column = column.view(pa.timestamp(info["unit"], info["timezone"]))
    for size in reversed(array.shape[1:]):
        if not size:
            raise ValueError("it has a dimension of size 0")
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _as_without_arrow(key: str, value: Value, options: DataOptions) -> pa.Array | None:
    """Gives lists and the like the form that they have where no Arrow data lies beside them."""
    try:
        slicer = ArraySlicer(key, value, options, 0)
    except TypeError:
        if not isinstance(value, list | np.ndarray):
            raise
        # Arrow also takes dicts, and times of day. If it cannot, it tells the row.
        return None
    column = slicer.column(range(slicer.num_rows), 0)
    if not slicer.is_typed and (isinstance(value, list) or column.values.size):
        return None
    array = _from_array(column.values, slicer.feature.info)
    for level in reversed(column.offsets):
        array = pa.LargeListArray.from_arrays(level, array)
    if column.present is None:
        return array
    return array.take(pa.array(np.arange(len(array)), mask=~column.present))


def _structure_column(key: str, value: Value, options: DataOptions) -> pa.Array | pa.ChunkedArray:
    if hasattr(value, "iloc"):
        return _series_column(key, value, options)
    if is_instance(value, "pandas", "Index", "api.extensions.ExtensionArray") or isinstance(
        value, np.ndarray
    ):
        value = as_array(value)
    is_nested = isinstance(value, list | Ragged)
    has_objects = isinstance(value, np.ndarray) and value.dtype == object
    array = _as_without_arrow(key, value, options) if is_nested or has_objects else None
    return _column(key, value) if array is None else array


def _column(key: str, value: Value) -> pa.Array | pa.ChunkedArray:
    try:
        if hasattr(value, "iloc"):
            return _from_series(value)
        if isinstance(value, list | pa.Array):
            return pa.array(value)
        if hasattr(value, "__arrow_c_stream__"):
            return pa.chunked_array(value)
        if hasattr(value, "__arrow_c_array__"):
            return pa.array(value)
        if (isinstance(value, np.ndarray) or is_instance(value, "tensorflow", "Tensor")) and len(
            value.shape
        ):
            return _from_array(np.asanyarray(value))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"feature {key!r} cannot be made an Arrow column: {error}. Give it one type, or leave "
            f"it out with {option('columns')}"
        ) from error
    raise TypeError(
        f"feature {key!r} is a {type(value).__name__}, which cannot be written beside Arrow or "
        "pandas data; give all the features as NumPy arrays or tensors"
    )


def _with_columns(key: str, value: Value, options: DataOptions) -> Value:
    """Turns a table into a dict of its columns."""
    if _is_pandas_frame(value):
        value = _from_pandas(value, options, f"{key}/")
    elif hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"):
        value = pa.table(value)
    else:
        return with_fields(key, value)
    columns = dict(zip(value.column_names, value.columns, strict=True))
    if len(columns) < value.num_columns:
        raise ValueError(f"two columns of {key!r} have the same name")
    return columns


def _from_structure(data: Value, options: DataOptions) -> tuple[pa.Table, Tree]:
    leaves, tree = flatten(data, functools.partial(_with_columns, options=options))
    options.check_columns(leaves)
    columns = {
        key: _structure_column(key, leaves[key], options) for key in options.top_level(leaves)
    }
    common_rows({key: len(column) for key, column in columns.items()})
    return pa.table(columns), tree


def _as_arrow(data: Value, options: DataOptions) -> tuple[_Batches, Tree | None]:
    """Returns a table, a record batch or a reader, and the structure that its columns had."""
    if isinstance(data, _Batches):
        return data, None
    if is_instance(data, "pandas", "Series") and _holds_data(data.index.to_flat_index()):
        data = data.to_frame("x")
    if _is_pandas_frame(data):
        return _from_pandas(data, options), None
    is_column = is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series")
    if is_column or isinstance(data, Mapping | tuple | pa.Array | pa.ChunkedArray):
        return _from_structure(data, options)
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data), None
    return pa.record_batch(data), None


def _stream(name: str, data: _Batches, tree: Tree | None) -> Stream:
    def read(names: list[str]) -> Iterable[pa.RecordBatch]:
        if isinstance(data, pa.Table):
            return data.select(names).to_reader()
        return [data] if isinstance(data, pa.RecordBatch) else data

    return Stream(name, data.schema, read, tree)


def append_object(sink: Sink, writer: NativeWriter, data: Value, name: str) -> None:
    append_stream(sink, writer, _stream(name, *_as_arrow(data, sink.options)))


def object_source(data: Value, options: DataOptions) -> Source:
    table, tree = _as_arrow(data, options)
    # A DuckDB relation gives its columns as attributes, so only Polars is asked for its height.
    count = data.height if is_instance(data, "polars", "DataFrame") else None
    if isinstance(table, pa.Table | pa.RecordBatch):
        count = table.num_rows
    return streams_source([_stream("the table", table, tree)], options, count)
