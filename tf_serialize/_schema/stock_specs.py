"""Describes features in the terms of `tf.io.parse_example`, for readers without this package."""

from __future__ import annotations

from collections.abc import Sequence

from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature, known_size
from tf_serialize._schema.record_type import RecordType


class Call:
    """A description of a call to a `tf.io` class, which can be evaluated or printed."""

    def __init__(self, name: str, **arguments: object) -> None:
        self.name, self.arguments = name, arguments


def _ragged(dtype: DType, key: str, partitions: Sequence[Call] = ()) -> Call:
    # The parser takes an empty key only as the name of the spec itself.
    given = {name: v for name, v in [("value_key", key), ("partitions", partitions)] if v}
    return Call("RaggedFeature", dtype=dtype, **given, row_splits_dtype=DType.int64, validate=True)


def _whole(feature: Feature) -> Call | None:
    """Returns one spec that restores the feature's shape, or None if there is none."""
    dtype, shape = feature.stored_dtype, feature.unit_shape
    raw = feature.encoding == "raw"
    if feature.packing:
        return None
    if feature.is_sparse_list:
        return Call("VarLenFeature", dtype=dtype)
    if feature.stores_shape or (raw and len(feature.parts) > 1):
        return None
    if feature.kind == SPARSE:
        if feature.sequence or not shape:
            return None
        keys = {"index_key": feature.indices_keys, "value_key": feature.values_key}
        return Call("SparseFeature", **keys, dtype=dtype, size=list(shape), already_sorted=True)
    if not feature.masked and (raw or (feature.is_fixed and known_size(shape))):
        name = "FixedLenSequenceFeature" if feature.sequence else "FixedLenFeature"
        return Call(name, shape=[] if raw else list(shape), dtype=dtype)
    inner = feature.block_shape[1:]
    if raw or None in inner or 0 in inner:
        return None
    partitions = [Call("RaggedFeature.RowLengths", key=key) for key in feature.lengths_keys]
    partitions += [Call("RaggedFeature.UniformRowLength", length=size) for size in inner]
    return _ragged(dtype, feature.values_key, partitions)


def stock_specs(record_type: RecordType) -> tuple[dict[str, Call], dict[str, Call]]:
    """Returns the specs of the context, and those of the feature lists."""
    specs: tuple[dict[str, Call], dict[str, Call]] = ({}, {})
    for feature in record_type.features.values():
        if whole := _whole(feature):
            specs[feature.sequence][feature.alias or feature.key] = whole
        else:
            for part in feature.parts:
                specs[feature.sequence][part.key] = _ragged(part.stored_dtype, part.key)
    return specs
