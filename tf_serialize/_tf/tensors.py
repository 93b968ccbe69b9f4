"""Turns Python values and NumPy arrays into tensors, without TensorFlow's lossy conversions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_serialize._columns import nulls
from tf_serialize._columns.lists import column_of_ragged, fold_uniform, split_lists
from tf_serialize._columns.ragged import Ragged
from tf_serialize._schema.column import Column
from tf_serialize._schema.structure import MAX_DEPTH, Value
from tf_serialize._tf.graph import AnyTensor


def _from_array(key: str, array: np.ndarray) -> tf.Tensor:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind in "mM":
        array = array.view(np.int64)
    elif array.dtype.kind in "UT" or (array.dtype.type is np.void and not array.dtype.names):
        array = array.astype(object)
    try:
        return tf.convert_to_tensor(array, tf.string if array.dtype == object else None)
    except (TypeError, ValueError) as error:
        raise TypeError(f"feature {key!r} has the unsupported dtype {array.dtype}") from error


def _holds(value: object, test: Callable[[object], bool], depth: int = 0) -> bool:
    if isinstance(value, list | tuple) and depth <= MAX_DEPTH:
        return any(_holds(item, test, depth + 1) for item in value)
    return test(value)


def _array_or_rows(value: object) -> np.ndarray | list:
    """Returns an array, or a list of rows if an array would turn the column's nulls into NaN."""
    array = nulls.as_array(value)
    to_list = getattr(value, "to_pylist", None) or getattr(value, "to_list", None)
    if to_list and (array.dtype == object or (array.dtype.kind == "f" and np.isnan(array).any())):
        rows = to_list()
        if _holds(rows, nulls.is_null):
            return rows
    return array


def _column_of(key: str, value: Value) -> Column[np.ndarray]:
    if isinstance(value, Ragged):
        return column_of_ragged(key, value)
    if isinstance(value, str | bytes | int | float | complex):
        return Column(split_lists(key, [value])[0].values.reshape(()))
    if not isinstance(value, list | tuple):
        if not hasattr(value, "__array__"):
            raise TypeError(f"feature {key!r} has the unsupported type {type(value).__name__}")
        value = _array_or_rows(value)
    present = None
    if isinstance(value, np.ndarray):
        value, present = nulls.split_mask(key, value)
        if value.dtype != object or not value.size:
            return Column(value, (), present)
        if not value.ndim:
            return _column_of(key, value.item())
        if present is not None:
            value = [row if there else None for row, there in zip(value, present, strict=True)]
    column = fold_uniform(split_lists(key, value)[0])
    return column if column.present is not None else Column(column.values, column.offsets, present)


def _as_tensor(key: str, column: Column[np.ndarray]) -> tuple[AnyTensor, tf.Tensor | None]:
    flat = _from_array(key, column.values)
    values = tf.RaggedTensor.from_nested_row_splits(flat, column.offsets, validate=False)
    return values, None if column.present is None else tf.constant(column.present)


def to_tensor(key: str, value: Value) -> tuple[AnyTensor, tf.Tensor | None]:
    """Returns a dense, ragged or sparse tensor, and which rows are present if some are not."""
    if isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return value, None
    if _holds(value, tf.is_tensor):
        try:
            return tf.convert_to_tensor(value), None
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise TypeError(f"feature {key!r} cannot be made one tensor: {error}") from error
    return _as_tensor(key, _column_of(key, value))


def has_no_type(value: Value) -> bool:
    """Whether it is Python lists that hold nothing but lists."""
    return isinstance(value, list) and not _holds(value, lambda _: True)
