"""One batch of arrays, lists or rows, on its way into the sink."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from tf_serialize._base.optional import is_instance
from tf_serialize._columns.arrays import ArraySlicer, Slicer, slicer_of
from tf_serialize._columns.cast import declaring
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.json_values import NoTensorFormError, json_texts
from tf_serialize._columns.nulls import NullInsideError, as_array
from tf_serialize._columns.options import common_rows
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.rows import innermost, snapshot, starts_with_dict
from tf_serialize._columns.transposed import Cells, Transposed
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column, slice_rows
from tf_serialize._schema.dtypes import PYTHON_DTYPES, DType
from tf_serialize._schema.feature import JSON_INFO, RAGGED, Feature
from tf_serialize._schema.structure import Tree, Value, as_dicts, flatten
from tf_serialize._sources.sink import Columns, Sink

# Arrays that need converting are converted about this much at a time.
SLICE_BYTES = 32 << 20


def with_fields(_: str, value: Value) -> Value:
    """Turns a structured array into a dict of its fields."""
    names = value.dtype.names if isinstance(value, np.ndarray) else None
    return value if names is None else {name: value[name] for name in names}


def slices(count: int, copied_bytes: int) -> Iterator[range]:
    """Cuts rows into slices that take little memory to convert."""
    step = max(count * SLICE_BYTES // max(copied_bytes, SLICE_BYTES), 1)
    return (range(start, min(start + step, count)) for start in range(0, count, step))


def sliced(column: Column | Sequence[Column], rows: range) -> Column | Sequence[Column]:
    """Returns some rows of a column, or of each of its parts."""
    if isinstance(column, Column):
        return slice_rows(column, rows.start, rows.stop)
    return [slice_rows(part, rows.start, rows.stop) for part in column]


def _transposed(sink: Sink, rows: Sequence[Value], key: str | None = None) -> Value:
    """Turns rows, or their values under one key, into one structure with a list at each leaf."""
    growth, options = sink.growth, sink.options
    turned = Transposed(rows, growth, key)
    for grown in () if options.schema.tree else turned.grown:
        column, had_dicts = growth.column_of(grown), growth.tree.at(grown).kind == "dict"
        problem = f"the dicts in the list {grown!r} have a field that earlier rows lack"
        if had_dicts and not (options.fill_nulls is True or options.wants_tensors_in(column)):
            raise NoTensorFormError(problem, column, "its dicts differ in their keys")
        if sink.has_encoded_rows and growth.has_values_in(grown):
            if not sink.can_read_again:
                raise ValueError(
                    f"{problem}, and this source can be read only once; name all the keys with "
                    f"`schema=`, or store the list as JSON with {declaring(column, 'json')}"
                )
            sink.outdate()
    return turned.batch


def _python_rows(key: str, value: Value) -> Sequence[Value]:
    """Returns each row's value in a column, or in a dict of columns."""
    if isinstance(value, Unchanged):
        value = value.values
    if isinstance(value := with_fields(key, value), Mapping):
        fields = {name: _python_rows(f"{key}/{name}", own) for name, own in value.items()}
        counts = {f"{key}/{name}": len(own) for name, own in fields.items()}
        return as_dicts(fields, common_rows(counts or {key: 0}))
    if is_instance(value, "tf_serialize._tf.masked", "Masked"):
        pairs = zip(_python_rows(key, value.values), value.present.numpy(), strict=True)
        return [row if is_present else None for row, is_present in pairs]
    if isinstance(value, Ragged) or is_instance(value, "tensorflow", "RaggedTensor"):
        return list(value.to_list())
    if isinstance(value, list):
        return value
    array = as_array(value)
    if not array.ndim:
        raise ValueError(f"feature {key!r} is JSON, so it needs a list with each row's value")
    # As Python's own values, some times would be integers.
    return list(array) if array.dtype.kind in "mM" else array.tolist()


