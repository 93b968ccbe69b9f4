"""Turns stored values back into a feature's dtype, with stock ops."""

from __future__ import annotations

import tensorflow as tf

from tf_serialize._model.column import Column
from tf_serialize._model.feature import Feature
from tf_serialize._tf.graph import checked, offsets_of, tf_dtype

# tf.io.decode_raw lacks these.
_SIGNED = {tf.uint32: tf.int32, tf.uint64: tf.int64}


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


def fitting(values: tf.Tensor, part: Feature, key: str) -> tf.Tensor:
    """Refuses stored integers that a cast to the part's dtype would wrap."""
    dtype = tf_dtype(part.dtype)
    if values.dtype != tf.int64 or dtype.size == 8:
        return values
    fits = tf.cast(tf.cast(values, dtype), tf.int64) == values
    return checked(values, fits, key, f"holds a value that {dtype.name} cannot")


def from_raw(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Decodes strings of one length into a new last dimension."""
    values = tf.io.decode_raw(strings, _SIGNED.get(dtype, dtype))
    return tf.bitcast(values, dtype) if dtype in _SIGNED else values


def decode_lists(part: Feature, column: Column[tf.Tensor], key: str) -> Column[tf.Tensor]:
    """Decodes the lists that the parser gave for one part of the feature `key`."""
    dtype = tf_dtype(part.dtype)
    if part.encoding != "raw":
        return Column(from_list(column.values, dtype), column.offsets)
    sizes = tf.cast(tf.strings.length(column.values), tf.int64)
    problem = f"holds raw bytes that are not whole {dtype.name} values"
    joined = checked(tf.strings.reduce_join(column.values), sizes % dtype.size == 0, key, problem)
    *rows, units = column.offsets
    units = tf.gather(offsets_of(sizes // dtype.size), units)
    return Column(tf.ensure_shape(from_raw(joined, dtype), [None]), (*rows, units))
