"""Small helpers for building graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

_Function = TypeVar("_Function", bound=Callable[..., Any])


def no_autograph(function: _Function) -> _Function:
    """Spares tracing the cost of converting code that has no control flow on tensors."""
    return cast(_Function, tf.autograph.experimental.do_not_convert(function))


def checked(value: tf.Tensor, conditions: tf.Tensor, key: str, problem: str) -> tf.Tensor:
    """Returns `value`, or fails with the feature's name unless all of `conditions` hold."""
    # Assert puts a backslash before every quote.
    message = f"feature `{key}` {problem}"
    check = tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[message])
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(value)


def shape_of(value: tf.Tensor) -> tf.Tensor:
    return tf.shape(value, out_type=tf.int64)


def lengths_of(splits: tf.Tensor) -> tf.Tensor:
    return splits[1:] - splits[:-1]


def splits_of(lengths: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])
