"""Turns rows, each a dict or tuple of Python values, into a batch of lists."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, time, timedelta

import numpy as np

from tf_serialize._columns.nulls import as_array, is_null
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.scalars import SCALAR_TYPES
from tf_serialize._schema.structure import MAX_DEPTH, Tree, Value, check_key

_NUMBERS = (int, float, complex, np.number, np.bool_, np.datetime64)
# The values of these types are small, and cannot change.
FIXED_TYPES = frozenset(
    {type(None), bool, int, float, *(t for t in np.sctypeDict.values() if issubclass(t, _NUMBERS))}
)
_VALUE_BYTES = 16


def snapshot(value: Value, depth: int = 0) -> tuple[Value, int]:
    """Returns a copy that later changes to the value do not reach, and about how large it is."""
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
        # The error for this names its key, once it is in a column.
        return value, _VALUE_BYTES
    array = as_array(value.numpy() if hasattr(value, "numpy") else value).copy()
    if array.dtype == object or not array.ndim:
        return snapshot(array.tolist() if array.ndim else array[()], depth + 1)
    return array, 128 + array.nbytes


def has_scalar(value: Value) -> bool:
    """Whether an item of an iterable holds anything that has no dimension for rows."""
    if isinstance(value, Mapping | tuple):
        return any(map(has_scalar, value.values() if isinstance(value, Mapping) else value))
    is_plain = isinstance(value, (*SCALAR_TYPES, bytearray))
    return is_plain or is_null(value) or getattr(value, "shape", None) == ()


def _innermost(values: Sequence[Value]) -> tuple[Sequence[Value], set[type]]:
    """Returns what lies inside all the Python lists among the values, and all its types."""
    kinds = set(map(type, values))
    while list in kinds:
        lists = values if len(kinds) == 1 else (v if type(v) is list else (v,) for v in values)
        values = list(itertools.chain.from_iterable(lists))
        kinds = set(map(type, values))
    return values, kinds


def starts_with_dict(values: Value) -> bool:
    """Whether the first value inside Python lists, or an array of objects, is a dict."""
    pending: list[Iterator[Value]] = [iter([values])]
    while pending and len(pending) <= MAX_DEPTH:
        value = next(pending[-1], pending)
        if value is pending:
            pending.pop()
        elif type(value) is list:
            pending.append(iter(value))
        elif type(value) is np.ndarray and value.dtype == object:
            pending.append(value.flat)
        elif not is_null(value):
            return isinstance(value, Mapping)
    return False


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


def _plain_numbers(values: Sequence[Value], kinds: set[type]) -> Value:
    """Makes an array of values that are all of one Python type, so none is looked at again."""
    with contextlib.suppress(OverflowError):
        if kinds in ({int}, {float}):
            return np.fromiter(values, np.int64 if int in kinds else np.float64, len(values))
    return values


def _inside_lists(change: Callable[[Value], Value], value: Value) -> Value:
    if type(value) is list:
        return [_inside_lists(change, item) for item in value]
    return None if value is None else change(value)


class Transposed:
    """A batch of the same rows: the same dicts and tuples, with a list at each leaf.

    A list of dicts becomes a dict of lists, as in Arrow. `known` is the structure of earlier rows,
    which tells what an empty list of dicts would have held.
    """

    def __init__(self, rows: Sequence[Value], known: Tree, path: tuple[str, ...] = ()) -> None:
        """With a `path`, the rows are the values that stand there."""
        # The key of a list of dicts that has a field which earlier rows did not have.
        self.grown_list: str | None = None
        self.batch = self._columns(rows, known, path)

    def _columns(self, values: Sequence[Value], known: Tree, path: tuple[str, ...]) -> Value:
        items, all_kinds = _innermost(values)
        in_lists, kinds = items is not values, all_kinds - {type(None)}
        before = dict(known.children)
        if kinds == {dict} or (not kinds and known.kind == "dict"):
            names = keys_in_order(items)
            if in_lists and known.kind != "none" and not names.keys() <= before.keys():
                self.grown_list = "/".join(path)
            columns = {}
            for name in names | before if in_lists else names:
                if in_lists:
                    inner = [_inside_lists(lambda d, name=name: d.get(name), v) for v in values]  # type: ignore[misc]
                else:
                    inner = field(values, name)
                inside = (*path, check_key(name, path))
                columns[name] = self._columns(inner, before.get(name, Tree("none")), inside)
            return columns
        if not in_lists and len(kinds) == 1 and issubclass(kind := next(iter(kinds)), tuple):
            sizes = {len(value) for value in values if value is not None}
            if len(sizes) > 1:
                raise ValueError(f"the tuples in {'/'.join(path) or 'the rows'} differ in length")
            fields = zip(*(value or (None,) * min(sizes) for value in values), strict=True)
            trees = itertools.chain(before.values(), itertools.repeat(Tree("none")))
            parts = (
                self._columns(list(f), t, (*path, str(i)))
                for i, (f, t) in enumerate(zip(fields, trees, strict=False))
            )
            return getattr(kind, "_make", tuple)(parts)
        return values if in_lists else _plain_numbers(values, all_kinds)
