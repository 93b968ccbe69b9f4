"""Gives the stored parts of a feature their shape back, with stock ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import RAGGED, SPARSE, VARYING, Feature, Shape, known_size
from tf_serialize._tf.graph import AnyTensor, checked, lengths_of, offsets_of, shape_of, tf_dtype
from tf_serialize._tf.masked import Masked

# For each part's key: its values, and the offsets of the units (rows, or steps) that are present.
_Units = Mapping[str, tuple[tf.Tensor, tf.Tensor]]
_MISFIT = "holds a number of values that does not fit its shape in the schema"


def _common_size(feature: Feature, sizes: tf.Tensor) -> tf.Tensor:
    """The one size that all units have along a dimension of a dense batch; 0 without units."""
    size = tf.maximum(tf.reduce_max(sizes), 0)
    problem = "differs in shape between records, so they make no dense batch"
    return checked(size, tf.equal(sizes, size), feature.key, problem)


def _partition(
    feature: Feature, values: AnyTensor, splits: tf.Tensor, size: int | None
) -> AnyTensor:
    """Adds a ragged dimension, or a uniform one where the schema knows its size."""
    splits = tf.cast(splits, tf_dtype(feature.splits_dtype))
    if size is None:
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    count = tf.size(splits, splits.dtype) - 1
    count = checked(count, tf.equal(lengths_of(splits), size), feature.key, _MISFIT)
    length = tf.constant(size, splits.dtype)
    return tf.RaggedTensor.from_uniform_row_length(values, length, count, validate=False)


def _stored_shapes(feature: Feature, stored: _Units) -> list[tf.Tensor]:
    sizes, splits = stored[feature.shape_key]
    rank = len(feature.block_shape)
    values = checked(sizes, lengths_of(splits) == rank, feature.key, _MISFIT)
    return list(tf.unstack(tf.reshape(values, [-1, rank]), rank, axis=1))


def _block_sizes(feature: Feature, stored: _Units) -> tuple[tf.Tensor, list[int | tf.Tensor]]:
    """Returns the values, and for each dimension of a block its size, or each unit's size."""
    values, splits = stored[feature.values_key]
    lengths = lengths_of(splits)
    shape = feature.block_shape
    found = [lengths // max(known_size(shape), 1)] * len(shape) if None in shape else []
    if feature.stores_shape:
        found = _stored_shapes(feature, stored)
    sizes = [found[axis] if size is None else size for axis, size in enumerate(shape)]
    total = known_size(shape)
    for size in sizes:
        if not isinstance(size, int):
            total *= size
    return checked(values, tf.equal(lengths, total), feature.key, _MISFIT), sizes


def _reshape(
    feature: Feature, values: tf.Tensor, count: tf.Tensor, sizes: Sequence[int | tf.Tensor]
) -> tf.Tensor:
    inner = [size if isinstance(size, int) else _common_size(feature, size) for size in sizes]
    return tf.reshape(values, tf.stack([tf.cast(size, tf.int64) for size in (count, *inner)]))


def _dense(feature: Feature, stored: _Units, ragged_rank: int) -> AnyTensor:
    """Dense units, as a batch whose first `ragged_rank` dimensions may differ between them."""
    values, sizes = _block_sizes(feature, stored)
    lengths = lengths_of(stored[feature.values_key][1])
    counts = tf.ones_like(lengths)
    levels = []
    for size in sizes[:ragged_rank]:
        levels.append(offsets_of(tf.repeat(size * tf.ones_like(lengths), counts)))
        counts *= size
    values = _reshape(feature, values, tf.reduce_sum(counts), sizes[ragged_rank:])
    return _nest(feature, values, levels, feature.unit_shape)


def _nest(
    feature: Feature, values: AnyTensor, levels: Sequence[tf.Tensor], shape: Shape
) -> AnyTensor:
    for splits, size in reversed(list(zip(levels, shape, strict=False))):
        values = _partition(feature, values, splits, size)
    return values


def _ragged(feature: Feature, stored: _Units) -> tf.RaggedTensor:
    if feature.block_shape == (None,):
        values, units = stored[feature.values_key]
    else:
        values, sizes = _block_sizes(feature, stored)
        units = offsets_of(sizes[0])
        values = _reshape(feature, values, units[-1], sizes[1:])
    return _in_lists(feature, stored, values, units)


def _in_lists(feature: Feature, stored: _Units, values: AnyTensor, units: tf.Tensor) -> AnyTensor:
    """Puts values into the lists whose lengths are stored. `units` index the values."""
    levels = []
    for key in reversed(feature.lengths_keys):
        lengths, outer = stored[key]
        splits = offsets_of(lengths)
        # Unchecked, wrong lengths would move values into the next record.
        fits = tf.concat([tf.equal(tf.gather(splits, outer), units), lengths >= 0], 0)
        problem = "has row lengths that do not add up to its number of values"
        levels.append(checked(splits, fits, feature.key, problem))
        units = outer
    return _nest(feature, values, [units, *reversed(levels)], feature.unit_shape)


def _items(feature: Feature, stored: _Units, items: tf.Tensor) -> AnyTensor:
    """Builds a batch of a packed feature whose items differ in shape. `items` index its values."""
    values, rows = stored[feature.values_key]
    item = feature.item
    own = {item.values_key: (values, items)}
    if feature.stores_shape:
        shapes, splits = stored[feature.shape_key]
        shapes = checked(shapes, splits == rows * len(item.shape), feature.key, _MISFIT)
        own[item.shape_key] = (shapes, tf.range(tf.size(items, tf.int64)) * len(item.shape))
    return _in_lists(feature, stored, _units(item, own, ragged_batch=True), rows)


def _sparse(feature: Feature, stored: _Units) -> tf.SparseTensor:
    values, splits = stored[feature.values_key]
    lengths = lengths_of(splits)
    rows = tf.repeat(tf.range(tf.size(lengths, tf.int64)), lengths)
    if feature.is_sparse_list:
        axes = [tf.range(tf.size(rows, tf.int64)) - tf.gather(splits, rows)]
        found = [lengths]
    else:
        axes = [
            checked(stored[key][0], stored[key][1] == splits, feature.key, _MISFIT)
            for key in feature.indices_keys
        ]
        found = _stored_shapes(feature, stored) if feature.stores_shape else []
    sizes = [
        tf.maximum(tf.reduce_max(found[axis]), 0) if size is None else tf.constant(size, tf.int64)
        for axis, size in enumerate(feature.unit_shape)
    ]
    shape = tf.stack([shape_of(lengths)[0], *sizes])
    indices = tf.stack([rows, *axes], 1)
    inside = (indices >= 0) & (indices < shape)
    indices = checked(indices, inside, feature.key, "has a sparse index outside its shape")
    return tf.SparseTensor(indices, values, shape)


def _units(feature: Feature, stored: _Units, ragged_batch: bool) -> AnyTensor:
    """Builds a batch of units. `ragged_batch` lets dense units differ in shape."""
    if feature.kind == SPARSE:
        return _sparse(feature, stored)
    if feature.unit_ragged_rank:
        return _ragged(feature, stored)
    unknown = [axis + 1 for axis, size in enumerate(feature.unit_shape) if size is None]
    return _dense(feature, stored, max(unknown, default=0) if ragged_batch else 0)


def _group_steps(
    feature: Feature, steps: AnyTensor, rows: tf.Tensor, ragged_batch: bool
) -> AnyTensor:
    """Turns a batch of steps into a batch of rows."""
    size = feature.shape[0]
    if feature.kind == RAGGED or ragged_batch:
        return _partition(feature, steps, rows, size)
    lengths = lengths_of(rows)
    count = tf.size(lengths, tf.int64)
    if feature.kind == SPARSE:
        step = steps.indices[:, 0]
        row = tf.searchsorted(rows, step, side="right", out_type=tf.int64) - 1
        outer = tf.stack([row, step - tf.gather(rows, row)], 1)
        longest = tf.maximum(tf.reduce_max(lengths), size or 0)
        shape = tf.concat([[count, longest], steps.dense_shape[1:]], 0)
        return tf.SparseTensor(tf.concat([outer, steps.indices[:, 1:]], 1), steps.values, shape)
    if size is None:
        size = _common_size(feature, lengths)
    else:
        steps = checked(steps, lengths == size, feature.key, f"does not have {size} steps")
    outer = tf.stack([count, tf.cast(size, tf.int64)])
    return tf.reshape(steps, tf.concat([outer, shape_of(steps)[1:]], 0))


def _insert_missing(feature: Feature, batch: AnyTensor, present: tf.Tensor) -> AnyTensor:
    """Spreads a batch of the present rows out, with zeros or nothing in the others."""
    seen = offsets_of(tf.cast(present, tf.int64))
    if isinstance(batch, tf.RaggedTensor):
        return _partition(feature, batch.values, tf.gather(batch.row_splits, seen), None)
    if isinstance(batch, tf.SparseTensor):
        rows = tf.gather(tf.where(present), batch.indices[:, 0])
        shape = tf.concat([shape_of(present), batch.dense_shape[1:]], 0)
        return tf.SparseTensor(tf.concat([rows, batch.indices[:, 1:]], 1), batch.values, shape)
    blank = tf.zeros(tf.concat([[1], shape_of(batch)[1:]], 0), batch.dtype)
    return tf.gather(tf.concat([blank, batch], 0), tf.where(present, seen[1:], 0))


def rebuild(
    feature: Feature, stored: Mapping[str, Column], present: tf.Tensor | None, single: bool
) -> AnyTensor:
    """Builds a batch from the columns of a feature's parts. With `single` it has one row."""

    def of_present_rows(offsets: tf.Tensor) -> tf.Tensor:
        # A missing row holds nothing, so dropping its offset moves no values.
        if present is None:
            return offsets
        return tf.boolean_mask(offsets, tf.concat([[True], present], 0))

    units = {
        key: (c.values, c.offsets[1] if feature.sequence else of_present_rows(c.offsets[0]))
        for key, c in stored.items()
    }
    ragged_batch = feature.kind == VARYING and not single
    if feature.items_vary:
        batch = _items(feature, units, stored[feature.values_key].offsets[1])
    else:
        batch = _units(feature, units, ragged_batch)
    if feature.sequence:
        rows = of_present_rows(stored[feature.values_key].offsets[0])
        batch = _group_steps(feature, batch, rows, ragged_batch)
    return batch if present is None else _insert_missing(feature, batch, present)


def _first_row(batch: AnyTensor) -> AnyTensor:
    if isinstance(batch, tf.RaggedTensor):
        return batch.values
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


def _with_static_shape(value: AnyTensor, shape: tuple[int | None, ...]) -> AnyTensor:
    if not isinstance(value, tf.RaggedTensor):
        value.set_shape(shape)
        return value
    if shape[0] is not None:
        value.row_splits.set_shape([shape[0] + 1])
    value.flat_values.set_shape((None, *shape[value.ragged_rank + 1 :]))
    return value


def finish(
    feature: Feature, batch: AnyTensor, present: tf.Tensor | None, rows: tf.TensorShape
) -> AnyTensor | Masked:
    """Adds the static shape and the mask. If `rows` has rank 0, it returns the batch's one row."""
    value = _with_static_shape(batch if rows.rank else _first_row(batch), (*rows, *feature.shape))
    if present is None:
        return value
    present.set_shape(rows if rows.rank else [1])
    return Masked(value, present if rows.rank else present[0])


def padded(value: AnyTensor | Masked, filler: np.ndarray) -> AnyTensor:
    tensor = value.values if isinstance(value, Masked) else value
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.to_tensor(tf.constant(filler, tensor.dtype))
    if not isinstance(value, Masked) or isinstance(tensor, tf.SparseTensor):
        return tensor
    present = value.present[(..., *[None] * (tensor.shape.rank - value.present.shape.rank))]
    return tf.ensure_shape(
        tf.where(present, tensor, tf.constant(filler, tensor.dtype)), tensor.shape
    )
