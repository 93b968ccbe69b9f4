"""Rows of differing lengths, in NumPy arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from tf_serialize._schema.column import Column, slice_rows
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Ragged:
    """Rows of differing lengths. Row i is `values[row_splits[i]:row_splits[i + 1]]`.

    >>> Ragged([1, 2, 3], [0, 2, 2, 3]).to_list()
    [[1, 2], [], [3]]

    Attributes:
      values: an array, or another `Ragged` if the rows hold lists of differing lengths.
      row_splits: int64, with one entry more than there are rows. It runs from 0 to `len(values)`.
      present: a bool for each row, or None if no row can be missing.
    """

    __slots__ = ("present", "row_splits", "values")
    present: np.ndarray | None

    def __init__(
        self, values: ArrayLike | Ragged, row_splits: ArrayLike, present: ArrayLike | None = None
    ) -> None:
        if isinstance(values, list) and any(isinstance(value, bytes) for value in values):
            # NumPy's own bytes would lose their trailing NULs.
            values = np.array(values, object)
        self.values: np.ndarray | Ragged = (
            values if isinstance(values, Ragged) else np.asanyarray(values)
        )
        if isinstance(values, Ragged) and values.present is not None and not values.present.all():
            raise ValueError("only the outermost Ragged can have missing rows")
        splits = np.asarray(row_splits)
        if splits.dtype.kind not in "iu" or splits.ndim != 1 or not splits.size:
            raise ValueError("`row_splits` must be a vector of at least one integer")
        self.row_splits = splits = splits.astype(np.int64, copy=False)
        if splits[0] != 0 or splits[-1] != len(self.values) or (splits[1:] < splits[:-1]).any():
            raise ValueError(f"`row_splits` must rise from 0 to the {len(self.values)} values")
        self.present = None if present is None else np.asarray(present)
        if self.present is not None and (self.present.dtype, self.present.shape) != (
            bool,
            (len(self),),
        ):
            raise ValueError(f"`present` must have a bool for each of the {len(self)} rows")

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, index: SupportsIndex | slice) -> Value:
        """Returns a row, which is None if it is missing, or consecutive rows as a `Ragged`."""
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise IndexError("a slice of a Ragged cannot have a step")
            return from_column(slice_rows(to_column(self), start, max(start, stop)))
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"there is no row {row} among {len(self)}")
        row %= len(self)
        if self.present is not None and not self.present[row]:
            return None
        return self.values[self.row_splits[row] : self.row_splits[row + 1]]

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def to_list(self) -> list[Value]:
        """Returns nested Python lists, with None for a missing row."""
        return [
            row if row is None else row.to_list() if isinstance(row, Ragged) else row.tolist()
            for row in self
        ]

    def __repr__(self) -> str:
        if to_column(self).values.size + len(self) <= 100:
            return f"<tfs.Ragged {self.to_list()}>"
        return f"<tfs.Ragged of {len(self):,} rows of {to_column(self).values.dtype}>"


def to_column(ragged: Ragged) -> Column[np.ndarray]:
    inner = to_column(ragged.values) if isinstance(ragged.values, Ragged) else Column(ragged.values)
    return Column(inner.values, (ragged.row_splits, *inner.offsets), ragged.present)


def from_column(column: Column[np.ndarray]) -> Ragged:
    """Wraps a column that has offsets as a Ragged, without validating them."""
    ragged: Value = column.values
    for level in reversed(column.offsets):
        inner, ragged = ragged, object.__new__(Ragged)
        ragged.values, ragged.row_splits, ragged.present = inner, level, None
    ragged.present = column.present
    return ragged
