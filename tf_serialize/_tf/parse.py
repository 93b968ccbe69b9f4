"""Parses records into a schema's features. It uses stock ops only."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature, known_size
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value
from tf_serialize._tf import decode
from tf_serialize._tf.float64 import with_exact_values
from tf_serialize._tf.graph import checked, tf_dtype
from tf_serialize._tf.library import CPU
from tf_serialize._tf.presence import KeyFinder
from tf_serialize._tf.rebuild import finish, rebuild
from tf_serialize._tf.unpack import unpacked


def _is_plain(feature: Feature) -> bool:
    """Whether a FixedLenFeature can do all the work."""
    if feature.is_exact_float64 or feature.packing:
        return False
    return feature.is_flat and not feature.masked and known_size(feature.shape) > 0


def _plain(feature: Feature, values: tf.Tensor, may_misfit: bool) -> tf.Tensor:
    dtype = tf_dtype(feature.dtype)
    if feature.encoding != "raw":
        return decode.from_list(values, dtype, feature.key, may_misfit)
    size = known_size(feature.shape) * dtype.size
    problem = f"does not hold the {size} raw bytes that its shape in the schema needs"
    values = checked(values, tf.strings.length(values) == size, feature.key, problem)
    return tf.reshape(decode.from_raw(values, dtype), [-1, *feature.shape])


def _lists(parsed: tf.RaggedTensor) -> Column:
    return Column(parsed.flat_values, parsed.nested_row_splits)


def _part(feature: Feature, part: Feature, parsed: Mapping[str, Value], may_misfit: bool) -> Column:
    """Decodes one part of the feature from the parser's ragged tensors."""
    lists = _lists(parsed[part.key])
    if part.is_exact_float64:
        return with_exact_values(feature, lists, _lists(parsed[feature.exact_key]))
    return decode.decode_lists(part, lists, feature.key, may_misfit)


def _ragged_spec(dtype: tf.DType) -> tf.io.RaggedFeature:
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def _parse(
    features: Collection[Feature], records: tf.Tensor, rows: tf.TensorShape, may_misfit: bool
) -> dict[str, Value]:
    context: dict[str, Value] = {}
    lists: dict[str, Value] = {}
    for feature in features:
        if _is_plain(feature):
            shape = () if feature.encoding == "raw" else feature.shape
            context[feature.key] = tf.io.FixedLenFeature(shape, tf_dtype(feature.stored_dtype))
            continue
        specs = lists if feature.sequence else context
        for part in feature.parts:
            specs[part.key] = _ragged_spec(tf_dtype(part.stored_dtype))
        if feature.is_exact_float64:
            specs[feature.exact_key] = _ragged_spec(tf.string)
    # The parser of SequenceExamples refuses a context feature with no kind; this one does not.
    if context:
        context = tf.io.parse_example(records, context)
    if lists:
        lists = tf.io.parse_sequence_example(records, None, lists)[1]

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
            batch = _plain(feature, parsed[feature.key], may_misfit)
        elif feature.packing:
            stored = {part.key: _lists(parsed[part.key]) for part in feature.parts}
            batch = rebuild(feature, unpacked(feature, stored), present, rows.rank == 0)
        else:
            stored = {p.key: _part(feature, p, parsed, may_misfit) for p in feature.parts}
            batch = rebuild(feature, stored, present, rows.rank == 0)
        values[feature.key] = finish(feature, batch, present, rows)
    return values


def parse_features(
    record_type: RecordType, records: Value, may_misfit: bool = False
) -> dict[str, Value]:
    """Parses a vector of records, or a scalar, into values by key.

    `may_misfit` says that the records were not written with this type.
    """
    with tf.device(CPU):
        records = tf.convert_to_tensor(records, tf.string)
        if records.shape.rank not in (0, 1, None):
            raise ValueError(f"records must be a scalar or a vector, not {records.shape}")
        is_scalar = records.shape.rank == 0
        vector = tf.reshape(records, [1]) if is_scalar else tf.ensure_shape(records, [None])
        rows = records.shape if is_scalar else vector.shape
        return _parse(record_type.features.values(), vector, rows, may_misfit)


def _missing_looks_empty(feature: Feature) -> bool:
    """Whether a present row can have an empty list, which the parser cannot tell from none."""
    if feature.sequence:
        return not feature.shape[0]
    return feature.encoding != "raw" and not (feature.is_fixed and known_size(feature.shape))
