"""Turns sparse batches, SciPy's or TensorFlow's, into the columns that a record stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tf_serialize._schema.column import Column, offsets_of, slice_rows
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    from scipy.sparse import sparray


class SparseSlicer:
    """Describes a sparse batch as a feature, and gives its columns a slice at a time."""

    holds_lists, is_typed = False, True

    def __init__(
        self, key: str, shape: Sequence[int], axes: Sequence[np.ndarray], values: Column[np.ndarray]
    ) -> None:
        """`values` has a list for each row, and `axes` their indices along each dimension."""
        self.num_rows, *sizes = map(int, shape)
        typed = Feature.of_numpy(key, values.values.dtype)
        self.feature = replace(typed, shape=tuple(sizes), kind=SPARSE)
        self._parts = [*(replace(values, values=axis) for axis in axes), values]
        self.always_masked = values.present is not None
        self.num_bytes = self.copied_bytes = 8 * len(self._parts) * len(values.values)

    @classmethod
    def of_matrix(cls, key: str, matrix: sparray) -> SparseSlicer:
        if matrix.ndim != 2:
            raise ValueError(f"feature {key!r} is sparse with {matrix.ndim} dimensions; it needs 2")
        rows = matrix.tocsr()
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return cls(key, rows.shape, [rows.indices], Column(rows.data, (rows.indptr,)))

    @classmethod
    def of_tensor(cls, key: str, tensor: Value, present: np.ndarray | None) -> SparseSlicer:
        indices, shape = tensor.indices.numpy(), tensor.dense_shape.numpy()
        if not len(shape) or (shape < 0).any():
            raise ValueError(
                f"feature {key!r}: the sparse shape {shape.tolist()} cannot be split into rows"
            )
        if (outside := ((indices < 0) | (indices >= shape)).any(1)).any():
            index = indices[outside.argmax()].tolist()
            raise ValueError(
                f"feature {key!r}, row {index[0]}: the sparse index {index} is outside the shape "
                f"{shape.tolist()}"
            )
        order = np.lexsort(indices.T[::-1])
        rows, *axes = indices[order].T
        offsets = offsets_of(np.bincount(rows, minlength=shape[0]))
        return cls(key, shape, axes, Column(tensor.values.numpy()[order], (offsets,), present))

    def column(self, rows: range, _: int) -> list[Column[np.ndarray]]:
        """Returns a column of indices for each dimension of a row, and one of values."""
        *axes, values = (slice_rows(part, rows.start, rows.stop) for part in self._parts)
        return [*(replace(axis, values=axis.values.astype(np.int64)) for axis in axes), values]


def _in_steps(parts: Sequence[Column], steps: int) -> list[Column]:
    """Makes the first dimension of each row its steps, which then need no indices."""
    first, *others = parts
    lengths = np.diff(first.offsets[0])
    units = np.repeat(np.arange(len(lengths)) * steps, lengths) + first.values
    counts = np.bincount(units, minlength=len(lengths) * steps)
    offsets = (np.arange(len(lengths) + 1) * steps, offsets_of(counts))
    return [replace(part, offsets=offsets) for part in others]


def laid_out_as(
    target: Feature, found: Feature, parts: Sequence[Column]
) -> tuple[Feature, Sequence[Column]]:
    """Converts a sparse feature's parts to the layout of `target`, where that is possible.

    Returns the feature that describes the new parts, and those parts.
    """
    if len(found.shape) != len(target.shape) or found.is_sparse_list:
        return found, parts
    has_one_shape = None not in found.shape
    if has_one_shape and target.sequence and not found.sequence:
        found, parts = replace(found, sequence=True), _in_steps(parts, found.shape[0] or 0)
    values = parts[found.values_part]
    if target.is_sparse_list and len(found.unit_shape) == 1:
        return replace(found, encoding="list"), [values]
    if not (has_one_shape and target.stores_shape):
        return found, parts
    shapes = np.tile(np.array(found.unit_shape, np.int64), (len(values.offsets[-1]) - 1, 1))
    sizes = (size and own for size, own in zip(target.shape, found.shape, strict=True))
    stored = Column(shapes, values.offsets[: found.sequence], values.present)
    return replace(found, shape=tuple(sizes)), [*parts, stored]
