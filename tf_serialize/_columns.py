"""Reduces tensors of every kind to the one shape that the kernel knows, the column."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tf_serialize import _keys
from tf_serialize._graph import lengths_of, shape_of
from tf_serialize._library import ops
from tf_serialize._structure import MAX_DEPTH, MAX_FEATURES

# The bits of the attribute `layouts`, as in cc/ops/column_inputs.h.
ROW_OFFSETS, PRESENCE, RAW, FEATURE_LIST, STEP_OFFSETS = 1, 2, 4, 8, 16


@dataclass(frozen=True)
class Column:
    key: str
    values: tf.Tensor
    row_offsets: tf.Tensor | None
    step_offsets: tf.Tensor | None
    present: tf.Tensor | None
    raw: bool
    is_list: bool

    @property
    def layout(self) -> int:
        return (
            ROW_OFFSETS * (self.row_offsets is not None)
            | STEP_OFFSETS * (self.step_offsets is not None)
            | PRESENCE * (self.present is not None)
            | RAW * self.raw
            | FEATURE_LIST * self.is_list
        )


@dataclass(frozen=True)
class Lowering:
    """How one feature becomes columns.

    A *unit* is what one list of the record holds: a row, or a step of a feature list. The
    leading dimensions of a tensor, the batch and the steps, count its units.
    """

    key: str
    encoding: str | None
    batched: bool
    is_list: bool = False
    present: tf.Tensor | None = None
    store_shape: bool = False

    @property
    def leading(self) -> int:
        return self.batched + self.is_list

    def columns(self, value: Any) -> list[Column]:
        if isinstance(value, tf.RaggedTensor):
            return self._ragged(value)
        if isinstance(value, tf.SparseTensor):
            return self._sparse(value)
        columns = [self.values_column(self.key, value)]
        if self.store_shape:
            columns.append(self._shape_column(shape_of(value)))
        return columns

    def column(
        self, key: str, values: Any, units: Any = None, rows: Any = None, raw: bool = False
    ) -> Column:
        """`units` splits the values into units; `rows` splits the steps of a batch into rows."""
        if self.is_list:
            return Column(key, values, rows, units, self.present, raw, True)
        return Column(key, values, units, None, self.present, raw, False)

    def values_column(self, key: str, values: Any, units: Any = None, rows: Any = None) -> Column:
        return self.column(key, values, units, rows, raw=self.encoding == "raw")

    def _shape_column(self, shape: tf.Tensor) -> Column:
        unit_shape = shape[self.leading :]
        size = tf.concat([shape[: self.leading], shape_of(unit_shape)], 0)
        return self.column(_keys.shape(self.key), tf.broadcast_to(unit_shape, size))

    def _ragged(self, value: tf.RaggedTensor) -> list[Column]:
        if value.ragged_rank > MAX_DEPTH:
            raise ValueError(f"feature {self.key!r} is nested more than {MAX_DEPTH} deep")
        splits = list(value.nested_row_splits)
        rows = splits.pop(0) if self.leading == 2 else None
        units = splits.pop(0) if self.leading and splits else None
        columns = []
        for depth, inner in enumerate(splits):
            lengths = lengths_of(inner)
            columns.append(self.column(_keys.row_lengths(self.key, depth), lengths, units, rows))
            if units is None:
                units = tf.stack([inner[0], inner[-1]])
            else:
                units = tf.gather(inner, tf.clip_by_value(units, 0, tf.size(lengths, units.dtype)))
            # Broken splits become broken offsets, which the kernel reports by name.
            units = tf.where(tf.reduce_all(lengths >= 0), units, -1)
        key = _keys.flat_values(self.key) if splits else self.key
        columns.append(self.values_column(key, value.flat_values, units, rows))
        if self.store_shape:
            columns.append(self._ragged_shape_column(shape_of(value.flat_values), units, rows))
        return columns

    def _ragged_shape_column(self, shape: tf.Tensor, units: Any, rows: Any) -> Column:
        """The shape of each unit's flat values."""
        count = shape[0] if units is None else tf.size(units, tf.int64) - 1
        shapes = tf.tile([shape[1:]], [count, 1])
        if units is not None:
            shapes = tf.concat([tf.cast(lengths_of(units), tf.int64)[:, None], shapes], 1)
        return self.column(_keys.shape(self.key), shapes if self.leading else shapes[0], None, rows)

    def _sparse(self, value: tf.SparseTensor) -> list[Column]:
        rank = value.shape.rank
        if rank is None or rank < self.leading:
            raise ValueError(
                f"feature {self.key!r} is sparse, so it needs a known rank of at least "
                f"{self.leading}, but has the shape {value.shape}"
            )
        shape = value.dense_shape
        order, units = ops.tfs_sparse_rows(
            value.indices, shape, shape_of(value.values), key=self.key, row_rank=self.leading
        )
        rows = tf.range(shape[0] + 1) * shape[1] if self.leading == 2 else None
        values = tf.gather(value.values, order)
        if self.encoding == "list":
            return [self.column(self.key, values, units, rows)]
        columns = [self.values_column(_keys.sparse_values(self.key), values, units, rows)]
        indices = tf.unstack(tf.gather(value.indices, order), rank, axis=1)[self.leading :]
        for axis, index in enumerate(indices):
            columns.append(self.column(_keys.sparse_indices(self.key, axis), index, units, rows))
        if self.store_shape:
            columns.append(self._shape_column(shape))
        return columns


def check_stored_keys(keys: Sequence[tuple[str, bool]]) -> None:
    """Each key comes with whether it is a feature list's, since those are a map of their own."""
    if not 0 < len(keys) <= MAX_FEATURES:
        raise ValueError(f"there are {len(keys):,} features; a record holds 1 to {MAX_FEATURES:,}")
    seen: set[tuple[str, bool]] = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"two features have the key {key[0]!r}")
        seen.add(key)


def op_arguments(columns: Sequence[Column], rows: str, sequence_example: bool) -> dict[str, Any]:
    """The inputs and attributes by which an op receives columns."""
    keys = [column.key for column in columns]
    check_stored_keys([(column.key, column.is_list) for column in columns])
    offsets = (o for column in columns for o in (column.row_offsets, column.step_offsets))
    return {
        "values": [column.values for column in columns],
        "offsets": [o for o in offsets if o is not None],
        "present": [column.present for column in columns if column.present is not None],
        "keys": keys,
        "layouts": [column.layout for column in columns],
        "rows": rows,
        "sequence_example": sequence_example,
        # Eager mode finds cached kernels by a summary of the attributes that keeps only the ends
        # of a long string. Without this, one long key would be written in place of another.
        "keys_hash": int(hashlib.sha256(repr(keys).encode()).hexdigest()[:15], 16),
    }
