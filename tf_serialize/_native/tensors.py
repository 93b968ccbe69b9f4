"""Tells what a result of `tf.io.serialize_tensor` holds, without TensorFlow."""

from __future__ import annotations

from ctypes import POINTER, c_char_p, c_int64

from tf_serialize._native.library import fallible
from tf_serialize._schema.dtypes import DType

_describe = fallible("tfs_tensor_describe", c_char_p, c_int64, POINTER(c_int64), POINTER(c_int64))


def describe_tensor(message: bytes) -> tuple[DType, int]:
    """Returns the dtype and the rank. The text of a ValueError continues "a tensor that"."""
    dtype, rank = c_int64(), c_int64()
    _describe(message, len(message), dtype, rank)
    return DType(dtype.value), rank.value
