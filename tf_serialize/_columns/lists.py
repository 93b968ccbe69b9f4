"""Takes nested Python lists apart, into flat values and offsets."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tf_serialize._columns import nulls
from tf_serialize._columns.cast import MisfitError
from tf_serialize._columns.ragged import Ragged, to_column
from tf_serialize._columns.rows import check_depth
from tf_serialize._columns.scalars import scalars_array
from tf_serialize._schema.column import Column, offsets_of
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.joining import numpy_dtype
from tf_serialize._schema.structure import Value


def _is_list(item: Value) -> bool:
    return isinstance(item, list | tuple | Ragged) or (
        isinstance(item, np.ndarray) and item.ndim > 0
    )


def split_lists(
    key: str,
    rows: Sequence[Value],
    fill: nulls.Fill = nulls.no_fill,
    first_row: int = 0,
    asked: Feature | None = None,
    keeps_bools: bool = False,
) -> tuple[Column[np.ndarray], Feature]:
    """Flattens rows into a column, and returns it with a feature that describes its values.

    A row is null, a scalar, an array or a nested list. `asked` is the type that the user declared.
    """
    filler = fill if isinstance(fill, nulls.Filler) else nulls.Filler(fill)
    items, present = nulls.without_nulls(rows)
    lengths: list[np.ndarray] = []

    def row_of(index: int) -> int:
        for level in reversed(lengths):
            index = int(np.searchsorted(np.cumsum(level), index, side="right"))
        return first_row + (index if present is None else int(np.flatnonzero(present)[index]))

    def null_inside(missing: np.ndarray) -> ValueError:
        return nulls.null_inside(key, row_of(np.argwhere(missing)[0][0]))

    values = there = None
    while values is None and len(items) and all(map(_is_list, items)):
        check_depth(key, items, len(lengths))
        if there is not None and fill(nulls.EMPTY_LIST) is None:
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
        examples = items
        if there is not None and not len(items) and fill(nulls.EMPTY_LIST) is not None:
            # Every value is null, so only the schema or the filler can tell their type.
            if filler.known and not asked:
                dtype = numpy_dtype(filler.known)
                examples = ["" if dtype.kind == "O" else np.zeros((), dtype)[()]]
            else:
                examples = [fill(nulls.default_fill(asked.dtype.numpy) if asked else nulls.GUESS)]
        try:
            values, feature = scalars_array(key, examples, asked, keeps_bools)
        except MisfitError as misfit:
            item = misfit.item if there is None else np.flatnonzero(there)[misfit.item]
            raise misfit.in_row(key, row_of(item)) from None
        if there is not None:
            values = np.ma.array(nulls.spread(values[: len(items)], there), mask=~there)
    else:
        feature = Feature.of_numpy(key, values.dtype)
    if lengths and (floats := filler.widened(values)) is not values:
        values, feature = floats, Feature.of_numpy(key, floats.dtype)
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
    return Column(values, tuple(map(offsets_of, lengths)), present), feature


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
        # The row-by-row path fills a null inside a list, or reports its row.
        return split_lists(key, list(ragged), fill, first_row)[0]
    return Column(values, column.offsets, column.present)
