"""Turns tensors of every kind into the flat columns that the ops take."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from tf_serialize._columns.lower import lower
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import VARYING, Feature
from tf_serialize._tf.graph import AnyTensor, checked, lengths_of, shape_of
from tf_serialize._tf.library import ops

# The bits of the attribute `layouts`, as in cc/ops/column_inputs.h.
_ROW_OFFSETS, _PRESENCE, _RAW, _FEATURE_LIST, _STEP_OFFSETS, _NO_KIND = 1, 2, 4, 8, 16, 32
_EXACT = 64


def _take(level: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Gathers offsets. If the level is invalid it gives -1, so the kernel names the feature."""
    lengths = lengths_of(level)
    taken = tf.gather(level, tf.clip_by_value(positions, 0, tf.size(lengths, positions.dtype)))
    return tf.where(tf.reduce_all(lengths >= 0), taken, -1)


def _sparse_columns(feature: Feature, value: tf.SparseTensor, batched: bool) -> list[Column]:
    leading, shape = int(batched) + int(feature.sequence), value.dense_shape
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


def _row_shapes(
    feature: Feature, value: tf.RaggedTensor
) -> tuple[tf.RaggedTensor, list[tf.Tensor]]:
    """Checks that each unit of a ragged batch is rectangular, and returns its ragged sizes."""
    units, *levels = value.with_row_splits_dtype(tf.int64).nested_row_splits[feature.sequence :]
    flat, counts = value.flat_values, lengths_of(units)
    sizes = [counts]
    for level in levels:
        units = tf.gather(level, units)
        sizes.append(lengths_of(units) // tf.maximum(counts, 1))
        even = tf.equal(lengths_of(level), tf.repeat(sizes[-1], counts))
        flat = checked(flat, even, feature.key, "has a row that is not rectangular")
        counts = lengths_of(units)
    return value.with_flat_values(flat), sizes


def _even_shapes(value: AnyTensor, present: tf.Tensor | None, leading: int | tf.Tensor) -> Column:
    """Repeats the one shape of a dense or sparse value for each unit in its `leading` axes."""
    shape = value.dense_shape if isinstance(value, tf.SparseTensor) else shape_of(value)
    size = tf.concat([shape[:leading], shape_of(shape[leading:])], 0)
    return Column(tf.broadcast_to(shape[leading:], size), (), present)


def _ragged_shapes(feature: Feature, stored: Column, sizes: list[tf.Tensor]) -> Column:
    """Gives each unit's shape. `stored` is the values' column, and `sizes` any ragged sizes."""
    flat = shape_of(stored.values)
    if len(stored.offsets) > feature.sequence:
        sizes = sizes or [tf.cast(lengths_of(stored.offsets[-1]), tf.int64)]
    count = shape_of(sizes[0]) if sizes else flat[:1]
    sizes = sizes + [
        tf.fill(count, flat[1 + i]) for i in range(len(feature.block_shape) - len(sizes))
    ]
    # An empty unit shows no size of its own, so a size that the schema knows is taken from there.
    known = [
        size if want is None else tf.fill(count, tf.constant(want, tf.int64))
        for size, want in zip(sizes, feature.block_shape, strict=True)
    ]
    return Column(tf.stack(known, 1), stored.offsets[: feature.sequence], stored.present)


def _ragged_columns(feature: Feature, column: Column[AnyTensor], batched: bool) -> list[Column]:
    value = column.values
    sizes: list[tf.Tensor] = []
    if feature.kind == VARYING and value.ragged_rank > feature.sequence:
        value, sizes = _row_shapes(feature, value)
    offsets = value.nested_row_splits
    if not batched:
        # One record is a batch of one row.
        offsets = (tf.stack([0, tf.size(offsets[0], offsets[0].dtype) - 1]), *offsets)
    columns = lower(feature, Column(value.flat_values, offsets, column.present), _take)
    if feature.stores_shape:
        columns.append(_ragged_shapes(feature, columns[-1], sizes))
    return columns


def lower_tensor(
    feature: Feature, column: Column[AnyTensor], batch_rank: int | tf.Tensor
) -> list[Column]:
    """Returns a column for each of the feature's parts.

    `batch_rank` is 1 for a batch and 0 for one row. It may be a tensor only if the value is dense.
    """
    value = column.values
    if isinstance(value, tf.RaggedTensor):
        return _ragged_columns(feature, column, batch_rank == 1)
    columns = [column]
    if isinstance(value, tf.SparseTensor):
        parts = _sparse_columns(feature, value, batch_rank == 1)
        columns = [replace(part, present=column.present) for part in parts]
    if feature.stores_shape:
        columns.append(_even_shapes(value, column.present, batch_rank + int(feature.sequence)))
    return columns


def layout_of(part: Feature, num_offsets: int, has_presence: bool, is_untyped: bool = False) -> int:
    bits = {
        _ROW_OFFSETS: num_offsets >= 1,
        _STEP_OFFSETS: num_offsets == 2,
        _PRESENCE: has_presence,
        _RAW: part.encoding == "raw",
        _FEATURE_LIST: part.sequence,
        _NO_KIND: is_untyped,
        _EXACT: part.is_exact_float64,
    }
    return sum(bit for bit, is_set in bits.items() if is_set)
