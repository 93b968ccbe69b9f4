"""The one form that data has on its way to the encoder, and from the parser."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

Array = TypeVar("Array")


@dataclass(frozen=True)
class Column(Generic[Array]):
    """One feature's values for a batch of rows, in NumPy arrays or in tensors.

    Attributes:
      values: without offsets, the first dimension counts the rows. With them, it counts the items
        of the innermost lists. Any further dimensions are the shape of one item.
      offsets: a vector for each level of lists, from the rows inward. List i of a level runs from
        entry i to entry i + 1, in the next level or in the values.
      present: a bool for each row, or None if no row is missing.
    """

    values: Array
    offsets: tuple[Array, ...] = ()
    present: Array | None = None


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def count_rows(column: Column[np.ndarray]) -> int:
    return len(column.offsets[0]) - 1 if column.offsets else len(column.values)


def slice_rows(column: Column[np.ndarray], start: int, stop: int) -> Column[np.ndarray]:
    """Returns a view of some rows, whose offsets start at 0."""
    present = None if column.present is None else column.present[start:stop]
    offsets = []
    for level in column.offsets:
        offsets.append(level[start : stop + 1] - level[start])
        start, stop = level[start], level[stop]
    return Column(column.values[start:stop], tuple(offsets), present)


def without_missing_rows(column: Column[np.ndarray]) -> Column[np.ndarray]:
    keep, offsets = column.present, []
    if keep is None:
        return column
    for level in column.offsets:
        offsets.append(offsets_of(np.diff(level)[keep]))
        keep = np.repeat(keep, np.diff(level))
    return Column(column.values[keep], tuple(offsets))