@dataclass(frozen=True)
class Unchanged:
    """A column that `map` got under `key`, and has returned as it was.

    Attributes:
      columns: by key, each of its features and that feature's column.
      tree: where its features lie, if it is a list of dicts.
    """

    key: str
    values: Value
    columns: Mapping[str, tuple[Feature, Value]]
    tree: Tree | None

    def under(self, key: str) -> Value:
        """Returns a slicer for each feature, in their structure, renamed to lie under `key`."""

        def moved(keys: Sequence[str]) -> tuple[str, ...]:
            return tuple(key + own.removeprefix(self.key) for own in keys)

        slicers = {
            own: _TypedSlicer(
                replace(f, key=moved([own])[0], within=moved(f.within), maps=moved(f.maps)),
                column,
                len(self.values),
            )
            for own, (f, column) in self.columns.items()
        }
        return _in_written_order(self.tree, slicers) if self.tree else slicers[self.key]


def _in_written_order(tree: Tree, slicers: Mapping[str, _TypedSlicer]) -> Value:
    def first(child: tuple[str, Tree]) -> int:
        return min(s.feature.position for s in flatten(child[1].pack(slicers))[0].values())

    children = sorted(tree.children, key=first)
    return {name: _in_written_order(own, slicers) for name, own in children} or slicers[tree.name]


class _TypedSlicer:
    """A slicer for a column of a known feature. A sparse one has a column for each part."""

    is_typed, always_masked, copied_bytes, num_bytes = True, False, 0, 0

    def __init__(self, feature: Feature, column: Value, num_rows: int) -> None:
        self.feature, self._column, self.num_rows = feature, column, num_rows
        self.holds_lists = feature.kind == RAGGED

    def column(self, rows: range, first_row: int) -> Value:
        return sliced(self._column, rows)


def _expanded(sink: Sink, key: str, value: Value) -> Value:
    """Turns a column whose rows have fields into a dict of columns, and marks Python's values."""
    if isinstance(value, Unchanged) and key not in sink.growth.json:
        return value.under(key)
    if isinstance(value, Cells | _TypedSlicer):
        return value
    if key in sink.growth.json:
        return Cells(_python_rows(key, value))
    if type(value) is not list and not (type(value) is np.ndarray and value.dtype == object):
        return with_fields(key, value)
    trees = (sink.growth.tree, sink.options.earlier_tree)
    if any(tree.at(key).kind == "dict" for tree in trees) or starts_with_dict(value):
        return _transposed(sink, snapshot(value)[0], key)
    return Cells(value)


def _holds_arrays(rows: Value) -> bool:
    """Whether the rows are arrays of numbers, which are never taken for JSON unasked."""
    is_python = isinstance(rows, list) or rows.dtype == object
    if not is_python or not any(issubclass(kind, np.ndarray) for kind in set(map(type, rows))):
        return False
    return any(isinstance(row, np.ndarray) and row.dtype != object for row in rows)


def _is_meant_for_a_tensor(rows: Value, known: Feature | None) -> bool:
    """Whether the values in these lists, nulls aside, are all numbers."""
    kinds = set(map(type, innermost(rows))) - {type(None)}
    if not kinds:
        return known is not None and known.dtype not in (DType.string, DType.bool)
    return all(issubclass(kind, numbers.Number) and kind is not bool for kind in kinds)


