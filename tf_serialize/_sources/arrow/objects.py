"""Arrow data in memory: tables, frames, arrays and readers.

The encoder takes a batch either as Arrow or as NumPy. So NumPy arrays and lists that lie beside
Arrow columns are taken apart as they would be alone, and then become Arrow columns too.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import option
from tf_serialize._columns.arrays import ArraySlicer
from tf_serialize._columns.arrow_out import as_arrow
from tf_serialize._columns.nulls import as_array, is_pandas_array
from tf_serialize._columns.options import DataOptions, common_rows
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.scalars import SCALAR_TYPES
from tf_serialize._columns.source import Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Tree, Value, flatten
from tf_serialize._sources.arrow.leaves import leaves_of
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
        is_wanted = options.may_want(f"{prefix}{name}")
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


def _with_columns(value: Value, prefix: str, options: DataOptions) -> Value:
    """Turns a table into a dict of its columns, whose keys will start with `prefix`."""
    if _is_pandas_frame(value):
        pairs = _with_index_as_columns(value, options, prefix).items()
    elif hasattr(value, "__arrow_c_stream__") and hasattr(type(value), "columns"):
        table = pa.table(value)
        pairs = zip(table.column_names, table.columns, strict=True)
    else:
        return with_fields(prefix, value)
    columns = {}
    for label, column in pairs:
        name = str(label)
        if name in columns and options.may_want(prefix + name):
            raise ValueError(f"two columns have the key {prefix + name!r}; rename one")
        columns[name] = column
    return columns


@contextlib.contextmanager
def _converting(key: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"feature {key!r} cannot be made an Arrow column: {error}. Give it one type, or leave "
            f"it out with {option('columns')}"
        ) from error


def _as_lists(row: Value) -> Value:
    """Arrow takes only arrays of one dimension."""
    return list(map(_as_lists, row)) if getattr(row, "ndim", 0) > 1 else row


def _keeps_times(given: Value, converted: Value) -> bool:
    if isinstance(converted, dict):
        return all(_keeps_times(given.get(name), item) for name, item in converted.items())
    if isinstance(converted, list):
        return all(map(_keeps_times, given, converted))
    return not isinstance(converted, date | timedelta) or bool(converted == given)


def _inferred_by_arrow(key: str, rows: list[Value], nan_is_null: bool = False) -> pa.Array:
    """Arrow gives all times the type of the first, and so would cut a datetime to a date."""
    with _converting(key):
        array = pa.array(rows, from_pandas=nan_is_null)
        has_times = re.search(r"(timestamp|date32|duration)\[", str(array.type))
        if has_times and not _keeps_times(rows, array.to_pylist()):
            raise ValueError("its times differ in their type, zone or unit")
    return array


def _from_numpy(key: str, value: Value, options: DataOptions) -> pa.Array:
    """Takes an array, a list or a `Ragged`."""
    has_objects = isinstance(value, np.ndarray) and value.dtype == object
    is_python = has_objects or isinstance(value, list)
    try:
        slicer = ArraySlicer(key, value, options, 0)
    except TypeError:
        if not is_python:
            raise
        slicer = None
    # Only Arrow has types for dicts, for times of day, and for a column with no value.
    if slicer is None or (is_python and not slicer.is_typed):
        return _inferred_by_arrow(key, value.tolist() if has_objects else value)
    feature, column = slicer.feature, slicer.column(range(slicer.num_rows), 0)
    values = column.values
    if values.dtype.kind in "mM":
        values = np.where(np.isnat(values), 0, values.astype(np.int64))
    elif not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    with _converting(key):
        if 0 in values.shape[1:]:
            raise ValueError("it has a dimension of size 0")
        array = as_arrow(feature, replace(column, values=values), large=True)
        found = leaves_of(pa.schema({key: array.type}))[key].feature()
        if found.dtype is not feature.dtype or bool(found.info) != bool(feature.info):
            raise ValueError(f"Arrow has no type for {column.values.dtype}")
    return array


def _from_objects(key: str, series: pd.Series, options: DataOptions) -> pa.Array:
    """NaN is missing, as in pandas, but it is a value where the rows are lists or arrays."""
    kinds = set(map(type, series.dropna().tolist()))
    are_scalars = all(issubclass(kind, SCALAR_TYPES) for kind in kinds)
    has_times = any(issubclass(kind, datetime | np.datetime64 | np.timedelta64) for kind in kinds)
    if are_scalars and len(kinds) <= 1 and not has_times:
        with _converting(key):
            return pa.array(series)
    gaps = series.isna().tolist()
    rows = [None if gap else row for row, gap in zip(series.tolist(), gaps, strict=True)]
    shapes = {getattr(row, "shape", ()) for row in rows}
    is_one_array = len(shapes) == 1 and len(shapes.pop()) > 1
    if are_scalars or is_one_array:
        return _from_numpy(key, rows, options)
    has_lists = any(issubclass(kind, list | np.ndarray) for kind in kinds)
    return _inferred_by_arrow(key, list(map(_as_lists, rows)), nan_is_null=not has_lists)


def _column(key: str, value: Value, options: DataOptions) -> pa.Array | pa.ChunkedArray:
    is_series = hasattr(value, "iloc")
    if is_series and value.dtype == object:
        return _from_objects(key, value, options)
    if isinstance(value, list | Ragged):
        return _from_numpy(key, value, options)
    is_array = isinstance(value, np.ndarray) or is_instance(value, "tensorflow", "Tensor")
    if is_array or (is_pandas_array(value) and not is_series):
        return _from_numpy(key, as_array(value), options)
    with _converting(key):
        if not is_series and hasattr(value, "__arrow_c_stream__"):
            return pa.chunked_array(value)
        if is_series or hasattr(value, "__arrow_c_array__"):
            return pa.array(value)
    raise TypeError(
        f"feature {key!r} is a {type(value).__name__}, which cannot be written beside Arrow or "
        "pandas data; give all the features as NumPy arrays or tensors"
    )


def _from_structure(data: Value, options: DataOptions) -> tuple[pa.Table, Tree]:
    leaves, tree = flatten(data, lambda key, value: _with_columns(value, f"{key}/", options))
    options.check_columns(leaves)
    columns = {key: _column(key, leaves[key], options) for key in options.top_level(leaves)}
    if columns:
        common_rows({key: len(column) for key, column in columns.items()})
    return pa.table(columns), tree


def _as_batches(data: Value, options: DataOptions) -> tuple[_Batches, Tree | None]:
    """Returns a table, a record batch or a reader, and the structure that its columns had."""
    if isinstance(data, _Batches):
        return data, None
    if is_instance(data, "pandas", "Series") and _holds_data(data.index.to_flat_index()):
        data = data.to_frame("x")
    if _is_pandas_frame(data):
        data = _with_columns(data, "", options)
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
    append_stream(sink, writer, _stream(name, *_as_batches(data, sink.options)))


def object_source(data: Value, options: DataOptions) -> Source:
    table, tree = _as_batches(data, options)
    # A DuckDB relation gives its columns as attributes, so only Polars is asked for its height.
    count = data.height if is_instance(data, "polars", "DataFrame") else None
    if is_in_memory := isinstance(table, pa.Table | pa.RecordBatch):
        count = table.num_rows
    return streams_source([_stream("the table", table, tree)], options, count, is_in_memory)
