"""Writes rows that arrive one by one, by gathering them into blocks that are written as batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rows import FIXED_TYPES, Transposed, as_text, snapshot
from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import Feature
from tf_serialize._model.joining import TEXT, kind_of
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Value, flatten
from tf_serialize._native.writer import NativeWriter
from tf_serialize._sources.numpy import Batch
from tf_serialize._sources.sink import Sink
from tf_serialize._store.staging import Source

BLOCK_BYTES = 4 << 20
# The rows of a longer block would no longer stay in the cache while it is turned into columns.
_BLOCK_VALUES = 1 << 16


def _batch_of(sink: Sink, rows: Sequence[Value], where: str) -> Batch | None:
    """Returns None if only the rows one by one can tell whether a column changes its kind."""
    growth = sink.growth
    transposed = Transposed(rows, growth.tree)
    grown = transposed.grown_list
    is_new = grown in growth.features and growth.is_vacant(grown)
    if grown is not None and sink.num_rows and not is_new and not sink.options.schema.tree:
        if not sink.can_read_again:
            raise ValueError(
                f"the dicts in the list {transposed.grown_list!r} have a field that earlier rows "
                f"lack, and this source can be read only once; name all the keys with `schema=`"
            )
        sink.outdate()
    leaves, tree = flatten(transposed.batch)
    for key in growth.select(leaves):
        values = leaves[key]
        kinds = transposed.kinds[id(values)]
        typed = key in growth.features and (
            key not in growth.untyped or key in sink.options.schema.features
        )
        known = kind_of(growth.features[key].dtype) if typed else None
        may_widen = growth.widest is not None or key in sink.options.schema.features
        mixed = {*kinds, known} - {None}
        if may_widen and TEXT in mixed and len(mixed) > 1:
            sink.warn_of_text(key)
        if may_widen and TEXT in mixed and kinds - {TEXT}:
            leaves[key] = as_text(key, values)
        elif (
            not may_widen
            and len(kinds) > 1
            and len(rows) > 1
            and (TEXT in kinds or known is None or known < max(kinds))
        ):
            return None
    return Batch(tree.pack(leaves), sink, where, len(rows))


def _check_range(feature: Feature, values: np.ndarray) -> None:
    """The encoder checks this too, but cannot tell which file and line a row came from."""
    if feature.dtype is DType.float64 and feature.encoding != "raw":
        with np.errstate(over="ignore"):
            lost = np.isfinite(values) & ~np.isfinite(values.astype(np.float32))
        for value in values[lost][:1]:
            raise ValueError(
                f"feature {feature.key!r}: {value} is too large for float32; "
                'the encoding "raw" keeps every bit'
            )


def _check_each(sink: Sink, rows: Sequence[Value], name: Callable[[int], str]) -> None:
    """Raises the error of the first row that is at fault. It changes only the sink."""
    for number, row in enumerate(rows):
        try:
            batch = _batch_of(sink, [row], "this row")
            assert batch
            fitted = sink.fitted(batch.seen.features, batch.columns(range(1)), 1)
            for key, parts in fitted.items():
                _check_range(sink.growth.target(key), parts[0].values)
            sink.end(fitted, (), 1)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name(number)}: {error}") from None


def append_rows(
    sink: Sink,
    writer: NativeWriter,
    rows: Sequence[Value],
    name: Callable[[int], str] | None = None,
) -> None:
    """`name` tells where each of the rows came from."""
    first = sink.num_rows
    name = name or (lambda number: f"row {first + number}")
    trial = sink.trial()
    try:
        batch = _batch_of(sink, rows, "these rows")
        if batch is None:
            checked = sink.trial()
            _check_each(checked, rows, name)
            # No column has changed its kind, so what the rows have shown holds for the block.
            sink.growth = checked.growth
            batch = _batch_of(sink, rows, "these rows")
        assert batch
        batch.append_to(writer)
    except (TypeError, ValueError):
        try:
            _check_each(trial, rows, name)
        except (TypeError, ValueError) as error:
            raise error from None
        raise


class RowBuffer:
    """Holds copies of rows until they make a block."""

    def __init__(self, sink: Sink, writer: NativeWriter) -> None:
        self._sink, self._writer = sink, writer
        self._rows: list[Value] = []
        self._room = BLOCK_BYTES

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, row: Value) -> bool:
        """Returns whether it is time to flush."""
        if type(row) is dict and FIXED_TYPES.issuperset(map(type, row.values())):
            self._rows.append(row.copy())
            self._room -= (1 + len(row)) * (BLOCK_BYTES // _BLOCK_VALUES)
        else:
            row, size = snapshot(row)
            self._rows.append(row)
            self._room -= 128 + size
        return self._room <= 0

    def flush(self) -> None:
        rows, self._rows, self._room = self._rows, [], BLOCK_BYTES
        if rows:
            append_rows(self._sink, self._writer, rows)


def rows_source(
    rows: Iterable[Value], options: DataOptions, again: Sequence[Value] | None
) -> Source:
    """`again` is the same rows, if they can be read twice."""

    def write(writer: NativeWriter) -> RecordType:
        sink = (
            Sink(options)
            if again is None
            else Sink(options, TEXT, lambda o: rows_source(again, o, None))
        )
        buffer = RowBuffer(sink, writer)
        for row in rows:
            if buffer.add(row):
                buffer.flush()
        buffer.flush()
        return sink.finish()

    return Source(write, None if again is None else len(again))
