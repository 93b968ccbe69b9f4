"""Describes features in the terms of `tf.io.parse_example`, for readers without this package."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_serialize._schema.feature import SPARSE, Feature, known_size


def _ragged_spec(dtype: tf.DType, key: str, partitions: Any = ()) -> tf.io.RaggedFeature:
    # The parser takes an empty key only as the name of the spec itself.
    return tf.io.RaggedFeature(dtype, key or None, partitions, tf.int64, validate=True)


def _whole_spec(feature: Feature) -> Any:
    """One spec that restores the feature's shape, or None if there is none."""
    dtype, shape = feature.stored_dtype, feature.unit_shape
    raw = feature.encoding == "raw"
    if feature.is_sparse_list:
        return tf.io.VarLenFeature(dtype)
    if feature.stores_shape or (raw and len(feature.stored) > 1):
        return None
    if feature.kind == SPARSE:
        if feature.sequence or not shape:
            return None
        return tf.io.SparseFeature(
            feature.indices_keys, feature.values_key, dtype, list(shape), already_sorted=True
        )
    if not feature.masked and (raw or (feature.is_fixed and known_size(shape))):
        fixed = tf.io.FixedLenSequenceFeature if feature.sequence else tf.io.FixedLenFeature
        return fixed([] if raw else list(shape), dtype)
    inner = feature.block_shape[1:]
    if raw or None in inner or 0 in inner:
        return None
    partitions = [
        *map(tf.io.RaggedFeature.RowLengths, feature.lengths_keys),
        *map(tf.io.RaggedFeature.UniformRowLength, inner),
    ]
    return _ragged_spec(dtype, feature.values_key, partitions)


def stock_specs(feature: Feature) -> dict[str, Any]:
    whole = _whole_spec(feature)
    if whole is not None:
        return {feature.alias or feature.key: whole}
    return {key: _ragged_spec(dtype, key) for key, dtype in feature.stored.items()}
