"""Converts between features and TensorFlow's own descriptions of data."""

from __future__ import annotations

import operator
from dataclasses import replace

import tensorflow as tf

from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import RAGGED, SPARSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.stock_specs import Call
from tf_serialize._schema.structure import Value, flatten
from tf_serialize._tf.graph import tf_dtype
from tf_serialize._tf.masked import Masked

# This rank stands in for an unknown one. With it, even the steps of a sequence store their shape.
STAND_IN_RANK = 3


def lacks_rank(spec: tf.TypeSpec) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.shape.rank is None


def values_spec(spec: tf.TypeSpec) -> tf.TypeSpec:
    """Returns a spec without its mask."""
    return spec.values if isinstance(spec, Masked.Spec) else spec


def with_rank(spec: tf.TensorSpec, rank: int, batched: bool) -> tf.TensorSpec:
    """Returns a spec of unknown sizes in which each row has this `rank`."""
    return tf.TensorSpec([None] * (rank + 1 if batched else rank), spec.dtype)


def feature_of(key: str, spec: tf.TypeSpec, batched: bool, masked: bool = False) -> Feature:
    if isinstance(spec, Masked.Spec):
        spec, masked = spec.values, True
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise TypeError(f"feature {key!r} must be a tensor's spec, not {type(spec).__name__}")
    if spec.shape.rank is None:
        raise ValueError(f"feature {key!r} has an unknown rank; set one with tf.ensure_shape")
    if batched and spec.shape.rank == 0:
        raise ValueError(f"feature {key!r} is a scalar, so these are rows: pass batched=False")
    batch_rank = int(batched)
    shape = tuple(spec.shape.as_list()[batch_rank:])
    feature = Feature(key, DType.of(key, spec.dtype.name), shape, masked=masked)
    if isinstance(spec, tf.SparseTensorSpec):
        return replace(feature, kind=SPARSE)
    if isinstance(spec, tf.RaggedTensorSpec) and (rank := spec.ragged_rank + 1 - batch_rank):
        # A missing row is an empty one, so a masked feature's rows have no fixed length.
        shape = (None, *shape[1:]) if masked else shape
        splits_dtype = DType[spec.row_splits_dtype.name]
        return replace(
            feature, shape=shape, kind=RAGGED, ragged_rank=rank, splits_dtype=splits_dtype
        )
    return feature if batched else feature.with_ragged_batches()


def record_type_of(element_spec: Value, batched: bool) -> RecordType:
    specs, tree = flatten(element_spec)
    return RecordType.of(tree.pack({key: feature_of(key, s, batched) for key, s in specs.items()}))


def make(value: object) -> Value:
    """Makes the objects of `tf.io` that a stock spec stands for."""
    if isinstance(value, Call):
        return operator.attrgetter(value.name)(tf.io)(**make(value.arguments))
    if isinstance(value, dict):
        return {name: make(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(make, value))
    return tf_dtype(value) if isinstance(value, DType) else value
