"""Describes a schema's records in TFDS's terms."""

from __future__ import annotations

from collections import Counter

import numpy as np
import tensorflow_datasets as tfds

from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, flatten
from tf_serialize.tfds._float64 import is_bytes, num_sequences


def _problem(feature: Feature) -> str | None:
    problems = {
        "has missing rows": feature.masked,
        "is sparse": feature.kind == SPARSE,
        "is a feature list": feature.sequence,
        "is complex, or stored as raw bytes": feature.encoding == "raw" and not is_bytes(feature),
        "is bfloat16": feature.dtype is DType.bfloat16,
        "has a dimension of size 0": 0 in feature.shape,
        "has several unknown dimensions": feature.stores_shape,
        "has a fixed dimension between ragged ones": any(feature.shape[: feature.ragged_rank]),
    }
    return next((problem for problem, applies in problems.items() if applies), None)


def _class_names(feature: Feature) -> list[str]:
    """TFDS keeps them one to a line, and strips each as it loads them. Blank ones it drops."""
    names: list[str] = feature.info["names"]
    for name, count in Counter(names).items():
        if count > 1 or name != name.strip() or len(name.splitlines()) != 1:
            raise ValueError(
                f"feature {feature.key!r} has the class {name!r}, which TFDS would lose or change: "
                "its names must differ, be one line each, and not start or end with a space"
            )
    return names


def _connector(feature: Feature) -> tfds.features.FeatureConnector:
    if problem := _problem(feature):
        raise ValueError(f"feature {feature.key!r} {problem}, which TFDS cannot represent")
    shape = feature.shape[num_sequences(feature) :]
    if "names" in feature.info and not shape and feature.dtype is DType.int64:
        connector = tfds.features.ClassLabel(names=_class_names(feature))
    elif feature.info.get("media") == "Image":
        connector = tfds.features.Image(shape=(None, None, 3))
    elif is_bytes(feature):
        connector = tfds.features.Tensor(shape=shape, dtype=np.float64, encoding="bytes")
    else:
        dtype = np.str_ if feature.dtype is DType.string else feature.dtype.numpy.type
        connector = tfds.features.Tensor(shape=shape, dtype=dtype)
    for _ in range(num_sequences(feature)):
        connector = tfds.features.Sequence(connector)
    return connector


def features_of(record_type: RecordType) -> tfds.features.FeaturesDict:
    """TFDS nests only dicts, so a tuple becomes a dict with the names in its keys."""

    def convert(tree: Tree) -> Value:
        if tree.kind == "feature":
            return _connector(record_type.features[tree.name])
        children = [
            (name, child)
            for name, child in tree.children
            if flatten(child.pack(record_type.features))[0]
        ]
        return {name: convert(child) for name, child in children}

    converted = convert(record_type.tree)
    return tfds.features.FeaturesDict(
        converted if isinstance(converted, dict) else {"x": converted}
    )
