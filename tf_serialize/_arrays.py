"""Python values and NumPy arrays, as flat arrays and as tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_serialize import _nulls as nulls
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
    numeric = (int, float, complex, np.number, np.bool_, np.datetime64, np.ndarray)
    if not all(issubclass(kind, numeric) for kind in types) or any(map(_is_list, items)):
        names = " and ".join(sorted(kind.__name__ for kind in types))
        raise TypeError(f"feature {key!r} holds {names}; it must hold all numbers or all strings")
    if not items:
        return np.zeros(0, np.float32)
    if not all(issubclass(kind, int | np.integer) for kind in types):
        return np.array(items)
    values = np.array(items)
    if values.dtype.kind in "bium":
        return values
    # NumPy falls back to floats or objects for integers that int64 cannot hold.
    if min(items) < 0 or max(items) >= 2**64:
        raise ValueError(f"feature {key!r} has integers that fit neither int64 nor uint64")
    return np.array(items, np.uint64)


def split_lists(
    key: str, rows: Sequence[Any], fill: nulls.Fill = nulls.no_fill, first_row: int = 0
) -> Lists:
    """Takes rows apart, each of which is null, a scalar, an array or a nested list."""
    items, present = nulls.without_nulls(rows)
    lengths: list[np.ndarray] = []

    def null_inside(missing: np.ndarray) -> ValueError:
        index = np.argwhere(missing)[0][0]
        for level in reversed(lengths):
            index = np.searchsorted(np.cumsum(level), index, side="right")
        row = index if present is None else np.flatnonzero(present)[index]
        return nulls.null_inside(key, first_row + row)

    values = there = None
    while values is None and len(items) and all(map(_is_list, items)):
        if len(lengths) == MAX_DEPTH:
            raise ValueError(f"feature {key!r} is nested more than {MAX_DEPTH} deep")
        if there is not None and fill(0) is None:
            raise null_inside(~there)
        level = np.fromiter(map(len, items), np.int64, len(items))
        lengths.append(level if there is None else nulls.spread(level, there))
        full = [item for item in items if len(item)] or items
        forms = {(i.dtype, i.shape[1:]) if isinstance(i, np.ndarray) else None for i in full}
        if len(forms) == 1 and None not in forms and full[0].dtype != object:
            values = (np.ma if any(map(np.ma.is_masked, full)) else np).concatenate(full)
        else:
            items, there = nulls.without_nulls(list(itertools.chain.from_iterable(items)))
    if values is None:
        values = _leaves(key, items)
        if there is not None:
            # Only the fill can tell the type of what is all null.
            if not len(items) and fill(np.nan) is not None:
                values = _leaves(key, [fill(np.nan)])[:0]
            values = np.ma.array(nulls.spread(values, there), mask=~there)
    values, missing = nulls.unmask(values)
    if lengths and missing is not None and missing.any():
        values = nulls.filled(key, values, missing, fill)
        if values is None:
            raise null_inside(missing)
    if lengths and present is not None:
        lengths[0] = nulls.spread(lengths[0], present)
    elif present is not None:
        values = nulls.spread(values, present)
    if not lengths and missing is not None:
        present = ~missing if present is None else nulls.spread(~missing, present)
    return Lists(values, lengths, present)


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


def fold_uniform(lists: Lists, keep: int = 0) -> Lists:
    """Makes dense dimensions of the levels past `keep` whose lists are all equally long."""
    values, lengths = lists.values, list(lists.lengths)
    while len(lengths) > keep and lengths[-1].min() == lengths[-1].max():
        level = lengths.pop()
        values = values.reshape(len(level), level[0], *values.shape[1:])
    return Lists(values, lengths, lists.present)


def _from_lists(key: str, lists: Lists) -> tf.Tensor | tf.RaggedTensor:
    values, lengths, _ = fold_uniform(lists)
    return tf.RaggedTensor.from_nested_row_lengths(
        _from_array(key, values), lengths, validate=False
    )


def _holds(value: Any, test: Callable[[Any], bool], depth: int = 0) -> bool:
    if isinstance(value, list | tuple) and depth <= MAX_DEPTH:
        return any(_holds(item, test, depth + 1) for item in value)
    return test(value)


def _array_or_rows(value: Any) -> Any:
    """In an array, the nulls of an Arrow, pandas or Polars column would become NaN."""
    array = np.asanyarray(value)
    to_list = getattr(value, "to_pylist", None) or getattr(value, "to_list", None)
    if to_list and (array.dtype == object or (array.dtype.kind == "f" and np.isnan(array).any())):
        rows = to_list()
        if _holds(rows, nulls.is_null):
            return rows
    return array


def to_tensor(key: str, value: Any) -> tuple[Any, np.ndarray | None]:
    """Returns a dense, ragged or sparse tensor, and which rows are present if some are not."""
    if isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return value, None
    if _holds(value, tf.is_tensor):
        try:
            return tf.convert_to_tensor(value), None
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise TypeError(f"feature {key!r} cannot be made one tensor: {error}") from error
    if isinstance(value, str | bytes | int | float | complex):
        return _from_array(key, _leaves(key, [value]).reshape(())), None
    if not isinstance(value, list | tuple):
        if not hasattr(value, "__array__"):
            raise TypeError(f"feature {key!r} has the unsupported type {type(value).__name__}")
        value = _array_or_rows(value)
    present = None
    if isinstance(value, np.ndarray):
        value, present = nulls.split_mask(key, value)
        if value.dtype != object or not value.size:
            return _from_array(key, value), present
        if not value.ndim:
            return to_tensor(key, value.item())
        if present is not None:
            value = [row if there else None for row, there in zip(value, present, strict=True)]
    lists = split_lists(key, value)
    return _from_lists(key, lists), present if lists.present is None else lists.present
