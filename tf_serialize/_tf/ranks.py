"""Learns, from the records being written, the ranks that their graph did not know."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tf_serialize._schema.feature import DENSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._tf.graph import lengths_of


class Ranks:
    """Finds the unknown ranks from the lengths of the shapes that the records store."""

    def __init__(self, record_type: RecordType, unranked: frozenset[str]) -> None:
        self._type = record_type
        self._features = [record_type.features[key] for key in sorted(unranked)]
        self._ranks: dict[str, int] = {}
        self._num_rows = 0
        # The error is kept, because TensorFlow wraps what `_note` raises in a long message.
        self.error: ValueError | None = None
        for feature in self._features:
            # The stock parser takes the absent shape of a missing row for that of a scalar.
            if feature.masked:
                raise ValueError(
                    f"feature {feature.key!r} has missing rows and an unknown rank; set one with "
                    "tf.ensure_shape"
                )

    def watch(self, records: tf.Tensor) -> None:
        """Adds ops to the graph that look at these records."""
        records = tf.reshape(records, [-1])
        found = []
        for feature in self._features:
            spec = {feature.shape_key: tf.io.RaggedFeature(tf.int64)}
            if feature.sequence:
                shapes = tf.io.parse_sequence_example(records, None, spec)[1][feature.shape_key]
                rows = shapes.value_rowids()
            else:
                shapes = tf.io.parse_example(records, spec)[feature.shape_key]
                rows = tf.range(tf.size(records))
            found.append(tf.stack([rows, lengths_of(shapes.nested_row_splits[-1])]))
        tf.numpy_function(self._note, [tf.size(records), *found], [])

    def _note(self, num_rows: np.ndarray, *found: np.ndarray) -> list[np.ndarray]:
        for feature, (rows, ranks) in zip(self._features, found, strict=True):
            if feature.sequence:
                # The stored shape is that of a step, and the steps are one more dimension.
                ranks = ranks + 1
            if not len(ranks):
                continue
            first = self._ranks.setdefault(feature.key, int(ranks[0]))
            (others,) = np.nonzero(ranks != first)
            if len(others):
                self.error = ValueError(
                    f"feature {feature.key!r}, row {self._num_rows + int(rows[others[0]])}: it has "
                    f"rank {ranks[others[0]]}, but earlier rows have rank {first}. Give all rows "
                    "one rank, as with tf.reshape"
                )
                raise self.error
        self._num_rows += int(num_rows)
        return []

    def record_type(self) -> RecordType | None:
        """Returns the type with the ranks that were found, or None if any is still unknown."""
        if len(self._ranks) < len(self._features):
            return None
        return self._type.map(self._ranked)

    def _ranked(self, feature: Feature) -> Feature:
        if feature.key not in self._ranks:
            return feature
        shape = (None,) * self._ranks[feature.key]
        return replace(feature, shape=shape, kind=DENSE).with_ragged_batches()
