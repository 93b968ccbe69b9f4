"""Describes one array of a batch as a feature, and gives its columns a slice at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tf_serialize._columns.lists import column_of_ragged, fold_uniform, split_lists
from tf_serialize._columns.lower import lower
from tf_serialize._columns.nulls import Fill, filled, split_mask
from tf_serialize._columns.options import FROM_ROWS
from tf_serialize._model.column import Column, count_rows, slice_rows
from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import DENSE, RAGGED, SPARSE, Feature, Shape
from tf_serialize._model.optional import is_instance
from tf_serialize._model.ragged import Ragged
from tf_serialize._model.structure import Value

if TYPE_CHECKING:
    from scipy.sparse import sparray


def _feature(key: str, dtype: np.dtype, shape: Shape) -> Feature:
    if dtype.kind in "mM":
        unit, count = np.datetime_data(dtype)
        kind = "duration" if dtype.kind == "m" else "timestamp"
        info = {"type": kind, "unit": f"{count}" * (count > 1) + unit}
        return Feature(key, DType.int64, shape, info=info)
    if dtype.kind in "SUTO" or dtype.type is np.void:
        return Feature(key, DType.string, shape)
    if dtype.name not in DType.__members__:
        raise TypeError(f"feature {key!r} has the unsupported dtype {dtype}; cast it with astype")
    return Feature(key, DType[dtype.name], shape)


def _kinds_in(values: np.ndarray) -> set[type]:
    if values.dtype != object:
        return {str if values.dtype.kind in "UT" else bytes}
    return set(map(type, np.ma.getdata(values).ravel().tolist()))


def _column_of(
    key: str, array: Value, fill: Fill, first_row: int, ragged_rank: int
) -> tuple[Column, set[type]]:
    """Also returns the types among the values, if those are strings."""
    if isinstance(array, Ragged):
        column = column_of_ragged(key, array, fill, first_row)
    elif is_instance(array, "tensorflow", "RaggedTensor"):
        offsets = tuple(level.numpy().astype(np.int64) for level in array.nested_row_splits)
        column = Column(array.flat_values.numpy(), offsets)
    elif isinstance(array, list):
        column = fold_uniform(split_lists(key, array, fill, first_row), ragged_rank)
    elif hasattr(array, "_type_spec") and not hasattr(array, "numpy"):
        raise TypeError(
            f"feature {key!r} is a {type(array).__name__}, which an iterable's batches cannot "
            "hold; pass them as a tf.data.Dataset"
        )
    else:
        array = np.asanyarray(array)
        if not array.ndim:
            raise ValueError(
                f"feature {key!r} is a scalar, but the first dimension must be the rows. "
                + FROM_ROWS
            )
        if (kinds := _kinds_in(array)) <= {str, bytes}:
            return Column(array), kinds
        column = split_lists(key, array.tolist(), fill, first_row)
        column = fold_uniform(column, ragged_rank) if array.ndim > 1 else column
    return column, _kinds_in(column.values)


class ArraySlicer:
    """For an array whose rows are values, arrays or nested lists.

    Lists stay ragged to the depth of `ragged_rank`, even if they are all equally long here.
    """

    def __init__(
        self, key: str, array: Value, fill: Fill, first_row: int, ragged_rank: int
    ) -> None:
        has_mask = isinstance(array, Ragged) and array.present is not None
        self.always_masked = has_mask or np.ma.isMaskedArray(array)
        self._fill = fill
        column, kinds = _column_of(key, array, fill, first_row, ragged_rank)
        self._column = column
        self.num_rows = count_rows(column)
        depth = len(column.offsets)
        feature = _feature(key, column.values.dtype, (None,) * depth + column.values.shape[1:])
        text = feature.dtype is DType.string and all(issubclass(kind, str) for kind in kinds)
        self.feature = replace(
            feature, kind=RAGGED if depth else DENSE, ragged_rank=depth, text=text
        )
        if self.feature.stores_shape:
            raise ValueError(f"feature {key!r} has lists of arrays with a dimension of size 0")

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

    def columns(
        self, feature: Feature, rows: range, first_row: int, fill_rows: bool
    ) -> list[Column]:
        """With `fill_rows`, the missing rows of a column of scalars are filled."""
        column = slice_rows(self._column, rows.start, rows.stop)
        if column.offsets:
            return lower(feature, column)
        values, present = split_mask(feature.key, column.values, first_row, self._fill)
        present = present if column.present is None else column.present
        if fill_rows and present is not None and values.ndim == 1:
            whole = filled(feature.key, values, ~present, self._fill)
            values, present = (values, present) if whole is None else (whole, None)
        return [Column(values, (), present)]


class SparseSlicer:
    """For a SciPy matrix, whose rows are sparse vectors."""

    always_masked = False

    def __init__(self, key: str, matrix: sparray) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"feature {key!r} is sparse with {matrix.ndim} dimensions; it needs 2")
        self._matrix = matrix.tocsr()
        self.num_rows = matrix.shape[0]
        self.feature = replace(_feature(key, matrix.dtype, (int(matrix.shape[1]),)), kind=SPARSE)
        self.copied_bytes = self._matrix.nnz * (matrix.dtype.itemsize + 12)

    def columns(self, feature: Feature, rows: range, *_: object) -> list[Column]:
        if feature.sequence:
            raise ValueError(
                f"feature {feature.key!r} is a SciPy matrix, so it cannot be a sequence"
            )
        part = self._matrix[rows.start : rows.stop]
        if not part.has_canonical_format:
            part = part.copy()
            part.sum_duplicates()
        arrays = [part.indices.astype(np.int64), part.data] if feature.indices_keys else [part.data]
        return [Column(values, (part.indptr,)) for values in arrays]
