"""Casts tensors, and turns stored values back into a feature's dtype. It uses stock ops only."""

from __future__ import annotations

import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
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


def cast(values: tf.Tensor, dtype: tf.DType, key: str) -> tf.Tensor:
    """Casts real numbers. Floats may be rounded; any other change fails at run time."""
    if values.dtype == tf.float32 and dtype == tf.float64:
        return _widen(values)
    result = tf.cast(values, dtype)
    if values.dtype == tf.float32 and dtype == tf.bfloat16:
        # A plain cast would flush denormals to zero, so it serves only where rounding is needed.
        halves = tf.bitcast(values, tf.int16)
        result = tf.where(halves[..., 0] == 0, tf.bitcast(halves[..., 1], dtype), result)
    if dtype.is_floating:
        was_finite = tf.math.is_finite(values) if values.dtype.is_floating else True
        fits = tf.equal(tf.math.is_finite(result), was_finite)
    else:
        fits = tf.equal(tf.cast(result, values.dtype), values)
        if values.dtype.is_unsigned or values.dtype.size <= dtype.size:
            # Between these types a number can change its sign, and change it back on return.
            fits &= tf.equal(tf.cast(values, tf.float64) < 0, tf.cast(result, tf.float64) < 0)
    return checked(result, fits, key, f"holds a value that {dtype.name} cannot")


def from_list(values: tf.Tensor, dtype: tf.DType, key: str, may_misfit: bool) -> tf.Tensor:
    """Converts the values of a parsed list. Those written as `dtype` need no check."""
    if values.dtype == dtype:
        return values
    if dtype == tf.uint64:
        return tf.bitcast(values, dtype)
    if may_misfit or dtype == tf.float64:
        return cast(values, dtype, key)
    if dtype == tf.bfloat16:
        return tf.bitcast(values, dtype)[..., 1]
    return tf.cast(values, dtype)


def from_raw(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Decodes strings of one length into a new last dimension."""
    values = tf.io.decode_raw(strings, _SIGNED.get(dtype, dtype))
    return tf.bitcast(values, dtype) if dtype in _SIGNED else values


def decode_lists(
    part: Feature, column: Column[tf.Tensor], key: str, may_misfit: bool = False
) -> Column[tf.Tensor]:
    """Decodes the lists that the parser gave for one part of the feature `key`."""
    dtype = tf_dtype(part.dtype)
    if part.encoding != "raw":
        return Column(from_list(column.values, dtype, key, may_misfit), column.offsets)
    sizes = tf.cast(tf.strings.length(column.values), tf.int64)
    problem = f"holds raw bytes that are not whole {dtype.name} values"
    joined = checked(tf.strings.reduce_join(column.values), sizes % dtype.size == 0, key, problem)
    *rows, units = column.offsets
    units = tf.gather(offsets_of(sizes // dtype.size), units)
    return Column(tf.ensure_shape(from_raw(joined, dtype), [None]), (*rows, units))
