"""Gives a column the dtype and the shape of its feature, or says which row does not fit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tf_serialize._columns.lower import lower
from tf_serialize._columns.nulls import spread
from tf_serialize._model.column import Column, offsets_of
from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import SPARSE, Feature
from tf_serialize._model.record_type import describe


class _MisfitError(Exception):
    """An item at fault. `levels` are the offsets above it, which lead to its row."""

    def __init__(self, levels: Sequence[np.ndarray], item: int, problem: str) -> None:
        for level in reversed(levels):
            item = int(np.searchsorted(level, item, side="right")) - 1
        self.row, self.problem = item, problem


def _without_missing_rows(column: Column[np.ndarray]) -> Column[np.ndarray]:
    keep, offsets = column.present, []
    if keep is None:
        return column
    for level in column.offsets:
        offsets.append(offsets_of(np.diff(level)[keep]))
        keep = np.repeat(keep, np.diff(level))
    return Column(column.values[keep], tuple(offsets))


def _cast(column: Column[np.ndarray], seen: Feature, target: Feature) -> np.ndarray:
    values, wanted = column.values, target.dtype
    values = values.view(np.int64) if values.dtype.kind in "mM" else values
    if not values.size:
        return np.zeros(values.shape, wanted.numpy)
    units = {feature.info["unit"] for feature in (seen, target) if "unit" in feature.info}
    if (seen.dtype is DType.string and wanted is not DType.string) or len(units) > 1:
        raise _MisfitError(column.offsets, 0, f"it is {describe(seen)}")
    if seen.dtype is wanted:
        return values
    if wanted is DType.string:
        for index in np.argwhere(values != values)[:1]:
            raise _MisfitError(column.offsets, index[0], "it holds NaN")
        return np.char.lower(values.astype(str))
    with np.errstate(all="ignore"):
        cast = (values if "complex" in wanted.name else values.real).astype(wanted.numpy)
        if "float" in wanted.name or "complex" in wanted.name:
            # Rounding is what a float is for, but overflow is not.
            fits = np.isfinite(cast) == np.isfinite(values)
            fits &= "complex" in wanted.name or values.imag == 0
        else:
            fits = (cast.astype(values.dtype) == values) & ((cast < 0) == (values.real < 0))
    for index in np.argwhere(~fits)[:1]:
        raise _MisfitError(column.offsets, index[0], f"it holds {values[tuple(index)]}")
    return cast


def _reshaped(column: Column[np.ndarray], target: Feature, depth: int) -> Column[np.ndarray]:
    """Makes lists of the first `depth` dimensions, and dense dimensions of the others."""
    values, offsets = column.values, list(column.offsets)
    while values.ndim > 1:
        offsets.append(np.arange(len(values) + 1) * values.shape[1])
        values = values.reshape(len(values) * values.shape[1], *values.shape[2:])
    rank = len(target.shape)
    if not offsets and rank == 1:
        # An Example does not tell a scalar from a list of one.
        offsets = [np.arange(len(values) + 1)]
    while not len(values) and len(offsets) < rank:
        offsets.append(np.zeros(1, np.int64))
    while len(offsets) > rank and len(offsets[-1]) == 1:
        offsets.pop()
    if len(offsets) != rank:
        raise _MisfitError(offsets[:rank], 0, f"it has {len(offsets)} dimensions")
    for axis, size in enumerate(target.shape):
        lengths = np.diff(offsets[axis])
        for item in np.flatnonzero(lengths != (lengths if size is None else size))[:1]:
            raise _MisfitError(offsets[:axis], item, f"it has a list of {lengths[item]}")
    count = len(offsets[depth]) - 1 if depth < rank else len(values)
    return Column(values.reshape(count, *target.shape[depth:]), tuple(offsets[:depth]))


def _unit_shapes(column: Column[np.ndarray], target: Feature) -> np.ndarray:
    """Checks that each unit's dense dimensions are rectangular, and returns its shape."""
    steps, levels = column.offsets[: target.sequence], column.offsets[target.sequence :]
    units, ragged = levels[0], max(target.unit_ragged_rank, 1)
    for level in levels[1:ragged]:
        units = level[units]
    sizes = [counts := np.diff(units)]
    for level in levels[ragged:]:
        inner = np.diff(level[units])
        sizes.append(inner // np.maximum(counts, 1))
        for item in np.flatnonzero(np.diff(level) != np.repeat(sizes[-1], counts))[:1]:
            raise _MisfitError([*steps, units], item, "it is not rectangular")
        units, counts = level[units], inner
    shape = [
        sizes[i] if n is None else np.full(len(counts), n) for i, n in enumerate(target.block_shape)
    ]
    return np.stack(shape, 1)


def conform(column: Column[np.ndarray], seen: Feature, target: Feature, first_row: int) -> Column:
    """`seen` describes the column as it is."""
    unknown = [axis + 1 for axis, size in enumerate(target.shape) if size is None]
    depth, present = max([target.ragged_rank, *unknown]), column.present
    shape = (None,) * len(column.offsets) + column.values.shape[1:]
    if (seen.dtype, seen.info, shape) == (target.dtype, target.info, target.shape) and (
        len(column.offsets) == depth == target.ragged_rank
    ):
        return column
    try:
        if SPARSE in (seen.kind, target.kind):
            raise _MisfitError([], 0, f"it is {describe(seen)}")
        column = _without_missing_rows(column)
        column = _reshaped(Column(_cast(column, seen, target), column.offsets), target, depth)
        if depth > max(target.ragged_rank, 1 + target.sequence):
            _unit_shapes(column, target)
    except _MisfitError as misfit:
        row = first_row + (misfit.row if present is None else np.flatnonzero(present)[misfit.row])
        raise ValueError(
            f"feature {target.key!r}, row {row}: {misfit.problem}, but in the schema it is "
            f"{describe(target)}"
        ) from None
    if present is None:
        return column
    if not column.offsets:
        return Column(spread(column.values, present), (), present)
    rows = offsets_of(spread(np.diff(column.offsets[0]), present))
    return Column(column.values, (rows, *column.offsets[1:]), present)


def stored_columns(column: Column[np.ndarray], target: Feature) -> list[Column]:
    """Returns a column for each of the feature's parts. The column conforms to the feature."""
    columns = lower(target, column)
    if target.stores_shape:
        steps = column.offsets[: target.sequence]
        columns.append(Column(_unit_shapes(column, target), steps, column.present))
    return columns
