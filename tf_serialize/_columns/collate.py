"""Stacks values that a user's function made, one for each row, into a batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tf_serialize._columns.nulls import fill_value
from tf_serialize._columns.ragged import Ragged
from tf_serialize._schema.structure import Value

# It stands for zero, or the empty string, until the dtype is known.
PLAIN_FILLER: Value = object()


def _as_array(key: str, value: Value) -> np.ndarray:
    if isinstance(value, Ragged) or np.ma.is_masked(value):
        raise TypeError(f"`transform` made a {type(value).__name__} of {key!r}; give a plain array")
    if isinstance(value, bytes | str):
        return np.array(value, object)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"`transform` made no array of {key!r}: {error}") from None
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
    return common


def collate(key: str, values: Sequence[Value], filler: Value) -> np.ndarray | None:
    """A value is None where its row lacks the key. Without a filler, the rows must be alike."""
    arrays = {row: _as_array(key, value) for row, value in enumerate(values) if value is not None}
    if not arrays:
        return None
    dtype, shapes = _common_dtype(key, list(arrays.values())), {a.shape for a in arrays.values()}
    if len(shapes) == 1 and len(arrays) == len(values):
        return np.stack(list(arrays.values()), dtype=dtype, casting="unsafe")
    listed = " and ".join(map(str, sorted(shapes)[:: max(len(shapes) - 1, 1)]))
    if len(set(map(len, shapes))) > 1:
        raise ValueError(f"`transform` gave {key!r} different ranks, in shapes such as {listed}")
    if filler is None:
        problem = f"the shapes {listed}" if len(shapes) > 1 else "no value in some rows"
        raise ValueError(
            f"`transform` gave {key!r} {problem}. Make the rows alike, or fill them up with "
            f"pad=True or pad={{{key!r}: filler}}"
        )
    if filler is PLAIN_FILLER:
        filler = b"" if dtype.kind == "O" else 0
    largest = map(max, zip(*shapes, strict=True))
    batch = np.full((len(values), *largest), fill_value("pad", key, filler, dtype), dtype)
    for row, array in arrays.items():
        batch[row, ...][tuple(map(slice, array.shape))] = array[()]
    return batch
