"""Small helpers for building graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.structure import Value

# Higher layers name these in their annotations, without importing TensorFlow.
Tensor: TypeAlias = tf.Tensor
Dataset: TypeAlias = tf.data.Dataset
AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor


def tf_dtype(dtype: DType) -> tf.DType:
    return tf.as_dtype(dtype.name)


def asserted(value: tf.Tensor, conditions: tf.Tensor, *message: tf.Tensor | str) -> tf.Tensor:
    """Returns `value`, or fails with the message when it runs, unless all `conditions` hold."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=list(message))
    # In eager mode the check has already run, and there is no op to wait for.
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(value)


def checked(value: tf.Tensor, conditions: tf.Tensor, key: str, problem: str) -> tf.Tensor:
    """Like `asserted`, for a feature. Its key is in backticks, since Assert escapes quotes."""
    return asserted(value, conditions, f"feature `{key}` {problem}")


def map_flat_values(value: AnyTensor, change: Callable[[tf.Tensor], tf.Tensor]) -> AnyTensor:
    """Changes the numbers or strings of any kind of tensor, and keeps its structure."""
    if isinstance(value, tf.RaggedTensor):
        return value.with_flat_values(change(value.flat_values))
    if isinstance(value, tf.SparseTensor):
        return value.with_values(change(value.values))
    return change(value)


def shape_of(value: tf.Tensor) -> tf.Tensor:
    return tf.shape(value, out_type=tf.int64)


def lengths_of(offsets: tf.Tensor) -> tf.Tensor:
    return offsets[1:] - offsets[:-1]


def offsets_of(lengths: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])


def mapped(dataset: tf.data.Dataset, function: Callable[[Value], Value]) -> tf.data.Dataset:
    """Gives `function` each element whole, whereas Dataset.map unpacks a plain tuple."""
    unpacked = type(dataset.element_spec) is tuple
    return dataset.map(no_autograph(lambda *x: function(x if unpacked else x[0])))