class Batch:
    """One batch, ready to be sliced into columns. `observed` makes one and widens the schema.

    Attributes:
      seen: what it shows of the schema.
      masked: the keys that may lack rows, even if these rows all have them.
    """

    def __init__(self, data: Value, sink: Sink, are_rows: bool = False) -> None:
        self._sink, growth = sink, sink.growth
        batch = _transposed(sink, data) if are_rows else data
        leaves, tree = flatten(batch, functools.partial(_expanded, sink), growth.json)
        self._slicers = {key: self._slicer(key, leaves[key]) for key in growth.select(leaves)}
        counts = {key: slicer.num_rows for key, slicer in self._slicers.items()}
        if not counts and not are_rows:
            # Even where no column is wanted, the rows count.
            values = {k: v.values if isinstance(v, Cells) else v for k, v in leaves.items()}
            counts = {k: v.shape[0] if hasattr(v, "shape") else len(v) for k, v in values.items()}
        self.num_rows = common_rows(counts) if counts else len(data) if are_rows else 0
        features = {key: slicer.feature for key, slicer in self._slicers.items()}
        untyped = {key for key, slicer in self._slicers.items() if not slicer.is_typed}
        lists = {key for key, slicer in self._slicers.items() if slicer.holds_lists}
        objects = {
            key: slicer.unfit_dtypes()
            for key, slicer in self._slicers.items()
            if isinstance(slicer, ArraySlicer) and self._holds_objects(slicer, leaves[key])
        }
        self.seen = Seen(features, untyped, tree, lists, objects)
        self.masked = [key for key, slicer in self._slicers.items() if slicer.always_masked]

    @classmethod
    def observed(cls, data: Value, sink: Sink, where: str, are_rows: bool = False) -> Batch:
        """Makes a batch, and widens the sink's schema to fit it. `where` names it in errors."""

        def make() -> Batch:
            batch = cls(data, sink, are_rows)
            # The shapes of a batch with no rows say nothing of any other batch.
            if batch.num_rows:
                sink.observe(batch.seen, where)
            return batch

        return sink.adapting(make)

    def _slicer(self, key: str, leaf: Value) -> Slicer:
        sink, growth = self._sink, self._sink.growth
        if isinstance(leaf, _TypedSlicer):
            return cast(Slicer, leaf)
        value, within = (leaf.values, leaf.within) if isinstance(leaf, Cells) else (leaf, ())
        if key in growth.json:
            depth = max(growth.json[key], len(within))
            value = json_texts(key, value, depth, sink.num_rows, growth.json_reasons.get(key))
        try:
            slicer = slicer_of(key, value, sink.options, sink.num_rows, growth.filler(key))
        except NoTensorFormError as error:
            is_numbers = isinstance(error, NullInsideError) and not (within or sink.options.map)
            is_numbers = is_numbers and _is_meant_for_a_tensor(value, growth.typed(key))
            if not isinstance(leaf, Cells) or is_numbers or (not within and _holds_arrays(value)):
                raise ValueError(str(error)) from None
            error.key = growth.column_of(within[0] if within else key)
            raise
        info = JSON_INFO if key in growth.json and slicer.is_typed else slicer.feature.info
        slicer.feature = replace(slicer.feature, within=within, info=info)
        return slicer

    @staticmethod
    def _holds_objects(slicer: ArraySlicer, leaf: Value) -> bool:
        if not isinstance(leaf, Cells) or (not leaf.within and _holds_arrays(leaf.values)):
            return False
        feature = slicer.feature
        is_number = feature.dtype in PYTHON_DTYPES and feature.dtype is not DType.string
        is_number = is_number and not feature.info
        return is_number or feature.text or not slicer.is_typed

    def columns(self, rows: range) -> Columns:
        return {key: s.column(rows, self._sink.num_rows) for key, s in self._slicers.items()}

    def copied_bytes(self) -> int:
        """Returns about how much memory it would take to convert all the rows at once."""
        copied = sum(slicer.copied_bytes for slicer in self._slicers.values())
        if self._sink.converts(self.seen.features):
            copied += 6 * sum(slicer.num_bytes for slicer in self._slicers.values())
        return copied

    def append_to(self, writer: NativeWriter) -> None:
        writer.note_copies(copied := self.copied_bytes())
        for rows in slices(self.num_rows, copied):
            columns = self.columns(rows)
            self._sink.append(writer, self.seen.features, columns, len(rows), self.masked)
