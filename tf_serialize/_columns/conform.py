"""Gives a column the dtype and the shape of its feature, or says which row does not fit."""

from __future__ import annotations

import numpy as np

from tf_serialize._columns.cast import MisfitError, cast, check_classes
from tf_serialize._columns.lower import lower
from tf_serialize._columns.nesting import with_levels
from tf_serialize._columns.nulls import spread
from tf_serialize._columns.options import DataOptions
from tf_serialize._schema.column import Column, offsets_of, without_missing_rows
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.record_type import describe


def _reshaped(
    column: Column[np.ndarray], target: Feature, depth: int, is_asked: bool
) -> Column[np.ndarray]:
    """Makes lists of the first `depth` dimensions, and dense dimensions of the others."""
    column = with_levels(column, len(column.offsets) + column.values.ndim - 1)
    values, offsets = column.values, list(column.offsets)
    rank = len(target.shape)
    if not offsets and rank == 1 and is_asked:
        # An Example does not tell a scalar from a list of one.
        offsets = [np.arange(len(values) + 1)]
    while not len(values) and len(offsets) < rank:
        offsets.append(np.zeros(1, np.int64))
    while len(offsets) > rank and len(offsets[-1]) == 1:
        offsets.pop()
    if len(offsets) != rank:
        raise MisfitError(0, f"it has {len(offsets)} dimensions").inside(offsets[:rank])
    for axis, size in enumerate(target.shape):
        lengths = np.diff(offsets[axis])
        if size is not None and (lengths != size).any():
            item = int(np.argmax(lengths != size))
            raise MisfitError(item, f"it has a list of {lengths[item]}").inside(offsets[:axis])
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
        uneven = np.diff(level) != np.repeat(sizes[-1], counts)
        if uneven.any():
            raise MisfitError(int(uneven.argmax()), "it is not rectangular").inside([*steps, units])
        units, counts = level[units], inner
    shape = [
        sizes[i] if n is None else np.full(len(counts), n) for i, n in enumerate(target.block_shape)
    ]
    return np.stack(shape, 1)


def _whose_type(key: str, options: DataOptions) -> str:
    if options.schema.asked_for(key):
        return "in the schema"
    return "in the output" if key in options.earlier else "in other rows"


def conform(
    column: Column[np.ndarray], seen: Feature, target: Feature, first_row: int, options: DataOptions
) -> Column:
    """Casts and reshapes a column, which `seen` describes, to fit `target`."""
    key, present = target.key, column.present
    unknown = [axis + 1 for axis, size in enumerate(target.shape) if size is None]
    depth = max([target.ragged_rank, *unknown])
    shape = (None,) * len(column.offsets) + column.values.shape[1:]
    is_same = (seen.dtype, seen.info, shape) == (target.dtype, target.info, target.shape)
    is_ready = is_same and len(column.offsets) == depth == target.ragged_rank
    if is_ready and key not in options.class_names and seen.text >= target.text:
        return column
    asked = options.schema.asked_for(key)
    is_asked = asked is not None and asked.dtype is target.dtype
    try:
        column = without_missing_rows(column)
        if SPARSE in (seen.kind, target.kind):
            raise MisfitError(0, f"it is {describe(seen)}")
        seen = options.understood(seen)
        try:
            values = cast(column.values, seen, target, is_asked)
            if key in options.class_names:
                check_classes(column.values, seen.info["names"])
        except MisfitError as misfit:
            raise misfit.inside(column.offsets) from None
        column = _reshaped(Column(values, column.offsets), target, depth, is_asked)
        if depth > max(target.ragged_rank, 1 + target.sequence):
            _unit_shapes(column, target)
    except MisfitError as misfit:
        row = misfit.item if present is None else np.flatnonzero(present)[misfit.item]
        contrast = f", but {_whose_type(key, options)} it is {describe(target)}"
        raise misfit.in_row(key, first_row + row, contrast) from None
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
