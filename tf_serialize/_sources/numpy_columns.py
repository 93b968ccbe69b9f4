"""One NumPy array, or SciPy matrix, as a feature and as columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tf_serialize._arrays import Lists, fold_uniform, split_lists
from tf_serialize._encodings import DTYPES
from tf_serialize._masked import Masked
from tf_serialize._native.writer import ArrayColumn, views_of
from tf_serialize._nulls import Fill, filled, split_mask
from tf_serialize._schema.feature import DENSE, RAGGED, SPARSE, Feature
from tf_serialize._sources.source import FROM_ROWS
from tf_serialize._sources.stored import nested_columns, splits_of


def _feature(key: str, dtype: np.dtype, shape: tuple[int | None, ...]) -> Feature:
    if dtype.kind in "mM":
        unit, count = np.datetime_data(dtype)
        kind = "duration" if dtype.kind == "m" else "timestamp"
        return Feature(
            key, tf.int64, shape, info={"type": kind, "unit": f"{count}" * (count > 1) + unit}
        )
    if dtype.name in DTYPES:
        return Feature(key, DTYPES[dtype.name], shape)
    if dtype.kind in "SUTO" or dtype.type is np.void:
        return Feature(key, tf.string, shape)
    raise TypeError(f"feature {key!r} has the unsupported dtype {dtype}; cast it with astype")


def _pack_text(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays fixed-width strings end to end as bytes, without a Python object for each."""
    if values.dtype.kind == "V":
        return values.view(np.uint8), np.arange(values.size + 1) * values.itemsize
    lengths = np.char.str_len(values)
    unit = np.dtype(np.uint32 if values.dtype.kind == "U" else np.uint8)
    grid = values.view(unit).reshape(values.size, values.itemsize // unit.itemsize)
    units = grid[np.arange(grid.shape[1]) < lengths[:, None]]
    offsets = splits_of(lengths)
    if values.dtype.kind == "S" or units.max(initial=0) < 0x80:
        return units.astype(np.uint8, copy=False), offsets
    widths = 1 + sum((units >= limit).view(np.uint8) for limit in (0x80, 0x800, 0x10000))
    encoded = units.tobytes().decode("utf-32-le").encode()
    return np.frombuffer(encoded, np.uint8), splits_of(np.asarray(widths))[offsets]


def _string_column(key: str, strings: list[Any], count: int, size: int) -> ArrayColumn:
    kinds = set(map(type, strings))
    for kind in kinds:
        if not issubclass(kind, str | bytes):
            raise TypeError(f"feature {key!r} holds a {kind.__name__} among its strings")
    if kinds == {str} and (text := "".join(strings)).isascii():
        offsets = splits_of(np.fromiter(map(len, strings), np.int64, len(strings)))
        return ArrayColumn(np.frombuffer(text.encode(), np.uint8), count, size, offsets)
    if kinds != {bytes}:
        strings = [s.encode() if isinstance(s, str) else bytes(s) for s in strings]
    return ArrayColumn(views_of(strings), count, size, owner=strings)


def _column(key: str, values: np.ndarray) -> ArrayColumn:
    """The first dimension counts the items. It copies only what is not ready as it is."""
    count, size = len(values), int(np.prod(values.shape[1:]))
    try:
        if values.dtype.kind in "OT":
            return _string_column(key, values.ravel().tolist(), count, size)
        dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
        values = np.ascontiguousarray(values, dtype)
        if values.dtype.type in (np.str_, np.bytes_, np.void):
            data, offsets = _pack_text(values.ravel())
            return ArrayColumn(data, count, size, offsets)
    except UnicodeError as error:
        raise ValueError(f"feature {key!r} holds text that UTF-8 cannot: {error}") from None
    return ArrayColumn(values, count, size)


def _lists_of(key: str, array: Any, fill: Fill, first_row: int, ragged_rank: int) -> Lists:
    if isinstance(array, tf.RaggedTensor):
        levels = [level.numpy().astype(np.int64) for level in array.nested_row_lengths()]
        return Lists(array.flat_values.numpy(), levels, None)
    if isinstance(array, list):
        return fold_uniform(split_lists(key, array, fill, first_row), ragged_rank)
    if isinstance(array, tf.SparseTensor | Masked):
        raise TypeError(
            f"feature {key!r} is a {type(array).__name__}, which an iterable's batches cannot "
            "hold; pass them as a tf.data.Dataset"
        )
    array = np.asanyarray(array)
    if not array.ndim:
        raise ValueError(
            f"feature {key!r} is a scalar, but the first dimension must be the rows. {FROM_ROWS}"
        )
    if array.dtype != object or set(map(type, array.ravel().tolist())) <= {str, bytes}:
        return Lists(array, [], None)
    lists = split_lists(key, array.tolist(), fill, first_row)
    return fold_uniform(lists, ragged_rank) if array.ndim > 1 else lists


class DenseOrLists:
    """An array whose rows are values, arrays or nested lists.

    Lists stay ragged to the depth of `ragged_rank`, even if these are all equally long.
    """

    def __init__(self, key: str, array: Any, fill: Fill, first_row: int, ragged_rank: int) -> None:
        self.always_masked = np.ma.isMaskedArray(array)
        self._fill = fill
        lists = _lists_of(key, array, fill, first_row, ragged_rank)
        self._values, self._present = lists.values, lists.present
        self._splits = [splits_of(lengths) for lengths in lists.lengths]
        self.num_rows = len(lists.lengths[0] if lists.lengths else lists.values)
        depth = len(self._splits)
        feature = _feature(key, self._values.dtype, (None,) * depth + self._values.shape[1:])
        self.feature = replace(feature, kind=RAGGED if depth else DENSE, ragged_rank=depth)
        if self.feature.stores_shape:
            raise ValueError(f"feature {key!r} has lists of arrays with a dimension of size 0")

    @property
    def copied_bytes(self) -> int:
        """How much making all the columns would copy."""
        values = self._values
        if values.dtype.kind in "OT":
            # Bytes are used in place, but text is encoded.
            stride = values.size // 1000 + 1
            sample = values.ravel()[::stride].tolist()
            return 64 * values.size + stride * sum(len(s) for s in sample if isinstance(s, str))
        ready = values.flags.c_contiguous and values.dtype.isnative and values.dtype.kind in "biufc"
        return 0 if ready and not self.always_masked else 3 * values.nbytes

    def columns(
        self, feature: Feature, start: int, stop: int, first_row: int, fill_rows: bool
    ) -> Iterator[ArrayColumn]:
        present = None if self._present is None else self._present[start:stop]
        splits = []
        for level in self._splits:
            splits.append(level[start : stop + 1] - level[start])
            start, stop = level[start], level[stop]
        values = self._values[start:stop]
        if not splits:
            values, unmasked = split_mask(feature.key, values, first_row, self._fill)
            present = unmasked if present is None else present
            if fill_rows and present is not None and values.ndim == 1:
                whole = filled(feature.key, values, ~present, self._fill)
                values, present = (values, present) if whole is None else (whole, None)
            if feature.sequence:
                splits = [np.arange(len(values) + 1) * values.shape[1]]
                values = values.reshape(splits[0][-1], *values.shape[2:])
        for lengths, offsets in nested_columns(feature, splits):
            named: Any = dict(zip(("row_offsets", "step_offsets"), offsets, strict=False))
            column = _column(feature.key, values if lengths is None else lengths)
            yield column._replace(present=present, **named)


class Sparse:
    """A SciPy matrix, whose rows are sparse vectors."""

    always_masked = False

    def __init__(self, key: str, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"feature {key!r} is sparse with {matrix.ndim} dimensions; it needs 2")
        self._matrix = matrix.tocsr()
        self.num_rows = matrix.shape[0]
        self.feature = replace(_feature(key, matrix.dtype, (int(matrix.shape[1]),)), kind=SPARSE)
        self.copied_bytes = self._matrix.nnz * (matrix.dtype.itemsize + 12)

    def columns(self, feature: Feature, start: int, stop: int, *_: Any) -> Iterator[ArrayColumn]:
        if feature.sequence:
            raise ValueError(
                f"feature {feature.key!r} is a SciPy matrix, so it cannot be a sequence"
            )
        rows = self._matrix[start:stop]
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        parts = [rows.indices.astype(np.int64), rows.data] if feature.indices_keys else [rows.data]
        for values in parts:
            yield _column(feature.key, values)._replace(
                row_offsets=np.ascontiguousarray(rows.indptr)
            )
