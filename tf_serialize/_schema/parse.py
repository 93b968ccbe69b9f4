"""Parses records into a schema's features. It uses stock ops only."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from tf_serialize._graph import checked, lengths_of, shape_of, splits_of
from tf_serialize._masked import Masked
from tf_serialize._schema import decode
from tf_serialize._schema.decode import Lists
from tf_serialize._schema.feature import RAGGED, SPARSE, VARYING, Feature, known_size
from tf_serialize._schema.presence import KeyFinder
from tf_serialize._schema.rebuild import common_size, partition, rebuild_units


def _is_plain(feature: Feature) -> bool:
    """Whether a FixedLenFeature can do all the work."""
    return (
        feature.is_fixed
        and not (feature.masked or feature.sequence)
        and known_size(feature.shape) > 0
    )


def _plain(feature: Feature, values: tf.Tensor) -> tf.Tensor:
    if feature.encoding != "raw":
        return decode.from_list(values, feature.dtype)
    size = known_size(feature.shape) * feature.dtype.size
    problem = f"does not hold the {size} raw bytes that its shape in the schema needs"
    values = checked(values, tf.strings.length(values) == size, feature.key, problem)
    return tf.reshape(decode.from_raw(values, feature.dtype), [-1, *feature.shape])


def _group_steps(feature: Feature, steps: Any, rows: tf.Tensor, ragged_batch: bool) -> Any:
    """Turns a batch of steps into a batch of rows."""
    size = feature.shape[0]
    if feature.kind == RAGGED or ragged_batch:
        return partition(feature, steps, rows, size)
    lengths = lengths_of(rows)
    count = tf.size(lengths, tf.int64)
    if feature.kind == SPARSE:
        step = steps.indices[:, 0]
        row = tf.searchsorted(rows, step, side="right", out_type=tf.int64) - 1
        outer = tf.stack([row, step - tf.gather(rows, row)], 1)
        longest = tf.maximum(tf.reduce_max(lengths), size or 0)
        shape = tf.concat([[count, longest], steps.dense_shape[1:]], 0)
        return tf.SparseTensor(tf.concat([outer, steps.indices[:, 1:]], 1), steps.values, shape)
    if size is None:
        size = common_size(feature, lengths)
    else:
        steps = checked(steps, lengths == size, feature.key, f"does not have {size} steps")
    outer = tf.stack([count, tf.cast(size, tf.int64)])
    return tf.reshape(steps, tf.concat([outer, shape_of(steps)[1:]], 0))


def _insert_missing(feature: Feature, batch: Any, present: tf.Tensor) -> Any:
    """Spreads a batch of the present rows out, with zeros or nothing in the others."""
    seen = splits_of(tf.cast(present, tf.int64))
    if isinstance(batch, tf.RaggedTensor):
        return partition(feature, batch.values, tf.gather(batch.row_splits, seen), None)
    if isinstance(batch, tf.SparseTensor):
        rows = tf.gather(tf.where(present), batch.indices[:, 0])
        shape = tf.concat([shape_of(present), batch.dense_shape[1:]], 0)
        return tf.SparseTensor(tf.concat([rows, batch.indices[:, 1:]], 1), batch.values, shape)
    blank = tf.zeros(tf.concat([[1], shape_of(batch)[1:]], 0), batch.dtype)
    return tf.gather(tf.concat([blank, batch], 0), seen[1:] * tf.cast(present, tf.int64))


def _rebuild(feature: Feature, parsed: dict[str, Any], present: Any, single: bool) -> Any:
    def of_present_rows(splits: tf.Tensor) -> tf.Tensor:
        # A missing row holds nothing, so dropping its split moves no values.
        if present is None:
            return splits
        return tf.boolean_mask(splits, tf.concat([[True], present], 0))

    stored = {}
    for key in feature.stored:
        lists = parsed[key]
        splits = lists.values.row_splits if feature.sequence else of_present_rows(lists.row_splits)
        stored[key] = Lists(lists.flat_values, splits)
    stored[feature.values_key] = decode.decode_lists(feature, stored[feature.values_key])
    ragged_batch = feature.kind == VARYING and not single
    batch = rebuild_units(feature, stored, ragged_batch)
    if feature.sequence:
        rows = of_present_rows(parsed[feature.values_key].row_splits)
        batch = _group_steps(feature, batch, rows, ragged_batch)
    return batch if present is None else _insert_missing(feature, batch, present)


def _first_row(batch: Any) -> Any:
    if isinstance(batch, tf.RaggedTensor):
        return batch.values
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


def _with_static_shape(value: Any, shape: tuple[int | None, ...]) -> Any:
    if not isinstance(value, tf.RaggedTensor):
        value.set_shape(shape)
    elif shape[0] is not None:
        value.row_splits.set_shape([shape[0] + 1])
    if isinstance(value, tf.RaggedTensor):
        value.flat_values.set_shape((None, *shape[value.ragged_rank + 1 :]))
    return value


def parse_features(features: Collection[Feature], records: tf.Tensor) -> dict[str, Any]:
    """Parses a vector of records, or a scalar, into values by key."""
    single = records.shape.rank == 0
    records = tf.reshape(records, [1]) if single else tf.ensure_shape(records, [None])
    context: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    for feature in features:
        if _is_plain(feature):
            shape = () if feature.encoding == "raw" else feature.shape
            context[feature.key] = tf.io.FixedLenFeature(shape, feature.stored_dtype)
        else:
            for key, dtype in feature.stored.items():
                spec = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
                (lists if feature.sequence else context)[key] = spec
    # The parser of SequenceExamples refuses a context feature with no kind; this one does not.
    context = context and tf.io.parse_example(records, context)
    lists = lists and tf.io.parse_sequence_example(records, None, lists)[1]

    finder = functools.cache(lambda sequence: KeyFinder(records, sequence))
    values = {}
    for feature in features:
        parsed = lists if feature.sequence else context
        present = None
        if feature.masked:
            present = parsed[feature.values_key].row_lengths() > 0
            if _missing_looks_empty(feature):
                present |= finder(feature.sequence).has(feature.values_key)
        if _is_plain(feature):
            value = _plain(feature, parsed[feature.key])
        else:
            value = _rebuild(feature, parsed, present, single)
        if single:
            value = _with_static_shape(_first_row(value), feature.shape)
        else:
            value = _with_static_shape(value, (records.shape[0], *feature.shape))
        if present is not None:
            present.set_shape(records.shape)
            value = Masked(value, present[0] if single else present)
        values[feature.key] = value
    return values


def _missing_looks_empty(feature: Feature) -> bool:
    """Whether a row that is there can have an empty list, which the parser takes for none."""
    if feature.sequence:
        return not feature.shape[0]
    return feature.encoding != "raw" and not (feature.is_fixed and known_size(feature.shape))
