"""The description of one feature."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from tf_serialize import _keys
from tf_serialize._encodings import DTYPES
from tf_serialize._masked import Masked
from tf_serialize._structure import MAX_DEPTH

Shape = tuple[int | None, ...]

DENSE = "dense"
# Each row is dense, but rows differ in shape, so a batch is ragged.
VARYING = "varying"
RAGGED = "ragged"
SPARSE = "sparse"


def known_size(shape: Shape) -> int:
    """The product of the known dimensions."""
    return math.prod(size for size in shape if size is not None)


@dataclass(frozen=True)
class Feature:
    key: str
    dtype: tf.DType
    shape: Shape = ()  # Of one record.
    kind: str = DENSE
    ragged_rank: int = 0  # Of a batch, if the kind is RAGGED.
    splits_dtype: tf.DType = tf.int64
    masked: bool = False
    encoding: str | None = None
    sequence: bool = False
    # Its key in the record, where another tool gave one key to a context feature and a list.
    alias: str | None = None
    # What the source knew beyond the dtype, such as a time's unit or the names of classes.
    info: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        problem = None
        if self.kind not in (DENSE, VARYING, RAGGED, SPARSE):
            problem = f"has the unknown kind {self.kind!r}"
        elif self.encoding not in (None, "raw", "list"):
            problem = f"has the unknown encoding {self.encoding!r}"
        elif any(size is not None and (type(size) is not int or size < 0) for size in self.shape):
            problem = f"has the invalid shape {self.shape}"
        elif self.ragged_rank > MAX_DEPTH:
            problem = f"is nested more than {MAX_DEPTH} deep"
        elif (self.kind == RAGGED) != (0 < self.ragged_rank <= len(self.shape)):
            problem = f"cannot have the ragged rank {self.ragged_rank}"
        elif self.sequence and not self.shape:
            problem = "is named as a sequence, but has no dimension for its steps"
        elif self.is_sparse_list and len(self.unit_shape) != 1:
            problem = "is sparse with the encoding 'list', which can restore only one dimension"
        if problem:
            raise ValueError(f"feature {self.key!r} {problem}")

    @property
    def unit_shape(self) -> Shape:
        """The shape of what one list holds: a row, or one step of a sequence."""
        return self.shape[self.sequence :]

    @property
    def unit_ragged_rank(self) -> int:
        return max(self.ragged_rank - self.sequence, 0)

    @property
    def block_shape(self) -> Shape:
        """The shape of a unit's flat values."""
        if self.unit_ragged_rank:
            return (None, *self.unit_shape[self.unit_ragged_rank :])
        return self.unit_shape

    @property
    def is_sparse_list(self) -> bool:
        return self.kind == SPARSE and self.encoding == "list"

    @property
    def is_fixed(self) -> bool:
        """Whether every unit has the same number of values."""
        return self.kind != SPARSE and None not in self.block_shape

    @property
    def stores_shape(self) -> bool:
        """Whether the number of values leaves the shape open."""
        unknown = self.block_shape.count(None)
        if self.kind == SPARSE:
            return unknown > 0 and not self.is_sparse_list
        return unknown > 1 or (unknown == 1 and known_size(self.block_shape) == 0)

    @property
    def survives_unbatch(self) -> bool:
        """Whether a row of a parsed batch is the same as that record parsed alone."""
        return self.kind in (DENSE, RAGGED) and not self.stores_shape

    @property
    def values_key(self) -> str:
        if self.kind == SPARSE and not self.is_sparse_list:
            return _keys.sparse_values(self.key)
        return _keys.flat_values(self.key) if self.unit_ragged_rank > 1 else self.alias or self.key

    @property
    def lengths_keys(self) -> list[str]:
        return [_keys.row_lengths(self.key, depth) for depth in range(self.unit_ragged_rank - 1)]

    @property
    def indices_keys(self) -> list[str]:
        rank = len(self.unit_shape) if self.kind == SPARSE and not self.is_sparse_list else 0
        return [_keys.sparse_indices(self.key, axis) for axis in range(rank)]

    @property
    def stored_dtype(self) -> tf.DType:
        if self.encoding == "raw" or self.dtype == tf.string:
            return tf.string
        return tf.float32 if self.dtype.is_floating else tf.int64

    @property
    def stored(self) -> dict[str, tf.DType]:
        """The keys that a record holds for this feature, with their types there."""
        extra = [*self.lengths_keys, *self.indices_keys]
        if self.stores_shape:
            extra.append(_keys.shape(self.key))
        return {self.values_key: self.stored_dtype} | dict.fromkeys(extra, tf.int64)

    def with_ragged_batches(self) -> Feature:
        """Returns the same stored form, for batches whose rows may differ in shape."""
        if self.kind != DENSE or None not in self.shape:
            return self
        if None in self.shape[1:]:
            return replace(self, kind=VARYING)
        return replace(self, kind=RAGGED, ragged_rank=1)

    def to_json(self) -> dict[str, Any]:
        optional = {
            "ragged_rank": self.ragged_rank,
            "splits_dtype": self.splits_dtype == tf.int32 and "int32",
            "masked": self.masked,
            "encoding": self.encoding,
            "sequence": self.sequence,
            "alias": self.alias,
            "info": dict(self.info),
        }
        required = {"dtype": self.dtype.name, "shape": list(self.shape), "kind": self.kind}
        return required | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, key: str, fields: Mapping[str, Any]) -> Feature:
        typed = {
            "dtype": DTYPES[fields["dtype"]],
            "shape": tuple(fields["shape"]),
            "splits_dtype": {"int32": tf.int32, "int64": tf.int64}[
                fields.get("splits_dtype", "int64")
            ],
        }
        return cls(key, **{**fields, **typed})

    @classmethod
    def from_spec(cls, key: str, spec: Any, batched: bool) -> Feature:
        masked = isinstance(spec, Masked.Spec)
        spec = spec.values if masked else spec
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
            raise TypeError(f"feature {key!r} must be a tensor's spec, not {type(spec).__name__}")
        if spec.shape.rank is None:
            raise ValueError(f"feature {key!r} has an unknown rank; set one with tf.ensure_shape")
        if spec.shape.rank < batched:
            raise ValueError(f"feature {key!r} is a scalar, so these are rows: pass batched=False")
        shape = tuple(spec.shape.as_list()[batched:])
        feature = cls(key, spec.dtype, shape, masked=masked)
        if isinstance(spec, tf.SparseTensorSpec):
            return replace(feature, kind=SPARSE)
        if isinstance(spec, tf.RaggedTensorSpec) and (rank := spec.ragged_rank + 1 - batched):
            # A missing row is an empty one, so a masked feature's rows have no fixed length.
            shape = (None, *shape[1:]) if masked else shape
            return replace(
                feature,
                shape=shape,
                kind=RAGGED,
                ragged_rank=rank,
                splits_dtype=spec.row_splits_dtype,
            )
        return feature if batched else feature.with_ragged_batches()
