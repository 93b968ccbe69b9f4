"""Python values and NumPy arrays, as flat arrays and as tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_serialize._structure import MAX_DEPTH


class Lists(NamedTuple):
    """Rows of nested lists, taken apart."""

    values: np.ndarray  # Numbers, or objects that are str or bytes.
    lengths: list[np.ndarray]  # For each level of nesting. A missing row has length 0.
    present: np.ndarray | None


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _leaves(key: str, items: Sequence[Any]) -> np.ndarray:
    types = set(map(type, items))
    if items and all(issubclass(kind, str | bytes) for kind in types):
        return np.array(items, dtype=object)
    if type(None) in types:
        raise ValueError(f"feature {key!r} has None inside a list, which an Example cannot hold")
    numeric = (int, float, complex, np.number, np.bool_, np.datetime64, np.ndarray)
    if not all(issubclass(kind, numeric) for kind in types) or any(map(_is_list, items)):
        names = " and ".join(sorted(kind.__name__ for kind in types))
        raise TypeError(f"feature {key!r} holds {names}; it must hold all numbers or all strings")
    if not items:
        return np.zeros(0, np.float32)
    if not all(issubclass(kind, int | np.integer) for kind in types):
        return np.array(items)
    values = np.array(items)
    if values.dtype.kind in "biu":
        return values
    # NumPy falls back to floats or objects for integers that int64 cannot hold.
    if min(items) < 0 or max(items) >= 2**64:
        raise ValueError(f"feature {key!r} has integers that fit neither int64 nor uint64")
    return np.array(items, np.uint64)


def split_lists(key: str, rows: Sequence[Any]) -> Lists:
    """Takes rows apart, each of which is None, a scalar, an array or a nested list."""
    items = [row for row in rows if row is not None]
    present = None if len(items) == len(rows) else np.array([row is not None for row in rows])
    lengths: list[np.ndarray] = []
    values = None
    while values is None and items and all(map(_is_list, items)):
        if len(lengths) == MAX_DEPTH:
            raise ValueError(f"feature {key!r} is nested more than {MAX_DEPTH} deep")
        lengths.append(np.fromiter(map(len, items), np.int64, len(items)))
        if any(np.ma.is_masked(item) for item in items):
            raise ValueError(f"feature {key!r} has a masked value inside a list")
        filled = [item for item in items if len(item)] or items
        forms = {(i.dtype, i.shape[1:]) if isinstance(i, np.ndarray) else None for i in filled}
        if len(forms) == 1 and None not in forms and filled[0].dtype != object:
            values = np.concatenate(filled)
        else:
            items = list(itertools.chain.from_iterable(items))
    if values is None:
        values = _leaves(key, items)
    if present is not None:
        kept = lengths[0] if lengths else values
        spread = np.full(len(rows), "" if kept.dtype == object else 0, kept.dtype)
        spread[present] = kept
        if lengths:
            lengths[0] = spread
        else:
            values = spread
    return Lists(values, lengths, present)


def split_mask(
    key: str, array: np.ndarray, first_row: int = 0, fill: Any = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns plain values, and which rows are present if some are masked or NaT.

    `fill` goes into the gaps of a row that is missing only in part.
    """
    missing = np.ma.getmaskarray(array) if np.ma.isMaskedArray(array) else None
    array = np.ma.getdata(array)
    if array.dtype.kind in "mM" and np.isnat(array).any():
        missing = np.isnat(array) if missing is None else missing | np.isnat(array)
    if missing is None:
        return array, None
    inner = tuple(range(1, array.ndim))
    touched = missing.any(axis=inner)
    absent = touched & missing.all(axis=inner)
    partial = np.flatnonzero(touched & ~absent)
    if partial.size:
        if fill is None:
            raise ValueError(
                f"feature {key!r}, row {first_row + partial[0]}: only part of the row is missing, "
                "which has no form in an Example; write's `fill_nulls` puts a value there"
            )
        array = np.where(missing, np.array(fill, array.dtype), array)
    return array, np.asarray(~absent)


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


def fold_uniform(lists: Lists) -> Lists:
    """Makes dense dimensions of the inner levels whose lists are all equally long."""
    values, lengths = lists.values, list(lists.lengths)
    while lengths and lengths[-1].min() == lengths[-1].max():
        level = lengths.pop()
        values = values.reshape(len(level), level[0], *values.shape[1:])
    return Lists(values, lengths, lists.present)


def _from_lists(key: str, lists: Lists) -> tf.Tensor | tf.RaggedTensor:
    values, lengths, _ = fold_uniform(lists)
    return tf.RaggedTensor.from_nested_row_lengths(
        _from_array(key, values), lengths, validate=False
    )


def _holds_tensor(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple) and depth <= MAX_DEPTH:
        return any(_holds_tensor(item, depth + 1) for item in value)
    return tf.is_tensor(value)


def to_tensor(key: str, value: Any) -> tuple[Any, np.ndarray | None]:
    """Returns a dense, ragged or sparse tensor, and which rows are present if some are not."""
    if isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return value, None
    if _holds_tensor(value):
        try:
            return tf.convert_to_tensor(value), None
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise TypeError(f"feature {key!r} cannot be made one tensor: {error}") from error
    if isinstance(value, str | bytes | int | float | complex):
        return _from_array(key, _leaves(key, [value]).reshape(())), None
    if getattr(value, "null_count", 0) and hasattr(value, "to_pylist"):
        # As a NumPy array, an Arrow array of integers and nulls would be floats and NaN.
        value = value.to_pylist()
    present = None
    if not isinstance(value, list | tuple):
        if not hasattr(value, "__array__"):
            raise TypeError(f"feature {key!r} has the unsupported type {type(value).__name__}")
        value, present = split_mask(key, np.asanyarray(value))
        if value.dtype != object or not value.size:
            return _from_array(key, value), present
        if not value.ndim:
            return to_tensor(key, value.item())
        if present is not None:
            value = [row if there else None for row, there in zip(value, present, strict=True)]
    lists = split_lists(key, value)
    return _from_lists(key, lists), present if lists.present is None else lists.present
