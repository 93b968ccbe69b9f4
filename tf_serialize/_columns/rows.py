"""Copies and looks into rows, each a dict or tuple of Python values."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time, timedelta

import numpy as np

from tf_serialize._columns.nulls import as_array, is_null
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.scalars import SCALAR_TYPES
from tf_serialize._schema.structure import MAX_DEPTH, Value

_NUMBERS = (int, float, complex, np.number, np.bool_, np.datetime64)
# The values of these types are small, and cannot change.
FIXED_TYPES = frozenset(
    {type(None), bool, int, float, *(t for t in np.sctypeDict.values() if issubclass(t, _NUMBERS))}
)
IMMUTABLE_TYPES = FIXED_TYPES | {str, bytes}
_SEQUENCES = (list, tuple, Ragged)
_VALUE_BYTES = 16
_UNUSUAL_DEPTH = 3


def snapshot(value: Value, depth: int = 0) -> tuple[Value, int]:
    """Returns a deep copy of a value, and its approximate size in bytes."""
    kind = type(value)
    if kind in FIXED_TYPES:
        return value, _VALUE_BYTES
    if isinstance(value, str | bytes):
        return value, _VALUE_BYTES + len(value)
    if kind is np.ndarray and value.dtype.kind not in "OT" and value.ndim:
        return value.copy(), 128 + value.nbytes
    if kind is list and FIXED_TYPES.issuperset(map(type, value)):
        return value.copy(), _VALUE_BYTES * (4 + len(value))
    if depth > 2 * MAX_DEPTH:
        raise ValueError(f"a row is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping | list | tuple | Ragged | range):
        items = value.values() if isinstance(value, Mapping) else value
        pairs = [snapshot(item, depth + 1) for item in items]
        copies, size = [copy for copy, _ in pairs], _VALUE_BYTES + sum(size for _, size in pairs)
        if isinstance(value, Mapping):
            return dict(zip(value, copies, strict=True)), size
        return getattr(value, "_make", tuple)(copies) if isinstance(value, tuple) else copies, size
    if isinstance(value, bytearray | memoryview):
        return snapshot(bytes(value))
    if is_null(value):
        return None, _VALUE_BYTES
    is_numpy_scalar = isinstance(value, np.generic) and not isinstance(value, np.void)
    if is_numpy_scalar or isinstance(value, date | time | timedelta):
        return value, _VALUE_BYTES
    if isinstance(value, np.void) and not value.dtype.names:
        return snapshot(value.tobytes())
    if hasattr(value, "nested_row_splits"):
        return snapshot([row for row in value], depth + 1)  # noqa: C416 (it has no len)
    if not hasattr(value, "__array__"):
        # It is refused later, in its column, where the error can name the key.
        return value, _VALUE_BYTES
    array = as_array(value.numpy() if hasattr(value, "numpy") else value).copy()
    if array.dtype == object or not array.ndim:
        return snapshot(array.tolist() if array.ndim else array[()], depth + 1)
    return array, 128 + array.nbytes


def differ(returned: Value, kept: Value) -> bool:
    """Whether a user's function has changed a value, of which `kept` is a copy."""
    if returned is kept:
        return False
    if isinstance(kept, dict) and isinstance(returned, Mapping):
        return kept.keys() != returned.keys() or any(differ(returned[k], kept[k]) for k in kept)
    if isinstance(kept, _SEQUENCES) and isinstance(returned, _SEQUENCES):
        return len(kept) != len(returned) or any(map(differ, returned, kept))
    if type(returned) is not type(kept) or getattr(kept, "shape", 0) != getattr(
        returned, "shape", 0
    ):
        return True
    if type(kept) in IMMUTABLE_TYPES and returned == kept:
        return False
    # NaN differs from itself.
    return bool(np.asarray((returned != kept) & ((returned == returned) | (kept == kept))).any())


def has_scalar(value: Value) -> bool:
    """Whether a value is or holds a scalar, and so cannot be a batch of rows."""
    if isinstance(value, Mapping | tuple):
        return any(map(has_scalar, value.values() if isinstance(value, Mapping) else value))
    is_plain = isinstance(value, (*SCALAR_TYPES, bytearray))
    return is_plain or is_null(value) or getattr(value, "shape", None) == ()


def innermost(value: Value) -> Iterator[Value]:
    """Yields the leaves of nested Python lists and NumPy arrays."""
    pending: list[Iterator[Value]] = [iter([value])]
    while pending and len(pending) <= MAX_DEPTH + 2:
        item = next(pending[-1], pending)
        if item is pending:
            pending.pop()
        elif type(item) is list:
            pending.append(iter(item))
        elif isinstance(item, np.ndarray):
            pending.append(item.flat)
        else:
            yield item


def check_depth(key: str, items: Sequence[Value], depth: int) -> None:
    """Refuses nesting past the limit. A breadth-first walk calls it with the `items` at `depth`.

    A list that contains itself twice would double at each level of that walk. So at a depth that
    real data rarely has, this looks ahead to the limit, and visits each list or dict once a level.
    """
    for _ in range(MAX_DEPTH - depth if depth == _UNUSUAL_DEPTH else 0):
        unique = {id(item): item for item in items if isinstance(item, list | tuple | dict)}
        inside = (item.values() if isinstance(item, dict) else item for item in unique.values())
        items, depth = list(itertools.chain.from_iterable(inside)), depth + 1
    if depth >= MAX_DEPTH and any(np.iterable(v) and not isinstance(v, str | bytes) for v in items):
        raise ValueError(f"feature {key!r} is nested more than {MAX_DEPTH} deep")


def starts_with_dict(values: Value) -> bool:
    """Whether the first value inside the lists, nulls aside, is a dict."""
    return isinstance(next(itertools.filterfalse(is_null, innermost(values)), None), Mapping)


def keys_in_order(dicts: Sequence[Value]) -> dict[str, Value]:
    """Returns a dict that has every key, in the order in which they first appear."""
    filled = list(filter(None, dicts))
    count = len(set().union(*filled))
    merged: dict[str, Value] = {}
    # Counting is much quicker than merging, and the first dict mostly has them all.
    for own in filled:
        merged |= own
        if len(merged) == count:
            break
    return merged


def field(rows: Sequence[Value], name: str) -> list[Value]:
    try:
        return list(map(operator.itemgetter(name), rows))
    except (KeyError, TypeError):
        return [None if row is None else row.get(name) for row in rows]
