"""Arrow data in memory: tables, frames, arrays and readers.

The encoder takes a batch either as Arrow or as NumPy. Arrow never infers a type here. Python
objects and unusual arrays are taken apart as they would be alone, and their batch goes as NumPy.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import option
from tf_serialize._columns.arrow_out import as_arrow
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions, common_rows
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Tree, Value, flatten, or_none
from tf_serialize._sources.arrow.source import (
    BatchWriter,
    Stream,
    append_stream,
    size_of,
    streams_source,
)
from tf_serialize._sources.batch import Batch, slices, with_fields
from tf_serialize._sources.sink import Sink

if TYPE_CHECKING:
    import pandas as pd

_Batches: TypeAlias = pa.Table | pa.RecordBatch | pa.RecordBatchReader
_Column: TypeAlias = pa.Array | pa.ChunkedArray


def _is_pandas_frame(data: Value) -> bool:
    return hasattr(type(data), "iloc") and hasattr(type(data), "columns")


def _holds_data(index: pd.Index) -> bool:
    """Whether an index is data. An unnamed one of integers only numbers the rows."""
    return index.name is not None or (index.dtype.kind not in "iu" and len(index) > 0)


def _with_index_as_columns(frame: pd.DataFrame, options: DataOptions, prefix: str) -> pd.DataFrame:
    """Adds the index levels that hold data as columns, named as by `reset_index`."""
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


def _from_objects(key: str, series: pd.Series) -> pa.Array | list[Value]:
    """Converts an object column to Arrow strings or a list. Only a whole row's NaN is null."""
    if set(map(type, series.dropna().tolist())) in (set(), {str}, {bytes}):
        with _converting(key):
            return pa.array(series)
    gaps = series.isna().tolist()
    return [None if gap else row for row, gap in zip(series.tolist(), gaps, strict=True)]


def _column(key: str, value: Value) -> Value:
    """Returns an Arrow column if the value has, or can be given, the same type there."""
    is_series = hasattr(value, "iloc")
    if is_series and value.dtype == object:
        return _from_objects(key, value)
    if is_series and isinstance(value.dtype, np.dtype) and value.dtype.kind == "c":
        return value.to_numpy()
    if type(value) is np.ndarray and value.ndim and value.size:
        is_plain = value.dtype.isnative and value.dtype.char in "?bBhHiIlLqQefd"
        return as_arrow(Feature.of_numpy(key, value.dtype), Column(value)) if is_plain else value
    with _converting(key):
        if not is_series and hasattr(value, "__arrow_c_stream__"):
            return pa.chunked_array(value)
        if is_series or hasattr(value, "__arrow_c_array__"):
            return pa.array(value)
    return value


class _Mixed(NamedTuple):
    """Columns by key, of which only some are Arrow's."""

    columns: dict[str, Value]
    tree: Tree


class _MixedBatch:
    """Writes Arrow and other columns together. Creating one widens the sink's schema."""

    def __init__(self, data: _Mixed, sink: Sink, name: str) -> None:
        self._sink = sink
        self._table = pa.table({k: c for k, c in data.columns.items() if isinstance(c, _Column)})
        self._arrow = BatchWriter(_stream(name, self._table, None), sink)
        for batch in self._table.to_batches():
            self._arrow.checked(batch)
        others = {key: c for key, c in data.columns.items() if not isinstance(c, _Column)}
        self._others = Batch(others, sink)
        counts = dict.fromkeys(self._table.column_names, self._table.num_rows)
        self.num_rows = common_rows(counts | dict.fromkeys(others, self._others.num_rows))
        sink.observe(self._joined(data, self._arrow.seen, self._others.seen), name)

    @staticmethod
    def _joined(data: _Mixed, a: Seen, b: Seen) -> Seen:
        """Merges two `Seen`s, in the structure and order in which the columns were given."""
        features = or_none({**a.features, **b.features})
        parts = {name: tree.pack(features) for name, tree in (*a.tree.children, *b.tree.children)}
        structure = data.tree.pack(or_none(parts))
        # The fields of a bare column keep their `x/`.
        is_bare = data.tree.kind == "feature" and isinstance(structure, dict)
        places = {
            key: place
            for place, name in enumerate(data.columns)
            for key in flatten({name: parts.get(name)})[0]
        }
        ordered = sorted(filter(None, features.values()), key=lambda feature: places[feature.key])
        tree = flatten(parts if is_bare else structure)[1]
        return Seen({f.key: f for f in ordered}, {*a.untyped, *b.untyped}, tree, b.lists, b.objects)

    def append_to(self, writer: NativeWriter) -> None:
        count, others = self.num_rows, self._others
        # As Python objects, Arrow's strings take several times their size.
        copied = 6 * size_of(self._table) + others.copied_bytes()
        writer.note_copies(copied)
        for rows in slices(count, copied):
            features, columns = others.seen.features, others.columns(rows)
            if self._arrow.seen.features:
                (batch,) = self._table[rows.start : rows.stop].combine_chunks().to_batches()
                own_features, own = self._arrow.columns(batch)
                features, columns = {**features, **own_features}, {**columns, **own}
            self._sink.append(writer, features, columns, len(rows), others.masked)


def _from_structure(data: Value, options: DataOptions) -> tuple[pa.Table | _Mixed, Tree]:
    leaves, tree = flatten(data, lambda key, value: _with_columns(value, f"{key}/", options))
    options.check_columns(leaves)
    columns = {key: _column(key, leaves[key]) for key in options.top_level(leaves)}
    if not all(isinstance(column, _Column) for column in columns.values()):
        return _Mixed(columns, tree), tree
    if columns:
        common_rows({key: len(column) for key, column in columns.items()})
    return pa.table(columns), tree


def _as_batches(data: Value, options: DataOptions) -> tuple[_Batches | _Mixed, Tree | None]:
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
    if is_instance(data, "polars", "DataFrame"):
        return pa.table(data), None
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
    table, tree = _as_batches(data, sink.options)
    if isinstance(table, _Mixed):
        sink.adapting(lambda: _MixedBatch(table, sink, name)).append_to(writer)
    else:
        append_stream(sink, writer, _stream(name, table, tree))


def _mixed_source(data: _Mixed, options: DataOptions) -> Source:
    sink = Sink(options)
    batch = sink.adapting(lambda: _MixedBatch(data, sink, "the table"))
    sink.growth.check_options()

    def write(writer: NativeWriter) -> Outcome:
        writer.expect_lasting_batches()
        batch.append_to(writer)
        return sink.finish(absent_is_empty=False)

    return Source(write, batch.num_rows, sink.growth.record_type())


def object_source(data: Value, options: DataOptions) -> Source:
    table, tree = _as_batches(data, options)
    if isinstance(table, _Mixed):
        return _mixed_source(table, options)
    is_in_memory = isinstance(table, pa.Table | pa.RecordBatch)
    count = table.num_rows if is_in_memory else None
    return streams_source(
        [_stream("the table", table, tree)], options, count, is_in_memory, not is_in_memory
    )
