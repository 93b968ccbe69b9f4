"""Finds which records have a key. TensorFlow's parser cannot tell a missing list from an empty."""

from __future__ import annotations

import tensorflow as tf


def _field(messages: tf.Tensor, message_type: str, *names: str) -> list[tf.Tensor]:
    """Returns each field's values along a new last dimension, padded with "" to at least one."""
    _, values = tf.io.decode_proto(messages, message_type, list(names), [tf.string] * len(names))
    return list(values)


class KeyFinder:
    """Lists the keys of a batch's features, or of its feature lists."""

    def __init__(self, records: tf.Tensor, sequence: bool) -> None:
        field, message, entry, entry_message = (
            ("feature_lists", "FeatureLists", "feature_list", "FeatureListEntry")
            if sequence
            else ("context", "Features", "feature", "FeatureEntry")
        )
        # An Example's features are the same field as a SequenceExample's context.
        # The op refuses an empty batch, so one empty record goes along.
        records = tf.concat([records, [""]], 0)
        (maps,) = _field(records, "tensorflow.SequenceExample", field)
        (entries,) = _field(maps[:, 0], f"tensorflow.{message}", entry)
        keys, values = _field(entries, f"tensorflow.{message}.{entry_message}", "key", "value")
        self._keys = keys[..., 0]
        # A feature with no kind is missing, but a feature list with no steps is there.
        self._real = (entries if sequence else values[..., 0]) != ""

    def has(self, key: str) -> tf.Tensor:
        return tf.reduce_any(self._real & (self._keys == key), axis=1)[:-1]
