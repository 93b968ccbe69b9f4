"""Describes one array of a batch as a feature, and gives its columns a slice at a time."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tf_serialize._base.optional import is_instance
from tf_serialize._columns.lists import column_of_ragged, fold_uniform, split_lists
from tf_serialize._columns.nulls import Filler, as_array, split_mask
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.ragged import Ragged
from tf_serialize._schema.column import Column, count_rows, slice_rows
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.joining import shaped
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    from scipy.sparse import sparray


def _kinds_in(values: np.ndarray) -> set[type]:
    if values.dtype != object:
        return {str if values.dtype.kind in "UT" else bytes}
    return set(map(type, np.ma.getdata(values).ravel().tolist()))


def _described(key: str, column: Column[np.ndarray], kinds: set[type]) -> Feature:
    """`kinds` are the types among the values, if those are strings."""
    feature = Feature.of_numpy(key, column.values.dtype)
    text = feature.dtype is DType.string and all(issubclass(kind, str) for kind in kinds)
    shape = (None,) * len(column.offsets) + column.values.shape[1:]
    return shaped(replace(feature, text=text), shape, rectangular=False)


def _holds_lists(rows: list[Value]) -> bool:
    """An empty list says nothing of how the other rows were given."""
    kinds = {kind for kind in set(map(type, rows)) if issubclass(kind, list | tuple | Ragged)}
    return bool(kinds) and any(len(row) for row in rows if type(row) in kinds)


def _common_length(offsets: np.ndarray) -> int | None:
    lengths = np.diff(offsets)
    return int(lengths[0]) if len(lengths) and (lengths == lengths[0]).all() else None


class ArraySlicer:
    """For an array whose rows are values, arrays or nested lists."""

    def __init__(
        self,
        key: str,
        array: Value,
        options: DataOptions,
        first_row: int,
        filler: Filler | None = None,
    ) -> None:
        has_mask = isinstance(array, Ragged) and array.present is not None
        self.always_masked = has_mask or np.ma.isMaskedArray(array)
        self.holds_lists = False
        self._key, self._first_row = key, first_row
        self._fill = filler or Filler(functools.partial(options.fill_for, key))
        self._asked = options.schema.asked_for(key)
        column, self.feature = self._take_apart(array)
        self._column = column
        self.num_rows, self.num_bytes = count_rows(column), 8 * column.values.size
        all_null = not column.offsets and column.present is not None and not column.present.any()
        self.is_typed = bool(column.values.size) and not all_null and not self._fill.is_guess

    def _take_apart(self, array: Value) -> tuple[Column[np.ndarray], Feature]:
        key = self._key
        if isinstance(array, list):
            return self._of_rows(array, may_be_dense=True)
        if isinstance(array, Ragged):
            column = column_of_ragged(key, array, self._fill, self._first_row)
            return column, _described(key, column, _kinds_in(column.values))
        if is_instance(array, "tensorflow", "RaggedTensor"):
            offsets = tuple(level.numpy().astype(np.int64) for level in array.nested_row_splits)
            column = Column(array.flat_values.numpy(), offsets)
            return column, _described(key, column, {bytes})
        if hasattr(array, "_type_spec") and not hasattr(array, "numpy"):
            raise TypeError(
                f"feature {key!r} is a {type(array).__name__}, which an iterable's batches cannot "
                "hold; pass them as a tf.data.Dataset"
            )
        array = as_array(array)
        if not array.ndim:
            raise ValueError(
                f"feature {key!r} is a scalar, but the first dimension must be the rows. For "
                "single rows, pass a list of them, and batched=False if the first has no scalar"
            )
        if (kinds := _kinds_in(array)) <= {str, bytes}:
            array = self._fill.widened(array) if array.ndim > 1 else array
            return Column(array), _described(key, Column(array), kinds)
        return self._of_rows(array.tolist(), may_be_dense=array.ndim > 1)

    def _of_rows(self, rows: list[Value], may_be_dense: bool) -> tuple[Column[np.ndarray], Feature]:
        column, feature = split_lists(self._key, rows, self._fill, self._first_row, self._asked)
        column = fold_uniform(column) if may_be_dense else column
        self.holds_lists = _holds_lists(rows)
        sizes: list[int | None] = [None] * len(column.offsets)
        if not self.holds_lists:
            first = 0 if may_be_dense else 1
            sizes[first:] = map(_common_length, column.offsets[first:])
        return column, shaped(feature, (*sizes, *column.values.shape[1:]), not self.holds_lists)

    @property
    def copied_bytes(self) -> int:
        """About how much memory the writer would take to convert all the rows at once."""
        values = self._column.values
        if values.dtype.kind in "OT":
            # Bytes are used in place, but text is encoded.
            stride = values.size // 1000 + 1
            sample = values.ravel()[::stride].tolist()
            return 64 * values.size + stride * sum(len(s) for s in sample if isinstance(s, str))
        ready = values.flags.c_contiguous and values.dtype.isnative and values.dtype.kind in "biufc"
        return 0 if ready and not self.always_masked else 3 * values.nbytes

    def column(self, rows: range, first_row: int) -> Column[np.ndarray]:
        column = slice_rows(self._column, rows.start, rows.stop)
        if column.offsets:
            return column
        values, present = split_mask(self.feature.key, column.values, first_row, self._fill)
        return Column(values, (), present if column.present is None else column.present)


class SparseSlicer:
    """For a SciPy matrix, whose rows are sparse vectors."""

    always_masked, holds_lists, is_typed = False, False, True

    def __init__(self, key: str, matrix: sparray) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"feature {key!r} is sparse with {matrix.ndim} dimensions; it needs 2")
        self._matrix = matrix.tocsr()
        self.num_rows = matrix.shape[0]
        self.feature = replace(
            Feature.of_numpy(key, matrix.dtype), shape=(int(matrix.shape[1]),), kind=SPARSE
        )
        self.num_bytes = self.copied_bytes = self._matrix.nnz * (matrix.dtype.itemsize + 12)

    def column(self, rows: range, _: int) -> list[Column[np.ndarray]]:
        """Returns a column of indices, and one of values."""
        part = self._matrix[rows.start : rows.stop]
        if not part.has_canonical_format:
            part = part.copy()
            part.sum_duplicates()
        return [
            Column(values, (part.indptr,)) for values in (part.indices.astype(np.int64), part.data)
        ]
