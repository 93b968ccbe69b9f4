"""Writes rows that arrive one by one, by gathering them into blocks that are written as batches."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rows import FIXED_TYPES, snapshot
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources.batch import Batch
from tf_serialize._sources.sink import Sink

BLOCK_BYTES = 4 << 20
# The rows of a longer block would no longer stay in the cache while it is turned into columns.
_BLOCK_VALUES = 1 << 16
_SURROGATE = re.compile("[\ud800-\udfff]")

Row = dict[str, Value]


class Block(NamedTuple):
    """Rows from a file."""

    rows: Sequence[Value]
    name: Callable[[int], str]  # Gives a row's origin, by its number, for errors.


def _check_range(feature: Feature, values: np.ndarray) -> None:
    """Refuses values that cannot be encoded. Unlike in the encoder, the caller knows the line."""
    if feature.dtype is DType.string:
        for text in values.ravel().tolist():
            if isinstance(text, str) and (half := _SURROGATE.search(text)):
                raise ValueError(
                    f"feature {feature.key!r} holds text that UTF-8 cannot: {half[0]!r} is only "
                    "half of a character"
                )
    if feature.dtype is DType.float64 and feature.encoding != "raw":
        with np.errstate(over="ignore"):
            lost = np.isfinite(values) & ~np.isfinite(values.astype(np.float32))
        if lost.any():
            raise ValueError(
                f"feature {feature.key!r}: {values[lost][0]} is too large for float32; "
                'the encoding "raw" keeps every bit'
            )


def _check_each(sink: Sink, rows: Sequence[Value], name: Callable[[int], str]) -> None:
    """Tries the rows one by one, to raise the first one's error. It changes only the sink."""
    for number, row in enumerate(rows):
        try:
            batch = Batch.observed([row], sink, "this row", are_rows=True)
            fitted = sink.fitted(batch.seen.features, batch.columns(range(1)), 1)
            for key, parts in fitted.items():
                target = sink.growth.target(key)
                _check_range(target, parts[target.values_part].values)
            sink.end(fitted, (), 1)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name(number)}: {error}") from None


@contextlib.contextmanager
def naming_rows(sink: Sink, block: Callable[[], Block]) -> Iterator[None]:
    """Replaces an error in writing a block's rows with one that names the row at fault."""
    trial = sink.trial()
    try:
        yield
    except (TypeError, ValueError):
        try:
            _check_each(trial, *block())
        except (TypeError, ValueError) as error:
            raise error from None
        raise


def append_rows(
    sink: Sink,
    writer: NativeWriter,
    rows: Sequence[Value],
    name: Callable[[int], str] | None = None,
) -> None:
    """Writes rows as one batch. `name` gives a row's origin for errors."""
    first = sink.num_rows
    block = Block(rows, name or (lambda number: f"row {first + number}"))
    with naming_rows(sink, lambda: block):
        Batch.observed(rows, sink, "these rows", are_rows=True).append_to(writer)


def finish_rows(sink: Sink, name: str) -> Outcome:
    """Finishes the sink, and refuses an empty source with no schema. `name` is for errors."""
    if not sink.num_rows and not sink.options.schema.tree:
        raise ValueError(f"{name} has no rows, so there is no schema to write")
    return sink.finish()


def blocks_source(read: Callable[[], Iterable[Block]], name: str, options: DataOptions) -> Source:
    """Returns a source for the blocks of `read`, which must start over at each call."""

    def write(writer: NativeWriter) -> Outcome:
        sink = Sink(options, lambda final: blocks_source(read, name, final))
        for block in read():
            append_rows(sink, writer, block.rows, block.name)
        return finish_rows(sink, name)

    return Source(write)


class RowBuffer:
    """Holds copies of rows until they make a block."""

    def __init__(self, sink: Sink, writer: NativeWriter) -> None:
        self._sink, self._writer = sink, writer
        self._rows: list[Value] = []
        self._room = BLOCK_BYTES

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, row: Value) -> bool:
        """Adds a copy of a row, and returns whether it is time to flush."""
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
    """Returns a source for rows. `again` is the same rows, if they can be read twice."""

    def write(writer: NativeWriter) -> Outcome:
        sink = (
            Sink(options) if again is None else Sink(options, lambda o: rows_source(again, o, None))
        )
        buffer = RowBuffer(sink, writer)
        for row in rows:
            if buffer.add(row):
                buffer.flush()
        buffer.flush()
        return sink.finish()

    return Source(write, None if again is None else len(again))
