"""Describes one array of a batch as a feature, and gives its columns a slice at a time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tf_serialize._base.optional import is_instance
from tf_serialize._columns.lists import column_of_ragged, fold_uniform, split_lists
from tf_serialize._columns.nulls import Filler, as_array, mask_rows, split_mask
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.sparse import SparseSlicer
from tf_serialize._schema.column import Column, count_rows, slice_rows
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.joining import shaped
from tf_serialize._schema.structure import Value


def is_scipy_sparse(value: Value) -> bool:
    return hasattr(value, "tocsr")


def _kinds_in(values: np.ndarray) -> set[type]:
    if values.dtype != object:
        return {str if values.dtype.kind in "UT" else bytes}
    return set(map(type, np.ma.getdata(values).ravel().tolist()))


def _described(key: str, column: Column[np.ndarray], kinds: set[type]) -> Feature:
    """Returns the feature that describes a column. For strings, `kinds` are the values' types."""
    feature = Feature.of_numpy(key, column.values.dtype)
    text = feature.dtype is DType.string and all(issubclass(kind, str) for kind in kinds)
    shape = (None,) * len(column.offsets) + column.values.shape[1:]
    return shaped(replace(feature, text=text), shape, rectangular=False)


def _holds_lists(rows: list[Value]) -> bool:
    """Whether any row is a list, tuple or Ragged with items. An empty one proves nothing."""
    kinds = {kind for kind in set(map(type, rows)) if issubclass(kind, list | tuple | Ragged)}
    return bool(kinds) and any(len(row) for row in rows if type(row) in kinds)


def _common_length(offsets: np.ndarray) -> int | None:
    lengths = np.diff(offsets)
    return int(lengths[0]) if len(lengths) and (lengths == lengths[0]).all() else None


class ArraySlicer:
    """Slices an array, whose rows are values, arrays or nested lists, into columns."""

    def __init__(
        self, key: str, array: Value, options: DataOptions, first_row: int, filler: Filler
    ) -> None:
        has_mask = isinstance(array, Ragged) and array.present is not None
        self.always_masked = has_mask or np.ma.isMaskedArray(array)
        self.holds_lists = False
        self._key, self._first_row = key, first_row
        self._fill = filler
        self._asked = options.schema.asked_for(key)
        self._keeps_bools = not (
            self._asked or key in options.earlier or key in options.class_names
        )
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
        column, feature = split_lists(
            self._key, rows, self._fill, self._first_row, self._asked, self._keeps_bools
        )
        column = fold_uniform(column) if may_be_dense else column
        self.holds_lists = _holds_lists(rows)
        sizes: list[int | None] = [None] * len(column.offsets)
        if not self.holds_lists:
            first = 0 if may_be_dense else 1
            sizes[first:] = map(_common_length, column.offsets[first:])
        return column, shaped(feature, (*sizes, *column.values.shape[1:]), not self.holds_lists)

    def unfit_dtypes(self) -> frozenset[DType]:
        """Returns the wider dtypes that would change some of its integers."""
        values, unfit = np.ma.getdata(self._column.values), set()
        if values.dtype.kind in "iu" and values.size:
            if values.min() < 0:
                unfit.add(DType.uint64)
            large = values[(values > 2**53) | (values < -(2**53))].tolist()
            if any(float(number) != number for number in large):
                unfit.add(DType.float64)
        return frozenset(unfit)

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


Slicer = ArraySlicer | SparseSlicer


def _checked_ragged(
    key: str, values: Value, offsets: tuple[np.ndarray, ...], present: np.ndarray | None
) -> Ragged:
    """Builds a Ragged with validated offsets, since TensorFlow validates them only on request."""
    try:
        for level in reversed(offsets[1:]):
            values = Ragged(values, level)
        return Ragged(values, offsets[0], present)
    except ValueError as error:
        raise ValueError(f"feature {key!r}: {error}") from None


def slicer_of(
    key: str, value: Value, options: DataOptions, first_row: int, filler: Filler
) -> Slicer:
    """Returns the slicer for one feature's rows, from NumPy, SciPy, TensorFlow or Python."""
    present = None
    if is_instance(value, "tf_serialize._tf.masked", "Masked"):
        value, present = value.values, value.present.numpy()
        if present.shape != tuple(value.shape[:1]) or not present.ndim:
            raise ValueError(f"feature {key!r} is Masked, and needs a `present` for each row")
    if is_scipy_sparse(value):
        return SparseSlicer.of_matrix(key, value)
    if is_instance(value, "tensorflow", "SparseTensor"):
        return SparseSlicer.of_tensor(key, value, present)
    if is_instance(value, "tensorflow", "RaggedTensor"):
        offsets = tuple(level.numpy().astype(np.int64) for level in value.nested_row_splits)
        value = _checked_ragged(key, value.flat_values.numpy(), offsets, present)
    elif present is not None:
        value = mask_rows(value.numpy(), present)
    return ArraySlicer(key, value, options, first_row, filler)
