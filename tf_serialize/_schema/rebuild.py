"""Gives a feature's stored lists their shape back, with stock ops.

Each function here builds a batch of units (rows, or steps) that are all present.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_serialize import _keys
from tf_serialize._graph import checked, lengths_of, shape_of, splits_of
from tf_serialize._schema.decode import Lists
from tf_serialize._schema.feature import SPARSE, Feature, Shape, known_size

_MISFIT = "holds a number of values that does not fit its shape in the schema"


def common_size(feature: Feature, sizes: tf.Tensor) -> tf.Tensor:
    """The one size that all units have along a dimension of a dense batch; 0 without units."""
    size = tf.maximum(tf.reduce_max(sizes), 0)
    problem = "differs in shape between records, so they make no dense batch"
    return checked(size, tf.equal(sizes, size), feature.key, problem)


def partition(feature: Feature, values: Any, splits: tf.Tensor, size: int | None) -> Any:
    """Adds a ragged dimension, or a uniform one where the schema knows its size."""
    splits = tf.cast(splits, feature.splits_dtype)
    if size is None:
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    count = tf.size(splits, splits.dtype) - 1
    count = checked(count, tf.equal(lengths_of(splits), size), feature.key, _MISFIT)
    length = tf.constant(size, splits.dtype)
    return tf.RaggedTensor.from_uniform_row_length(values, length, count, validate=False)


def _stored_shapes(feature: Feature, stored: Mapping[str, Lists]) -> list[tf.Tensor]:
    shapes = stored[_keys.shape(feature.key)]
    rank = len(feature.block_shape)
    values = checked(shapes.values, lengths_of(shapes.splits) == rank, feature.key, _MISFIT)
    return list(tf.unstack(tf.reshape(values, [-1, rank]), rank, axis=1))


def _block_sizes(
    feature: Feature, stored: Mapping[str, Lists]
) -> tuple[tf.Tensor, list[int | tf.Tensor]]:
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
        total = total if isinstance(size, int) else total * size
    return checked(values, tf.equal(lengths, total), feature.key, _MISFIT), sizes


def _reshape(feature: Feature, values: tf.Tensor, count: Any, sizes: Sequence[Any]) -> tf.Tensor:
    inner = [size if isinstance(size, int) else common_size(feature, size) for size in sizes]
    return tf.reshape(values, tf.stack([tf.cast(size, tf.int64) for size in (count, *inner)]))


def _dense(feature: Feature, stored: Mapping[str, Lists], ragged_rank: int) -> Any:
    """Dense units, as a batch whose first `ragged_rank` dimensions may differ between them."""
    values, sizes = _block_sizes(feature, stored)
    lengths = lengths_of(stored[feature.values_key].splits)
    counts = tf.ones_like(lengths)
    levels = []
    for size in sizes[:ragged_rank]:
        levels.append(splits_of(tf.repeat(size * tf.ones_like(lengths), counts)))
        counts *= size
    values = _reshape(feature, values, tf.reduce_sum(counts), sizes[ragged_rank:])
    return _nest(feature, values, levels, feature.unit_shape)


def _nest(feature: Feature, values: Any, levels: Sequence[tf.Tensor], shape: Shape) -> Any:
    for splits, size in reversed(list(zip(levels, shape, strict=False))):
        values = partition(feature, values, splits, size)
    return values


def _ragged(feature: Feature, stored: Mapping[str, Lists]) -> tf.RaggedTensor:
    if feature.block_shape == (None,):
        values, units = stored[feature.values_key]
    else:
        values, sizes = _block_sizes(feature, stored)
        units = splits_of(sizes[0])
        values = _reshape(feature, values, units[-1], sizes[1:])
    levels = []
    for key in reversed(feature.lengths_keys):
        lengths, outer = stored[key]
        splits = splits_of(lengths)
        # Unchecked, wrong lengths would move values into the next record.
        fits = tf.concat([tf.equal(tf.gather(splits, outer), units), lengths >= 0], 0)
        levels.append(checked(splits, fits, feature.key, "has row lengths that miss its values"))
        units = outer
    return _nest(feature, values, [units, *reversed(levels)], feature.unit_shape)


def _sparse(feature: Feature, stored: Mapping[str, Lists]) -> tf.SparseTensor:
    values, splits = stored[feature.values_key]
    lengths = lengths_of(splits)
    rows = tf.repeat(tf.range(tf.size(lengths, tf.int64)), lengths)
    if feature.is_sparse_list:
        axes = [tf.range(tf.size(rows, tf.int64)) - tf.gather(splits, rows)]
        found = [lengths]
    else:
        axes = [
            checked(stored[key].values, stored[key].splits == splits, feature.key, _MISFIT)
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


def rebuild_units(feature: Feature, stored: Mapping[str, Lists], ragged_batch: bool) -> Any:
    """`stored` holds decoded lists. `ragged_batch` lets dense units differ in shape."""
    if feature.kind == SPARSE:
        return _sparse(feature, stored)
    if feature.unit_ragged_rank:
        return _ragged(feature, stored)
    unknown = [axis + 1 for axis, size in enumerate(feature.unit_shape) if size is None]
    return _dense(feature, stored, max(unknown, default=0) if ragged_batch else 0)
