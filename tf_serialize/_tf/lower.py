"""Turns tensors of every kind into the flat columns that the ops take."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tf_serialize._columns.lower import lower
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import check_exact_keys, check_parts
from tf_serialize._tf.graph import AnyTensor, lengths_of, shape_of
from tf_serialize._tf.library import ops

# The bits of the attribute `layouts`, as in cc/ops/column_inputs.h.
_ROW_OFFSETS, _PRESENCE, _RAW, _FEATURE_LIST, _STEP_OFFSETS, _NO_KIND = 1, 2, 4, 8, 16, 32
_EXACT = 64


def _take(level: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """A broken level gives negative offsets, which the kernel reports with the feature's name."""
    lengths = lengths_of(level)
    taken = tf.gather(level, tf.clip_by_value(positions, 0, tf.size(lengths, positions.dtype)))
    return tf.where(tf.reduce_all(lengths >= 0), taken, -1)


def _sparse_columns(feature: Feature, value: tf.SparseTensor, batched: bool) -> list[Column]:
    leading, shape = batched + feature.sequence, value.dense_shape
    order, units = ops.tfs_sparse_rows(
        value.indices, shape, shape_of(value.values), key=feature.key, row_rank=leading
    )
    offsets: tuple[tf.Tensor, ...] = (units,)
    if feature.sequence:
        rows = tf.range(shape[0] + 1) * shape[1] if batched else tf.stack([0, shape[0]])
        offsets = (rows, units)
    axes = tf.unstack(tf.gather(value.indices, order), value.shape.rank, axis=1)[leading:]
    indices = axes if feature.indices_keys else []
    return [Column(values, offsets) for values in [*indices, tf.gather(value.values, order)]]


def lower_tensor(feature: Feature, column: Column[AnyTensor], batched: bool) -> list[Column]:
    """Returns the columns of a feature's parts, but for the one that holds its shape."""
    value = column.values
    if isinstance(value, tf.SparseTensor):
        return [
            replace(c, present=column.present) for c in _sparse_columns(feature, value, batched)
        ]
    if not isinstance(value, tf.RaggedTensor):
        return [column]
    offsets = value.nested_row_splits
    if not batched:
        # One record is a batch of one row.
        offsets = (tf.stack([0, tf.size(offsets[0], offsets[0].dtype) - 1]), *offsets)
    return lower(feature, Column(value.flat_values, offsets, column.present), _take)


def layout_of(part: Feature, num_offsets: int, has_presence: bool) -> int:
    bits = {
        _ROW_OFFSETS: num_offsets >= 1,
        _STEP_OFFSETS: num_offsets == 2,
        _PRESENCE: has_presence,
        _RAW: part.encoding == "raw",
        _FEATURE_LIST: part.sequence,
        _EXACT: part.is_exact_float64,
    }
    return sum(bit for bit, is_set in bits.items() if is_set)


def op_arguments(
    parts: Sequence[Feature],
    columns: Sequence[Column],
    rows: str,
    sequence_example: bool,
    untyped: Collection[str] = (),
) -> dict[str, Any]:
    """Returns the inputs and attributes by which an op receives columns.

    The `untyped` parts are empty, and get a Feature that any parser takes for empty.
    """
    check_parts(parts)
    check_exact_keys(parts, parts)
    keys = [part.key for part in parts]
    layouts = [
        layout_of(p, len(c.offsets), c.present is not None) | _NO_KIND * (p.key in untyped)
        for p, c in zip(parts, columns, strict=True)
    ]
    return {
        "values": [column.values for column in columns],
        "offsets": [level for column in columns for level in column.offsets],
        "present": [column.present for column in columns if column.present is not None],
        "keys": keys,
        "layouts": layouts,
        "rows": rows,
        "sequence_example": sequence_example,
        # Eager mode finds cached kernels by a summary of the attributes that keeps only the ends
        # of a long string. Without this, one long key would be written in place of another.
        "keys_hash": int(hashlib.sha256(repr(keys).encode()).hexdigest()[:15], 16),
    }
