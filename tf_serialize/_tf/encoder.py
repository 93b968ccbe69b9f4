"""The one way from tensors to the arguments of the ops that encode records."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType, check_exact_keys, check_parts
from tf_serialize._schema.structure import Tree
from tf_serialize._tf.fit import fitted
from tf_serialize._tf.graph import AnyTensor
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.lower import layout_of, lower_tensor

# The ops' attribute `rows` has these values. With AUTO, the kernel makes one record if an input
# turns out to be a scalar, and otherwise a batch.
SINGLE, BATCH, AUTO = "single", "batch", "auto"
# For each key, this holds its value as one tensor, and its mask if it has one.
Inputs = Mapping[str, Column[AnyTensor]]


def tensors_in(inputs: Inputs) -> list[AnyTensor]:
    return [
        t for column in inputs.values() for t in (column.values, column.present) if t is not None
    ]


@dataclass(frozen=True)
class Encoder:
    """Says how values are stored. Two are equal if they give their records the same schema.

    Attributes:
      features: the description of each key.
      tree: the structure of the features, or None if no schema can describe the records.
      is_sequence: whether the records are SequenceExamples.
      unranked: the keys whose rank is unknown. Their features have a stand-in for it.
      untyped: the keys whose values are empty Python lists, which are stored with no kind.
      checks: whether the features come from a schema, so that values must be checked against them.
    """

    features: Mapping[str, Feature]
    tree: Tree | None
    is_sequence: bool = field(compare=False)
    unranked: frozenset[str] = frozenset()
    untyped: Collection[str] = field(default=(), compare=False)
    checks: bool = field(default=False, compare=False)

    @classmethod
    def of_schema(cls, schema: RecordType, unranked: frozenset[str] = frozenset()) -> Encoder:
        return cls(schema.features, schema.tree, schema.is_sequence, unranked, checks=True)

    @property
    def record_type(self) -> RecordType | None:
        return None if self.tree is None else RecordType.of(self.tree.pack(self.features))

    def arguments(self, inputs: Inputs, rows: str) -> dict[str, Any]:
        """Returns the inputs and attributes by which an op receives the values."""
        batch_rank = int(rows == BATCH)
        if rows == AUTO:
            batch_rank = tf.reduce_min([1, *map(tf.rank, tensors_in(inputs))])
        parts, columns = [], []
        for key, column in inputs.items():
            feature = self.features[key]
            if self.checks and key not in self.unranked:
                column = fitted(feature, column, rows == BATCH)
            parts += feature.parts
            columns += lower_tensor(feature, column, batch_rank)
        check_parts(parts)
        check_exact_keys(parts, parts)
        keys = [part.key for part in parts]
        untyped = {self.features[key].values_key for key in self.untyped}
        return {
            "values": [column.values for column in columns],
            "offsets": [level for column in columns for level in column.offsets],
            "present": [column.present for column in columns if column.present is not None],
            "keys": keys,
            "layouts": [
                layout_of(part, len(c.offsets), c.present is not None, part.key in untyped)
                for part, c in zip(parts, columns, strict=True)
            ],
            "rows": rows,
            "sequence_example": self.is_sequence,
            # Eager mode finds cached kernels by a summary of the attributes that keeps only the
            # ends of a long string. Without this, one long key would be written for another.
            "keys_hash": int(hashlib.sha256(repr(keys).encode()).hexdigest()[:15], 16),
        }

    def serialize(self, inputs: Inputs, rows: str) -> tf.Tensor:
        """Returns the records, with the static shape that the inputs imply."""
        with tf.device(CPU):
            records = ops.tfs_serialize_example(**self.arguments(inputs, rows))
        if rows == SINGLE:
            records.set_shape([])
        elif rows == BATCH:
            sizes = (c.values.shape[0] for c in inputs.values() if c.values.shape.rank)
            records.set_shape([next((size for size in sizes if size is not None), None)])
        return records
