"""Unpacks the arrays that another tool has put into bytes values. It uses stock ops only."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import TENSOR, ZLIB, Feature, Packing, known_size
from tf_serialize._tf.decode import decode_lists
from tf_serialize._tf.graph import checked, lengths_of, offsets_of, shape_of, tf_dtype

# The same limit as a Reader's on the values that a TensorProto fills in by repetition.
_MAX_REPEATED_BYTES = 64 << 20


def _of_sound_size(feature: Feature, packing: Packing, items: tf.Tensor) -> tf.Tensor:
    """Checks the shapes that tensors claim, before TensorFlow's parser allocates them."""
    # The op refuses an empty batch, so one empty message goes along.
    messages = tf.concat([items, [""]], 0)
    _, (shapes,) = tf.io.decode_proto(
        messages, "tensorflow.TensorProto", ["tensor_shape"], [tf.string]
    )
    _, (dims,) = tf.io.decode_proto(
        tf.strings.reduce_join(shapes, 1), "tensorflow.TensorShapeProto", ["dim"], [tf.string]
    )
    _, (sizes,) = tf.io.decode_proto(dims, "tensorflow.TensorShapeProto.Dim", ["size"], [tf.int64])
    # As floats, the sizes cannot overflow. An empty list counts as a value, since it takes room.
    sizes = tf.maximum(tf.cast(sizes[..., 0], tf.float64), 1)
    counts = tf.reduce_prod(sizes, 1)[:-1]
    if None not in packing.shape:
        fits = counts <= math.prod(max(size or 0, 1) for size in packing.shape)
        return checked(
            items, fits, feature.key, "holds a tensor larger than its shape in the schema"
        )
    # Each value that is stored takes at least a byte.
    repeated = tf.reduce_sum(tf.maximum(counts - tf.cast(tf.strings.length(items), tf.float64), 0))
    fits = repeated * feature.dtype.numpy.itemsize <= _MAX_REPEATED_BYTES
    problem = (
        "holds tensors with too few stored values for their shapes. tfs.Reader names the record"
    )
    return checked(items, fits, feature.key, problem)


def _tensors(feature: Feature, packing: Packing, items: tf.Tensor) -> tuple[Column, tf.Tensor]:
    """Returns a column with the values of each item, and a matrix of their shapes."""
    dtype, items = tf_dtype(feature.dtype), _of_sound_size(feature, packing, items)

    @no_autograph
    def parse(item: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tensor = tf.ensure_shape(tf.io.parse_tensor(item, dtype), packing.shape)
        return tf.reshape(tensor, [-1]), shape_of(tensor)

    count = tf.size(items)
    lists = tf.TensorArray(dtype, count + 1, infer_shape=False, element_shape=[None])
    rows = tf.TensorArray(tf.int64, count, element_shape=[len(packing.shape)])

    @no_autograph
    def step(i: tf.Tensor, lists: tf.TensorArray, rows: tf.TensorArray) -> tuple[object, ...]:
        values, shape = parse(items[i])
        return i + 1, lists.write(i, values), rows.write(i, shape)

    # Add an empty last list, since `concat` fails on no lists at all.
    start = (0, lists.write(count, tf.zeros([0], dtype)), rows)
    _, lists, rows = tf.while_loop(no_autograph(lambda i, *_: i < count), step, start)
    shapes = tf.reshape(rows.stack(), [count, len(packing.shape)])
    return Column(lists.concat(), (offsets_of(tf.reduce_prod(shapes, 1)),)), shapes


def _arrays(feature: Feature, packing: Packing, items: tf.Tensor) -> Column:
    """Returns a column with the values of each item."""
    if packing.codec == ZLIB:
        items = tf.io.decode_compressed(items, "ZLIB")
    one_each = tf.range(tf.size(items, tf.int64) + 1)
    part = feature.parts[feature.values_part]
    column = decode_lists(part, Column(items, (one_each,)), feature.key)
    if None in packing.shape:
        return column
    fits = lengths_of(column.offsets[0]) == known_size(packing.shape)
    problem = "holds bytes that do not fit its shape in the schema"
    return replace(column, values=checked(column.values, fits, feature.key, problem))


def unpacked(feature: Feature, stored: Mapping[str, Column]) -> dict[str, Column]:
    """Unpacks the parser's lists for each part into the columns that `rebuild` takes."""
    packing, strings = feature.packing, stored[feature.values_key]
    assert packing
    parts = dict(stored)
    *rows, units = strings.offsets
    if not feature.item_depth:
        is_single = lengths_of(units) <= 1
        units = checked(units, is_single, feature.key, "holds several bytes values, and not one")
    if packing.codec == TENSOR:
        items, shapes = _tensors(feature, packing, strings.values)
        if packing.shape_key:
            offsets = (*rows, units * len(packing.shape))
            parts[packing.shape_key] = Column(tf.reshape(shapes, [-1]), offsets)
    else:
        items = _arrays(feature, packing, strings.values)
    if feature.items_vary:
        parts[feature.values_key] = Column(items.values, (units, *items.offsets))
    else:
        parts[feature.values_key] = Column(items.values, (*rows, tf.gather(*items.offsets, units)))
    return parts
