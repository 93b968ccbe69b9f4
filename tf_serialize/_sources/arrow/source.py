"""Writes a stream of Arrow record batches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tf_serialize._base.text import option
from tf_serialize._columns.arrow_values import is_json
from tf_serialize._columns.growth import Growth, Seen
from tf_serialize._columns.json_values import NoTensorFormError
from tf_serialize._columns.nulls import default_fill
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._native.columns import Plan
from tf_serialize._native.library import NullInListError
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.declared import Declared
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Tree, Value, flatten
from tf_serialize._sources.arrow.leaves import Leaf, is_ready, leaves_of
from tf_serialize._sources.arrow.lower import (
    categories_of,
    fill_scalar,
    flat_arrays,
    has_nulls_in_lists,
    may_become_json,
    to_numpy,
    unpack,
)
from tf_serialize._sources.sink import Columns, Sink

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
    # The columns' structure, if they came in a dict or a tuple.
    tree: Tree | None = None


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} cannot be read: {error}") from error


def size_of(rows: pa.Table | pa.RecordBatch) -> int:
    """Returns the size in bytes. Older versions of pyarrow have no `nbytes` for view types."""
    try:
        return int(rows.nbytes)
    except pa.ArrowTypeError:
        return int(rows.get_total_buffer_size())


def _nest(leaves: Iterable[Leaf]) -> dict[str, Value]:
    root: dict[str, Value] = {}
    for leaf in leaves:
        node = root
        for name in leaf.path[:-1]:
            node = node.setdefault(name, {})
        node[leaf.path[-1]] = leaf
    return root


def _leaves(stream: Stream, growth: Growth) -> dict[str, Leaf]:
    leaves, declared = leaves_of(stream.schema, growth.json), growth.options.schema
    for key in leaves.keys() & declared.features.keys():
        leaves[key] = replace(leaves[key], asked=declared.asked_for(key))
    for key in leaves.keys() & growth.json_reasons.keys():
        if not is_json(leaves[key].type):
            leaves[key] = replace(leaves[key], json_reason=growth.json_reasons[key])
    if growth.options.map:
        leaves = {key: replace(leaf, keeps_nulls=True) for key, leaf in leaves.items()}
    return leaves


def _tree(leaves: Iterable[Leaf], outer: Tree | None) -> Tree:
    structure = _nest(leaves)
    kept = outer and outer.keep(structure)
    # The fields of a bare struct keep their `x/`.
    if kept and not (kept.kind == "feature" and isinstance(structure["x"], dict)):
        structure = kept.pack(structure)
    return flatten(structure)[1] if structure else Tree("none")


def declared_by(schema: pa.Schema) -> Declared:
    """Converts an Arrow schema to a declared one. A field that is not nullable is required."""
    leaves = leaves_of(schema)
    required = (
        key for key, x in leaves.items() if len(x.path) == 1 and not schema.field(key).nullable
    )
    features = {key: leaf.feature() for key, leaf in leaves.items()}
    return Declared(features, tree=_tree(leaves.values(), None), required=frozenset(required))


class BatchWriter:
    """Writes batches of one Arrow schema.

    A column that is ready goes to C++ untouched, and any other is first unpacked, within Arrow.
    Only if some column must be cast or reshaped does the batch go through NumPy and the sink.
    """

    def __init__(self, stream: Stream, sink: Sink) -> None:
        self.arrow_schema, self._sink, options = stream.schema, sink, sink.options
        every = _leaves(stream, sink.growth)
        self._leaves = leaves = {key: every[key] for key in sink.growth.select(every)}
        described = {key: leaf.feature() for key, leaf in leaves.items()}
        self._fills = {}
        for key, leaf in leaves.items():
            default = default_fill(described[key].dtype.numpy)
            fill = default if leaf.optional else options.fill_for(key, default)
            is_filled = leaf.steps or key in options.named_fills
            if fill is not None and is_filled and (leaf.shape or not leaf.becomes_json):
                self._fills[key] = fill_scalar(leaf, fill)
        # Only a filler that the user chose tells the type of a column of nulls.
        chosen = self._fills.keys() & options.named_fills.keys()
        untyped = {k for k, leaf in leaves.items() if leaf.type == pa.null() and k not in chosen}
        self.seen = Seen(described, untyped, _tree(leaves.values(), stream.tree))
        self.names = (
            list(dict.fromkeys(leaf.path[0] for leaf in leaves.values())) or stream.schema.names[:1]
        )
        self._version = -1
        self._odd = [x for k, x in leaves.items() if may_become_json(x) and k not in self._fills]
        # For each categorical column, the dictionary that it had last.
        self._dictionaries: dict[str, pa.Array | None] = {
            field.name: None
            for field in stream.schema
            if pa.types.is_dictionary(field.type) and field.name in leaves
        }

    def checked(self, batch: pa.RecordBatch) -> BatchWriter:
        """Raises NoTensorFormError if a column of this batch has to become JSON."""
        suspects = {x.path[0] for x in self._odd}
        suspects = {name for name in suspects if has_nulls_in_lists(batch.column(name))}
        for leaf in (leaf for leaf in self._odd if leaf.path[0] in suspects):
            try:
                self._unpacked(leaf, batch, self._sink.num_rows)
            except NoTensorFormError as error:
                error.key = (*leaf.within, leaf.key)[0]
                raise
        return self

    def _needs_no_cast(self, found: Feature) -> bool:
        target = self._sink.growth.target(found.key)
        # C++ reads a column as the target's dtype, and makes no shapes of its own.
        is_plain = found.dtype is target.dtype and not target.stores_shape
        is_plain = is_plain and target.within in (found.within, ())
        return is_plain and self._sink.takes_as_is(found)

    def _prepare(self) -> None:
        """Decides how each column is written, for the schema as it is now."""
        growth, leaves = self._sink.growth, self._leaves
        self._version, targets = growth.version, {key: growth.target(key) for key in leaves}
        unfilled = (growth.options.named_fills.keys() - leaves.keys()) & growth.features.keys()
        stays_arrow = (
            bool(leaves)
            and not (unfilled or growth.options.map)
            and all(map(self._needs_no_cast, self.seen.features.values()))
        )
        ready = [
            k
            for k, x in leaves.items()
            if is_ready(x) and not targets[k].sequence and k not in self._fills
        ]
        ready = ready if stays_arrow else []
        self._ready = [leaves[key].path[0] for key in ready]
        self._converted = [(leaves[k], targets[k]) for k in sorted(leaves.keys() - ready)]
        features = [targets[key] for key in ready] + [target for _, target in self._converted]
        self._typed = [feature for feature in features if not growth.is_vacant(feature.key)]
        self._keys = [feature.key for feature in features for _ in feature.parts]
        self._plan = Plan(features, self._sink.is_sequence) if stays_arrow else None
        self._missing = np.zeros(len(self._keys), np.uint8)
        self._max_rows = max(_CELLS // max(len(self._keys), 1), 1)
        if self._converted:
            loads = any("media" in leaf.info for leaf in leaves.values())
            self._max_rows = min(self._max_rows, _MEDIA_ROWS if loads else _CONVERTED_ROWS)
        self._last_schema, self._in_order = None, False

    def _flat(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        if self._last_schema is None or not batch.schema.equals(self._last_schema):
            self._last_schema, self._in_order = batch.schema, batch.schema.names == self._ready
        ready = batch if self._in_order else batch.select(self._ready)
        if not self._converted:
            return ready
        columns = ready.columns
        for leaf, feature in self._converted:
            columns += flat_arrays(feature, self._unpacked(leaf, batch, first_row))
        return pa.RecordBatch.from_arrays(columns, names=self._keys)

    def _filled_as(self, leaf: Leaf) -> Feature:
        """With `fill_nulls=True`, the filler is that of the whole feature, not of this stream."""
        found, filler = self.seen.features[leaf.key], self._sink.growth.filler(leaf.key)
        known = filler.known
        if known is None or known.dtype is DType.string or not leaf.steps:
            return found
        if leaf.type != pa.null() and not filler.widens(found.dtype.numpy):
            return found
        dtype = known.dtype if known.dtype.numpy.kind in "biu" else DType.float64
        return replace(found, dtype=dtype, info=known.info, text=False)

    def _unpacked(self, leaf: Leaf, batch: pa.RecordBatch, first_row: int) -> Column:
        fill, fill_rows = self._fills.get(leaf.key), leaf.key in self._sink.options.named_fills
        filled_as = self._filled_as(leaf)
        if filled_as is not self.seen.features[leaf.key]:
            fill = pa.scalar(filled_as.dtype.numpy.type(default_fill(filled_as.dtype.numpy)))
        column, has_filled = unpack(leaf, batch.column(leaf.path[0]), first_row, fill, fill_rows)
        if has_filled and not leaf.optional:
            self._sink.growth.filler(leaf.key)(default_fill(filled_as.dtype.numpy))
        return column

    def _in_numpy(
        self, batch: pa.RecordBatch, keys: Iterable[str] = ()
    ) -> dict[str, Column[np.ndarray]]:
        first, leaves = self._sink.num_rows, [self._leaves[key] for key in keys or self._leaves]
        return {leaf.key: to_numpy(leaf, self._unpacked(leaf, batch, first)) for leaf in leaves}

    def columns(self, batch: pa.RecordBatch) -> tuple[dict[str, Feature], Columns]:
        """Converts a batch to the features and columns that `Sink.append` takes."""
        self._note_categories(batch)
        features, columns = dict(self.seen.features), self._in_numpy(batch)
        for key, column in columns.items():
            # Where there was nothing to fill, the values have kept their type.
            filled_as = self._filled_as(self._leaves[key])
            if column.values.dtype == filled_as.dtype.numpy:
                features[key] = filled_as
        return features, columns

    def write(self, writer: NativeWriter, batch: pa.RecordBatch) -> None:
        """Writes a batch, in slices. The sink must have observed `seen`."""
        if self._version != self._sink.growth.version:
            self._prepare()
        self._note_categories(batch)
        rows, step = batch.num_rows, self._max_rows
        if self._converted and rows:
            size = batch.select(list({leaf.path[0] for leaf, _ in self._converted}))
            step = min(step, rows * _CONVERTED_BYTES // (size.get_total_buffer_size() + 1) + 1)
        for start in range(0, rows, step):
            self._write_slice(writer, batch if step >= rows else batch.slice(start, step))

    def _note_categories(self, batch: pa.RecordBatch) -> None:
        for key, last in self._dictionaries.items():
            column = batch.column(key)
            if last is None or not column.dictionary.equals(last):
                self._dictionaries[key] = column.dictionary
                self._sink.growth.add_categories(key, categories_of(column))

    def _write_slice(self, writer: NativeWriter, batch: pa.RecordBatch) -> None:
        sink = self._sink
        if self._plan is None:
            # A cast can make numbers several times as wide.
            writer.note_copies(6 * size_of(batch))
            sink.append(writer, *self.columns(batch), batch.num_rows)
            return
        if labels := self._leaves.keys() & sink.options.class_names.keys():
            # This refuses a number that has no name.
            sink.fitted(self.seen.features, self._in_numpy(batch, labels), batch.num_rows)
        sink.begin(self._typed)
        flat = self._flat(batch, sink.num_rows)
        if self._converted:
            converted = range(len(self._ready), flat.num_columns)
            writer.note_copies(flat.select(list(converted)).nbytes)
        try:
            writer.append_arrow(self._plan, flat, self._missing)
        except NullInListError as error:
            raise ValueError(f"{error}; {option('fill_nulls')} puts a value there") from None
        missing = {self._keys[index] for index in np.flatnonzero(self._missing)}
        if missing & sink.options.schema.required:
            # This finds the row, and raises the error.
            sink.fitted(self.seen.features, self._in_numpy(batch), batch.num_rows)
        tops = {key: self._leaves[key].path[0] for key in missing & self._leaves.keys()}
        vacant = [key for key, top in tops.items() if batch[top].null_count == batch.num_rows]
        sink.end(self._leaves, missing, batch.num_rows, vacant)


def _batches(stream: Stream, names: list[str]) -> Iterator[pa.RecordBatch]:
    with naming(stream.name):
        yield from stream.read(names)


def _observed(sink: Sink, stream: Stream) -> BatchWriter:
    known = sink.arrow_writer
    if not (
        isinstance(known, BatchWriter)
        and (known.arrow_schema is stream.schema or known.arrow_schema.equals(stream.schema, True))
    ):
        sink.arrow_writer = known = BatchWriter(stream, sink)
    sink.observe(known.seen, stream.name)
    return known


def _fitting(sink: Sink, stream: Stream, batch: pa.RecordBatch) -> BatchWriter:
    """Returns the writer for a batch, after making JSON of any column that needs it."""
    return sink.adapting(lambda: _observed(sink, stream).checked(batch))


def append_stream(sink: Sink, writer: NativeWriter, stream: Stream) -> None:
    for batch in _batches(stream, _observed(sink, stream).names):
        _fitting(sink, stream, batch).write(writer, batch)


def observed_columns(
    sink: Sink, name: str, batch: pa.RecordBatch
) -> tuple[Mapping[str, Feature], Columns]:
    """Observes a batch, and returns its features and columns for `Sink.append`."""
    return _fitting(sink, Stream(name, batch.schema, lambda _: [batch]), batch).columns(batch)


def streams_source(
    streams: Sequence[Stream],
    options: DataOptions,
    count: int | None,
    is_in_memory: bool = False,
    is_read_once: bool = False,
) -> Source:
    """Returns a source for the streams. It joins their schemas and checks the options first."""
    reopen = functools.partial(streams_source, streams, count=count, is_in_memory=is_in_memory)
    sink = Sink(options, None if is_read_once else reopen)
    for stream in streams:
        _observed(sink, stream)
    try:
        sink.growth.check_options()
    except ValueError as error:
        raise ValueError(f"{streams[0].name}: {error}") from None

    def write(writer: NativeWriter) -> Outcome:
        if is_in_memory:
            writer.expect_lasting_batches()
        for stream in streams:
            append_stream(sink, writer, stream)
        return sink.finish(absent_is_empty=False)

    return Source(write, count, sink.growth.record_type())
