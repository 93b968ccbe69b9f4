"""Turns stored values back into a feature's dtype, with stock ops."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tf_serialize._graph import checked, splits_of
from tf_serialize._schema.feature import Feature

# tf.io.decode_raw lacks these.
_SIGNED = {tf.uint32: tf.int32, tf.uint64: tf.int64}


class Lists(NamedTuple):
    """The lists under one key: their values end to end, and where each starts."""

    values: tf.Tensor
    splits: tf.Tensor


def _widen(values: tf.Tensor) -> tf.Tensor:
    """Casts float32 to float64. A plain cast would flush denormals to zero."""
    bits = tf.bitcast(values, tf.int32)
    magnitude = tf.bitwise.bitwise_and(bits, 0x7FFFFFFF)
    tiny = tf.cast(magnitude, tf.float64) * tf.constant(2.0**-149, tf.float64)
    return tf.where(
        magnitude < 0x00800000, tf.where(bits < 0, -tiny, tiny), tf.cast(values, tf.float64)
    )


def from_list(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if values.dtype == dtype:
        return values
    if dtype == tf.float64:
        return _widen(values)
    if dtype == tf.bfloat16:
        return tf.bitcast(values, tf.bfloat16)[..., 1]
    return tf.bitcast(values, dtype) if dtype == tf.uint64 else tf.cast(values, dtype)


def from_raw(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Decodes strings of one length into a new last dimension."""
    values = tf.io.decode_raw(strings, _SIGNED.get(dtype, dtype))
    return tf.bitcast(values, dtype) if dtype in _SIGNED else values


def decode_lists(feature: Feature, lists: Lists) -> Lists:
    if feature.encoding != "raw":
        return Lists(from_list(lists.values, feature.dtype), lists.splits)
    sizes = tf.cast(tf.strings.length(lists.values), tf.int64)
    width = feature.dtype.size
    problem = f"holds raw bytes that are not whole {feature.dtype.name} values"
    joined = checked(tf.strings.reduce_join(lists.values), sizes % width == 0, feature.key, problem)
    values = tf.ensure_shape(from_raw(joined, feature.dtype), [None])
    return Lists(values, tf.gather(splits_of(sizes // width), lists.splits))
