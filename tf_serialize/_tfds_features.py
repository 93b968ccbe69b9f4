"""Describes a schema's records in TFDS's terms."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.schema import Schema
from tf_serialize._structure import Tree, flatten


def _problem(feature: Feature) -> str | None:
    problems = {
        "has missing rows": feature.masked,
        "is sparse": feature.kind == SPARSE,
        "is a feature list": feature.sequence,
        "is complex, or stored as raw bytes": feature.encoding == "raw",
        "is bfloat16": feature.dtype == tf.bfloat16,
        "has a dimension of size 0": 0 in feature.shape,
        "has several unknown dimensions": feature.stores_shape,
        "has a fixed dimension between ragged ones": any(feature.shape[: feature.ragged_rank]),
    }
    return next((problem for problem, applies in problems.items() if applies), None)


def _connector(feature: Feature) -> Any:
    if problem := _problem(feature):
        raise ValueError(f"feature {feature.key!r} {problem}, which TFDS cannot represent")
    shape = feature.shape[feature.ragged_rank :]
    if "names" in feature.info and not shape and feature.dtype == tf.int64:
        connector = tfds.features.ClassLabel(names=feature.info["names"])
    elif feature.info.get("media") == "Image":
        connector = tfds.features.Image(shape=(None, None, 3))
    else:
        dtype = np.str_ if feature.dtype == tf.string else feature.dtype.as_numpy_dtype
        connector = tfds.features.Tensor(shape=shape, dtype=dtype)
    for _ in range(feature.ragged_rank):
        connector = tfds.features.Sequence(connector)
    return connector


def features_of(schema: Schema) -> Any:
    """TFDS nests only dicts, so a tuple becomes a dict with the names in its keys."""

    def convert(tree: Tree) -> Any:
        if tree.kind == "feature":
            return _connector(schema._features[tree.name])
        children = [
            (name, child)
            for name, child in tree.children
            if flatten(child.pack(schema._features))[0]
        ]
        return {name: convert(child) for name, child in children}

    converted = convert(schema._tree)
    return tfds.features.FeaturesDict(
        converted if isinstance(converted, dict) else {"x": converted}
    )
