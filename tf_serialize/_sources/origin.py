"""Recovers the schema of a Dataset of records that one of our functions was mapped to make.

With it, `ds.map(serialize_example).apply(write_to(path))` reads back with its dtypes and shapes.
TensorFlow has no public view of a Dataset's steps, so this looks at private attributes. Whatever
it does not recognise gives None, and `read` then infers a schema from the records.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tensorflow as tf

from tf_serialize._schema.feature import Feature
from tf_serialize._schema.schema import Schema
from tf_serialize._serialize import Origin, origin_of

# The steps that leave each record as it is.
_PASSES_RECORDS = {
    f"{name}Dataset"
    for name in (
        *("Batch", "ParallelBatch", "Unbatch", "Rebatch", "Restructured", "Prefetch", "Options"),
        *("Shuffle", "Take", "Skip", "Shard", "Repeat", "Filter"),
    )
}


def _schema_of(origin: Origin) -> Schema | None:
    try:
        features = {
            key: replace(
                Feature.from_spec(key, spec, origin.batched),
                encoding=origin.encodings[key],
                sequence=key in origin.sequences,
            )
            for key, spec in origin.specs.items()
        }
    except ValueError:
        return None
    # Only a Schema stores shapes, so these records lack them.
    if any(feature.stores_shape for feature in features.values()):
        return None
    return Schema(origin.tree.pack(features))


def _producer(dataset: Any) -> tf.Operation | None:
    """The op whose result a map step returns."""
    function = getattr(getattr(dataset, "_map_func", None), "function", None)
    outputs = list(getattr(function, "outputs", ()))
    if len(outputs) != 1:
        return None
    op = outputs[0].op
    while op.type == "Identity":
        op = op.inputs[0].op
    return op


def schema_of_records(dataset: Any) -> Schema | None:
    while dataset is not None:
        step = type(dataset).__name__.lstrip("_")
        if step in ("MapDataset", "ParallelMapDataset"):
            op = _producer(dataset)
            if op is None:
                return None
            if op.type != "Placeholder":
                origin = origin_of(op)
                return _schema_of(origin) if isinstance(origin, Origin) else origin
            if len(op.graph.inputs) != 1:
                return None
        elif step not in _PASSES_RECORDS:
            return None
        dataset = getattr(dataset, "_input_dataset", None)
    return None
