"""Writes a stream of Arrow record batches."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.record_type import RecordType, require_same
from tf_serialize._model.structure import Tree, Value
from tf_serialize._model.text import option
from tf_serialize._native.columns import Plan
from tf_serialize._native.library import NullInListError
from tf_serialize._native.writer import NativeWriter
from tf_serialize._sources.arrow.leaves import Leaf, is_ready, leaves_of, zero_of
from tf_serialize._sources.arrow.lower import fill_scalar, flat_arrays
from tf_serialize._store.output import Source

# Limits on a slice of a batch: what is copied to convert it, the bitmaps that C++ unpacks, and
# the files that are loaded for it.
_CONVERTED_BYTES = 32 << 20
_CELLS = 32 << 20
_CONVERTED_ROWS = 1 << 16
_MEDIA_ROWS = 64


class Stream(NamedTuple):
    """One file, table or batch of a source."""

    name: str
    schema: pa.Schema
    # Given the names of the columns that are needed, yields batches that have at least those.
    read: Callable[[list[str]], Iterable[pa.RecordBatch]]
    # Where the columns stood, if they came in a dict or a tuple.
    tree: Tree | None = None


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} cannot be read: {error}") from error


def _nest(leaves: Iterable[Leaf]) -> dict[str, Value]:
    root: dict[str, Value] = {}
    for leaf in leaves:
        node = root
        for name in leaf.path[:-1]:
            node = node.setdefault(name, {})
        node[leaf.path[-1]] = leaf.feature()
    return root


def _selected_leaves(stream: Stream, options: DataOptions) -> dict[str, Leaf]:
    leaves = leaves_of(stream.schema)
    if options.media_as_bytes:
        kept = [leaf for leaf in leaves.values() if not leaf.optional]
        kept = [replace(x, path=x.path[:-1]) if "media" in x.info else x for x in kept]
        leaves = {leaf.key: leaf for leaf in kept}
    try:
        chosen = options.selected(leaves)
    except ValueError as error:
        raise ValueError(f"{stream.name}: {error}") from None
    return {key: leaf for key, leaf in leaves.items() if key in chosen}


def record_type_of(stream: Stream, options: DataOptions) -> RecordType:
    structure = _nest(_selected_leaves(stream, options).values())
    kept = stream.tree and stream.tree.keep(structure)
    # The fields of a bare struct keep their `x/`.
    if kept and not (kept.kind == "feature" and isinstance(structure["x"], dict)):
        structure = kept.pack(structure)
    return RecordType.of(structure).with_options(options.encodings, options.sequences)


class BatchWriter:
    """Writes batches of one Arrow schema. Columns that are ready cost no Python at all."""

    def __init__(self, stream: Stream, record_type: RecordType, options: DataOptions) -> None:
        self.arrow_schema = stream.schema
        leaves = _selected_leaves(stream, options)
        self.described = {key: leaf.feature() for key, leaf in leaves.items()}
        self.names = list(dict.fromkeys(leaf.path[0] for leaf in leaves.values()))
        self._named_fills = options.named_fills
        ready, self._converted = [], []
        for key, leaf in leaves.items():
            feature = record_type.features.get(key, self.described[key])
            fill = "" if leaf.optional else options.fill_for(key, zero_of(leaf))
            fills = fill is not None and (leaf.steps or key in self._named_fills)
            if is_ready(leaf) and not feature.sequence and not fills:
                ready.append((leaf, feature))
            else:
                scalar = None if fill is None else fill_scalar(leaf, fill)
                self._converted.append((leaf, feature, scalar))
        self._ready = [leaf.path[0] for leaf, _ in ready]
        features = [f for _, f in ready] + [f for _, f, _ in self._converted]
        self._keys = [feature.key for feature in features for _ in feature.parts]
        self._plan = Plan(features)
        self._missing = np.zeros(len(self._keys), np.uint8)
        self._max_rows = max(_CELLS // len(self._keys), 1)
        if self._converted:
            loads = any("media" in leaf.info for leaf in leaves.values())
            self._max_rows = min(self._max_rows, _MEDIA_ROWS if loads else _CONVERTED_ROWS)
        self._last_schema, self._in_order = None, False

    @property
    def missing(self) -> set[str]:
        return {self._keys[index] for index in np.flatnonzero(self._missing)}

    def _flat(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        if self._last_schema is None or not batch.schema.equals(self._last_schema):
            self._last_schema, self._in_order = batch.schema, batch.schema.names == self._ready
        ready = batch if self._in_order else batch.select(self._ready)
        if not self._converted:
            return ready
        columns = ready.columns
        for leaf, feature, fill in self._converted:
            column = batch.column(leaf.path[0])
            columns += flat_arrays(
                leaf, feature, column, first_row, fill, leaf.key in self._named_fills
            )
        return pa.RecordBatch.from_arrays(columns, names=self._keys)

    def write(self, writer: NativeWriter, batch: pa.RecordBatch, first_row: int) -> None:
        rows, step = batch.num_rows, self._max_rows
        if self._converted and rows:
            size = batch.select(list({leaf.path[0] for leaf, *_ in self._converted}))
            step = min(step, rows * _CONVERTED_BYTES // (size.get_total_buffer_size() + 1) + 1)
        for start in range(0, rows, step):
            part = batch if step >= rows else batch.slice(start, step)
            try:
                writer.append_arrow(self._plan, self._flat(part, first_row + start), self._missing)
            except NullInListError as error:
                raise ValueError(f"{error}; {option('fill_nulls')} puts a value there") from None


def _batches(stream: Stream, names: list[str]) -> Iterator[pa.RecordBatch]:
    with naming(stream.name):
        yield from stream.read(names)


def streams_source(streams: Iterable[Stream], options: DataOptions, count: int | None) -> Source:
    """If `streams` is a list, all their schemas are checked before anything is written."""
    remaining = iter(streams)
    first = next(remaining)
    record_type = record_type_of(first, options)
    writers = [BatchWriter(first, record_type, options)]

    def writer_for(stream: Stream) -> BatchWriter:
        for known in writers:
            if known.arrow_schema.equals(stream.schema, check_metadata=True):
                return known
        added = BatchWriter(stream, record_type, options)
        require_same(writers[0].described, added.described, stream.name)
        writers.append(added)
        return added

    for stream in streams if isinstance(streams, list) else ():
        writer_for(stream)

    def write(writer: NativeWriter) -> RecordType:
        written = 0
        for stream in itertools.chain([first], remaining):
            batch_writer = writer_for(stream)
            for batch in _batches(stream, batch_writer.names):
                batch_writer.write(writer, batch, written)
                written += batch.num_rows
        missing = set().union(*(known.missing for known in writers))
        binary = {key for known in writers for key, f in known.described.items() if not f.text}
        return record_type.with_masks(missing).without_text(binary)

    return Source(write, count, record_type)
