"""Stacks values that a user's function made, one for each row, into a batch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tf_serialize._columns.cast import MisfitError, cast
from tf_serialize._columns.nulls import fill_value
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.rows import FIXED_TYPES, field, keys_in_order
from tf_serialize._columns.scalars import scalars_array
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Tree, Value, flatten, names_in_tuple

# Takes a key and each row's value there. Returns their finished batch, or None if it has none.
Ready = Callable[[str, Sequence[Value]], Value]
# A placeholder for zero or the empty string, until the dtype is known.
PLAIN_FILLER: Value = object()
# Types that `np.array` stacks safely. An int may overflow int64, and times may differ in unit.
_PLAIN_NUMBERS = FIXED_TYPES - {type(None), int, np.datetime64, np.timedelta64}


class OtherStructureError(Exception):
    """The row with this number has another structure than those before it."""

    def __init__(self, row: int) -> None:
        self.row = row


def _fields_of_lists(rows: Sequence[Value]) -> Value:
    """Turns each row's list of dicts into a list for each field, as a stored one is batched."""
    lists = [row for row in rows if type(row) is list]
    if not any(row and type(row[0]) is dict for row in lists):
        return list(rows)
    items = list(itertools.chain.from_iterable(lists))
    if set(map(type, items)) != {dict}:
        return list(rows)
    return {
        name: _fields_of_lists([field(row, name) if type(row) is list else row for row in rows])
        for name in keys_in_order(items)
    }


def _transposed(values: Sequence[Value], path: tuple[str, ...], ready: Ready) -> Value:
    """Turns the rows into one structure with a list at each leaf. Missing parts become None."""
    if (part := ready("/".join(path) or "x", values)) is not None:
        return part
    kinds = {kind: issubclass(kind, dict | tuple) and kind for kind in set(map(type, values))}
    if not any(kinds.values()):
        return _fields_of_lists(values) if list in kinds else list(values)

    def form(value: Value) -> object:
        return kinds[type(value)], isinstance(value, tuple) and len(value)

    first = next(value for value in values if value is not None)
    if len(kinds) > 1 or not isinstance(first, dict):
        for row, value in enumerate(values):
            if value is not None and form(value) != form(first):
                raise OtherStructureError(row)
    if isinstance(first, dict):
        names = keys_in_order(values)
        return {name: _transposed(field(values, name), (*path, name), ready) for name in names}
    fields = zip(*(value or (None,) * len(first) for value in values), strict=True)
    named = zip(names_in_tuple(type(first), len(first), not path), fields, strict=True)
    parts = (_transposed(own, (*path, name), ready) for name, own in named)
    return getattr(type(first), "_make", tuple)(parts)


def by_key(rows: Sequence[Value], ready: Ready) -> tuple[dict[str, Value], Tree]:
    """Returns each row's value under every key, and the structure of their batch."""
    return flatten(_transposed(rows, (), ready))


def _check_exact(key: str, values: np.ndarray, dtype: np.dtype) -> None:
    """Refuses integers that these floats would round."""
    try:
        if values.dtype == object:
            scalars_array(key, values.ravel().tolist())
        else:
            found, target = (Feature.of_numpy(key, each) for each in (values.dtype, dtype))
            cast(values.ravel(), found, target, is_asked=False)
    except MisfitError as misfit:
        raise ValueError(
            f"`transform` gave {key!r} both integers and floats, and {misfit.problem}, which "
            f"{dtype.name} would round. Give it one dtype"
        ) from None


def _as_array(key: str, value: Value) -> np.ndarray:
    if isinstance(value, Ragged) or np.ma.is_masked(value):
        raise TypeError(f"`transform` made a {type(value).__name__} of {key!r}; give a plain array")
    if isinstance(value, bytes | str):
        return np.array(value, object)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"a row's {key!r} is no array: {error}") from None
    is_list = isinstance(value, list)
    if is_list and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any():
        _check_exact(key, np.array(value, object), array.dtype)
    # NumPy's own strings would lose their trailing NULs.
    return np.array(value, object) if array.dtype.kind in "SU" else array


def _common_dtype(key: str, arrays: Sequence[np.ndarray]) -> np.dtype:
    # An empty list is float64 only for want of values.
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    common = np.result_type(*dtypes)
    kinds = {dtype.kind for dtype in dtypes}
    if len(kinds) > 1 and (common.kind == "O" or (common.kind == "f" and "f" not in kinds)):
        names = " and ".join(sorted(dtype.name for dtype in dtypes))
        raise TypeError(f"`transform` gave {key!r} as {names}, which no one dtype holds")
    if common.kind in "fc":
        for array in filter(lambda array: array.dtype.kind in "iu", arrays):
            _check_exact(key, array, common)
    return common


def collate(key: str, values: Sequence[Value], filler: Value, maker: str) -> np.ndarray | None:
    """Stacks the rows' values into one array, padded with `filler`.

    Without a filler, all shapes must be equal. A value is None where its row lacks the key. `maker`
    names the user's function in errors.
    """
    kinds = set(map(type, values))
    if len(kinds) == 1 and kinds <= _PLAIN_NUMBERS:
        return np.array(values)
    arrays = {row: _as_array(key, value) for row, value in enumerate(values) if value is not None}
    if not arrays:
        return None
    # An empty list shows nothing of its items' dimensions.
    rank = max(max(array.ndim for array in arrays.values()), 1)
    arrays |= {row: a.reshape([0] * rank) for row, a in arrays.items() if a.shape == (0,)}
    dtype, shapes = _common_dtype(key, list(arrays.values())), {a.shape for a in arrays.values()}
    if len(shapes) == 1 and len(arrays) == len(values):
        return np.stack(list(arrays.values()), dtype=dtype, casting="unsafe")
    listed = " and ".join(map(str, sorted(shapes)[:: max(len(shapes) - 1, 1)]))
    if len(set(map(len, shapes))) > 1:
        raise ValueError(f"{maker} gave {key!r} different ranks, in shapes such as {listed}")
    if filler is None:
        problem = f"the shapes {listed}" if len(shapes) > 1 else "no value in some rows"
        raise ValueError(
            f"{maker} gave {key!r} {problem}. Make the rows alike, or fill them up with "
            f"pad=True or pad={{{key!r}: filler}}"
        )
    if filler is PLAIN_FILLER:
        has_text = any(isinstance(a.flat[0], str) for a in arrays.values() if a.size)
        filler = "" if has_text else b"" if dtype.kind == "O" else 0
    largest = map(max, zip(*shapes, strict=True))
    batch = np.full((len(values), *largest), fill_value("pad", key, filler, dtype), dtype)
    for row, array in arrays.items():
        batch[row, ...][tuple(map(slice, array.shape))] = array[()]
    return batch
