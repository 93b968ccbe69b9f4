"""Takes nested Python lists apart, into flat values and offsets."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tf_serialize._columns import nulls
from tf_serialize._model.column import Column, offsets_of
from tf_serialize._model.ragged import Ragged, to_column
from tf_serialize._model.structure import MAX_DEPTH, Value


def _is_list(item: Value) -> bool:
    return isinstance(item, list | tuple | Ragged) or (
        isinstance(item, np.ndarray) and item.ndim > 0
    )


def leaf_array(key: str, items: Sequence[Value]) -> np.ndarray:
    """Returns an array of numbers, or of objects that are str or bytes."""
    types = set(map(type, items))
    if len(items) and all(issubclass(kind, str | bytes) for kind in types):
        return np.array(items, dtype=object)
    numeric = (int, float, complex, np.number, np.bool_, np.datetime64, np.ndarray)
    has_lists = any(issubclass(kind, np.ndarray) for kind in types) and any(map(_is_list, items))
    if has_lists or not all(issubclass(kind, numeric) for kind in types):
        names = " and ".join(sorted(kind.__name__ for kind in types))
        raise TypeError(f"feature {key!r} holds {names}; it must hold all numbers or all strings")
    if not len(items):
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
    key: str, rows: Sequence[Value], fill: nulls.Fill = nulls.no_fill, first_row: int = 0
) -> Column[np.ndarray]:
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
        values = leaf_array(key, items)
        if there is not None:
            # If every value is null, only the fill can tell their type.
            if not len(items) and fill(np.nan) is not None:
                values = leaf_array(key, [fill(np.nan)])[:0]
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
    return Column(values, tuple(map(offsets_of, lengths)), present)


def fold_uniform(column: Column[np.ndarray]) -> Column[np.ndarray]:
    """Makes dense dimensions of the innermost levels whose lists are all equally long."""
    values, offsets = column.values, list(column.offsets)
    while offsets and (lengths := np.diff(offsets[-1])).min() == lengths.max():
        offsets.pop()
        values = values.reshape(len(lengths), lengths[0], *values.shape[1:])
    return Column(values, tuple(offsets), column.present)


def column_of_ragged(
    key: str, ragged: Ragged, fill: nulls.Fill = nulls.no_fill, first_row: int = 0
) -> Column[np.ndarray]:
    column = to_column(ragged)
    values, missing = nulls.unmask(column.values)
    if missing is not None and missing.any():
        # Row by row, a null inside a list is filled or named.
        return split_lists(key, list(ragged), fill, first_row)
    return Column(values, column.offsets, column.present)
