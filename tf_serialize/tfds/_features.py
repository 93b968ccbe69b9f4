"""Describes a schema's records in TFDS's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import tensorflow_datasets as tfds

from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, flatten


def is_bytes(feature: Feature) -> bool:
    """Whether it is float64, which TFDS keeps exactly only as `Tensor(encoding="bytes")`."""
    return feature.dtype is DType.float64


def num_sequences(feature: Feature) -> int:
    """Counts the `Sequence`s around a feature. A bytes Tensor holds one ragged level itself."""
    return 0 if is_bytes(feature) and feature.ragged_rank == 1 else feature.ragged_rank


def in_tfds_encoding(feature: Feature) -> Feature:
    """Returns the feature as TFDS stores it: never a feature list, and raw if it is float64."""
    is_raw = is_bytes(feature) or "complex" in feature.dtype.name
    return replace(feature, encoding="raw" if is_raw else None, sequence=False)


def is_file(feature: Feature) -> bool:
    return "media" in feature.info and feature.key.endswith("/bytes")


def with_bare_files(record_type: RecordType) -> tuple[RecordType, dict[str, str]]:
    """Puts each image or sound in place of the dict of its bytes and its path, as TFDS has it.

    Also returns the key that each feature had.
    """
    features, keys = record_type.features, {}

    def convert(tree: Tree) -> Tree:
        children = dict(tree.children)
        content = features.get(children["bytes"].name) if "bytes" in children else None
        if content and is_file(content) and children.keys() <= {"bytes", "path"}:
            keys[content.key.removesuffix("/bytes")] = content.key
            return Tree("feature", content.key.removesuffix("/bytes"))
        if tree.kind == "feature":
            keys[tree.name] = tree.name
        return replace(tree, children=tuple((n, convert(child)) for n, child in tree.children))

    tree = convert(record_type.tree)
    renamed = {key: replace(features[old], key=key) for key, old in keys.items()}
    return RecordType.of(tree.pack(renamed)), keys


def _problem(feature: Feature) -> str | None:
    problems = {
        "has missing rows": feature.masked,
        "is sparse": feature.kind == SPARSE,
        "is complex": "complex" in feature.dtype.name,
        "is bfloat16": feature.dtype is DType.bfloat16,
        "has a dimension of size 0": 0 in feature.shape,
        "has several unknown dimensions": feature.stores_shape,
        "has a fixed dimension between ragged ones": any(feature.shape[: feature.ragged_rank]),
    }
    return next((problem for problem, applies in problems.items() if applies), None)


def _class_names(feature: Feature) -> list[str]:
    """Returns the class names, and refuses those that TFDS would change.

    It keeps them one to a line, strips each as it loads them, and drops blank ones.
    """
    names: list[str] = feature.info["names"]
    for name, count in Counter(names).items():
        if count > 1 or name != name.strip() or len(name.splitlines()) != 1:
            raise ValueError(
                f"feature {feature.key!r} has the class {name!r}, which TFDS would lose or change: "
                "its names must differ, be one line each, and not start or end with a space"
            )
    return names


def _connector(feature: Feature, is_deep: bool) -> tfds.features.FeatureConnector:
    if problem := _problem(feature):
        raise ValueError(f"feature {feature.key!r} {problem}, which TFDS cannot represent")
    shape = feature.shape[num_sequences(feature) :]
    if "names" in feature.info and not shape and feature.dtype is DType.int64:
        connector = tfds.features.ClassLabel(names=_class_names(feature))
    elif feature.info.get("media") == "Image":
        connector = tfds.features.Image(
            shape=(None, None, 3), dtype=np.uint16 if is_deep else np.uint8
        )
    elif is_bytes(feature):
        connector = tfds.features.Tensor(shape=shape, dtype=np.float64, encoding="bytes")
    else:
        dtype = np.str_ if feature.dtype is DType.string else feature.dtype.numpy.type
        connector = tfds.features.Tensor(shape=shape, dtype=dtype)
    for _ in range(num_sequences(feature)):
        connector = tfds.features.Sequence(connector)
    return connector


def features_of(record_type: RecordType, deep: Collection[str] = ()) -> tfds.features.FeaturesDict:
    """Describes the records. The images under the `deep` keys have 16 bits a channel.

    TFDS nests only dicts, so a tuple becomes a dict with the names in its keys.
    """

    def convert(tree: Tree) -> Value:
        if tree.kind == "feature":
            return _connector(record_type.features[tree.name], tree.name in deep)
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
