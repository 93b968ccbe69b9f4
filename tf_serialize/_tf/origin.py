"""Recovers the schema of a Dataset of records that one of our functions was mapped to make.

With it, `ds.map(serialize_example).apply(write_to(path))` reads back with its dtypes and shapes.
TensorFlow has no public view of a Dataset's steps, so this looks at private attributes. Whatever
it does not recognise gives None, and `read` then infers a schema from the records.
"""

from __future__ import annotations

import tensorflow as tf

from tf_serialize._model.record_type import RecordType
from tf_serialize._tf.serialize import record_type_made_by

# The steps that leave each record as it is.
_PASSES_RECORDS = {
    f"{name}Dataset"
    for name in (
        *("Batch", "ParallelBatch", "Unbatch", "Rebatch", "Restructured", "Prefetch", "Options"),
        *("Shuffle", "Take", "Skip", "Shard", "Repeat", "Filter"),
    )
}


def _producer(dataset: tf.data.Dataset) -> tf.Operation | None:
    """The op whose result a map step returns."""
    function = getattr(getattr(dataset, "_map_func", None), "function", None)
    outputs = list(getattr(function, "outputs", ()))
    if len(outputs) != 1:
        return None
    op = outputs[0].op
    while op.type == "Identity":
        op = op.inputs[0].op
    return op


def record_type_of_records(dataset: tf.data.Dataset) -> RecordType | None:
    while dataset is not None:
        step = type(dataset).__name__.lstrip("_")
        if step in ("MapDataset", "ParallelMapDataset"):
            op = _producer(dataset)
            if op is None:
                return None
            if op.type != "Placeholder":
                return record_type_made_by(op)
            if len(op.graph.inputs) != 1:
                return None
        elif step not in _PASSES_RECORDS:
            return None
        dataset = getattr(dataset, "_input_dataset", None)
    return None
