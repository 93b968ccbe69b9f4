"""Gives float64 the form in which TFDS keeps it exactly: `Tensor(encoding="bytes")`.

The encoding "raw" is that form, except in a `Sequence`, which needs a bytes value for each item.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_serialize._columns.source import Source
from tf_serialize._format.shards import ShardFile, open_records
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._tf.source import write_records

_BATCH_RECORDS = 64


def is_bytes(feature: Feature) -> bool:
    return feature.dtype is DType.float64 and feature.encoding != "list"


def num_sequences(feature: Feature) -> int:
    """A Tensor can have one unknown dimension itself, and then needs no item to be cut out."""
    return 0 if is_bytes(feature) and feature.ragged_rank == 1 else feature.ragged_rank


def _convert(example: tf.train.Example, feature: Feature) -> None:
    stored = example.features.feature
    key = f"{feature.key}/ragged_flat_values" if num_sequences(feature) else feature.key
    if feature.encoding == "raw":
        (content,) = stored[key].bytes_list.value
    elif f"{key}/float64" in stored:
        (content,) = stored[f"{key}/float64"].bytes_list.value
        del stored[f"{key}/float64"]
    else:
        content = np.array(stored[key].float_list.value, "<f8").tobytes()
    items = [content]
    if num_sequences(feature):
        size = 8 * math.prod(n for n in feature.shape[feature.ragged_rank :] if n)
        items = [content[start : start + size] for start in range(0, len(content), size)]
    stored[key].CopyFrom(tf.train.Feature(bytes_list=tf.train.BytesList(value=items)))


def converted(files: Sequence[FilePath], count: int, record_type: RecordType) -> Source | None:
    """Returns the files' records in TFDS's form, or None if they have it already.

    Records that were copied from other files have not been given the encoding "raw".
    """
    features = [
        feature
        for feature in record_type.features.values()
        if is_bytes(feature) and (feature.encoding != "raw" or num_sequences(feature))
    ]

    def convert(record: bytes) -> bytes:
        example = tf.train.Example.FromString(record)
        for feature in features:
            _convert(example, feature)
        return bytes(example.SerializeToString(deterministic=True))

    def write(writer: NativeWriter) -> RecordType:
        records = open_records([ShardFile(path, None) for path in files])
        for start in range(0, count, _BATCH_RECORDS):
            batch = records.records(range(start, min(start + _BATCH_RECORDS, count)))
            write_records(list(map(convert, batch)), writer.handle)
        return record_type

    return Source(write) if features else None
