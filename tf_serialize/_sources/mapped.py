"""Passes a source's batches through the user's `map`, and writes what that returns.

The source is opened with the option `map`. Its sink then gives each batch to a `_Mapper`, which
stands in for the writer, and which has a second sink for the results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tf_serialize._base.text import prefixing
from tf_serialize._columns.forms import RowBuilder
from tf_serialize._columns.nesting import lists_of_dicts, nested
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rebuild import rebuild
from tf_serialize._columns.rows import differ
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources import append_batch
from tf_serialize._sources.batch import Batch, Unchanged, sliced
from tf_serialize._sources.sink import Columns, Sink

# Enough for a tokenizer's threads, and few enough that its lists take little memory.
_BATCH_ROWS = 1000


def _plain(feature: Feature, column: Column[np.ndarray]) -> Column[np.ndarray]:
    """Gives read-only values as a Reader has them: times as counts, and text as str."""
    values = np.ma.getdata(column.values)
    if feature.dtype is not DType.string:
        values = values.astype(feature.dtype.numpy, copy=False).view()
    elif feature.text and bytes in set(map(type, values.flat)):
        texts = [text.decode() if isinstance(text, bytes) else text for text in values.flat]
        values = np.array(texts, object).reshape(values.shape)
    else:
        values = values.astype(object)
    values.flags.writeable = False
    return replace(column, values=values)


class _Given:
    """Some rows of the source, in the form in which `map` gets them."""

    def __init__(self, source: Sink, columns: Columns, rows: range) -> None:
        self._growth, self._count = source.growth, len(rows)
        self._features = {
            key: replace(source.growth.features[key], position=position)
            for position, key in enumerate(columns)
        }
        self._columns = {key: sliced(own, rows) for key, own in columns.items()}
        self._lists = lists_of_dicts(self._features.values())
        # A key that only earlier rows had is still there, as a list of Nones.
        features = source.growth.features.items()
        known = (f for k, f in features if k in source.keys and self._growth.keys_for(k) == [k])
        keys = dict.fromkeys(map(self._given_as, known))
        self._given = {key: self._values(key) for key in keys}
        tree = source.growth.tree.with_leaves_at(keys).keep(keys)
        # A tuple is given as a dict too, and a bare column under its key.
        parts = tree.children if tree and tree.children else ()
        batch = {name: part.pack(self._given) for name, part in parts} or self._given
        tops = (key if key in batch else key.partition("/")[0] for key in keys)
        self.batch = {name: batch[name] for name in tops if name in batch} | batch

    def _given_as(self, feature: Feature) -> str:
        """Returns the key of the list of dicts that holds a feature, or else its own."""
        outer = (*feature.within, feature.key)[0]
        return outer if outer in self._lists or feature.key not in self._columns else feature.key

    def _values(self, key: str) -> Value:
        if fields := self._lists.get(key):
            own = {f.key: _plain(f, cast(Column, self._columns[f.key])) for f in fields}
            return nested(RowBuilder(), self._growth.tree.at(key), key, fields, own)
        if key not in self._columns:
            return [None] * self._count
        feature, column = self._features[key], self._columns[key]
        if not isinstance(column, Column):
            sparse = rebuild(feature, column)
            return RowBuilder().values(feature, sparse)
        column = _plain(feature, column)
        has_gaps = column.present is not None and not column.present.all()
        if feature.dtype is DType.string or column.offsets or has_gaps:
            return RowBuilder().values(feature, column)
        return column.values

    def _unchanged(self, key: str, values: Value) -> Value:
        """Wraps a column that `map` returned unchanged, so that it keeps its source's type."""
        features = self._lists.get(key) or [f for f in [self._features.get(key)] if f]
        if not features or any(self._growth.is_from_python(f.key) for f in features):
            return values.tolist() if isinstance(values, np.ndarray) else values
        if isinstance(values, list) and differ(values, self._values(key)):
            return values
        columns = {f.key: (f, self._columns[f.key]) for f in features}
        tree = self._growth.tree.at(key).keep(columns) if key in self._lists else None
        return Unchanged(key, values, columns, tree)

    def with_types(self, result: Value) -> Value:
        if isinstance(result, Mapping):
            return {name: self.with_types(value) for name, value in result.items()}
        if isinstance(result, tuple):
            return getattr(result, "_make", tuple)(map(self.with_types, result))
        key = next((key for key, given in self._given.items() if given is result), None)
        return result if key is None else self._unchanged(key, result)


class _Mapper:
    """Stands in for the writer of a source that is opened with `map`."""

    def __init__(self, sink: Sink, writer: NativeWriter) -> None:
        self._sink, self._writer = sink, writer
        self.last: Value = None

    def expect_lasting_batches(self) -> None:
        """Does nothing: the writer gets the results of `map`, which are short-lived."""

    def note_copies(self, size: int) -> None:
        """Does nothing: the source's own copies never reach the writer."""

    def take(self, source: Sink, columns: Columns, count: int) -> None:
        assert source.options.map
        for start in range(0, count, _BATCH_ROWS):
            rows = range(start, min(start + _BATCH_ROWS, count))
            name = f"the rows {source.num_rows + start} to {source.num_rows + rows[-1]}"
            given = _Given(source, columns, rows)
            try:
                result = source.options.map(given.batch)
                if result is None or isinstance(result, list):
                    kind = "None" if result is None else "a list"
                    raise TypeError(f"it returned {kind}, and not a dict of columns")
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
                raise RuntimeError(f"`map` failed on {name} of the source: {problem}") from error
            self.last = given.with_types(result) if isinstance(result, Mapping | tuple) else result
            with prefixing(f"what `map` returned for {name}"):
                append_batch(self._sink, self._writer, self.last, "this batch")


def _mapped(
    source: Source, options: DataOptions, reopen: Callable[[DataOptions], Source] | None
) -> Source:
    def write(writer: NativeWriter) -> Outcome:
        sink = Sink(options, reopen)
        source.write(cast(NativeWriter, mapper := _Mapper(sink, writer)))
        if not sink.num_rows and not options.schema.tree and not sink.growth.features:
            if mapper.last is None:
                raise ValueError("the source has no rows, so the schema of `map` is unknown")
            sink.observe(Batch(mapper.last, sink).seen, "what `map` returned")
        return sink.finish()

    return Source(write, metadata=source.metadata)


def mapped_sources(
    open_all: Callable[[DataOptions], Sequence[Source]], options: DataOptions, can_read_again: bool
) -> list[Source]:
    """Returns a source with `map` applied for each of those that `open_all` opens."""
    for_reading = DataOptions(
        batched=options.batched,
        columns=options.columns,
        csv_options=options.csv_options,
        text=options.text,
        map=options.map,
        results={**options.earlier, **options.schema.features},
    )
    for_writing = replace(options, columns=None, csv_options=None, text=None, map=None)

    def reopener(number: int) -> Callable[[DataOptions], Source]:
        return lambda final: _mapped(open_all(for_reading)[number], final, None)

    return [
        _mapped(source, for_writing, reopener(number) if can_read_again else None)
        for number, source in enumerate(open_all(for_reading))
    ]
