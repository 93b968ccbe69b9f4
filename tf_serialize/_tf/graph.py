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


def checked(value: tf.Tensor, conditions: tf.Tensor, key: str, problem: str) -> tf.Tensor:
    """Returns `value`, or fails with the feature's name unless all of `conditions` hold."""
    # Assert puts a backslash before every quote.
    message = f"feature `{key}` {problem}"
    check = tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[message])
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(value)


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
