"""Restores exact float64 from its two keys, and checks that they agree. It uses stock ops only."""

from __future__ import annotations

import functools
from dataclasses import replace

import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature, known_size
from tf_serialize._tf.decode import cast, decode_lists, from_raw
from tf_serialize._tf.graph import checked, lengths_of


def _rounds_to(exact: tf.Tensor, rounded: tf.Tensor) -> tf.Tensor:
    """Whether `exact` rounds to `rounded` in float32, keeping denormals, which a cast flushes."""
    step = tf.constant(2.0**-149, tf.float64)
    expected = tf.where(
        tf.abs(exact) < 2.0**-126,
        tf.math.rint(exact / step) * step,
        tf.cast(tf.cast(exact, tf.float32), tf.float64),
    )
    return (expected == rounded) | (tf.math.is_nan(exact) & tf.math.is_nan(rounded))


def _merged(
    rounded: Column[tf.Tensor],
    exact: Column[tf.Tensor],
    has_exact: tf.Tensor,
    key: str,
    problem: str,
) -> tf.Tensor:
    """Widens the rounded values, and replaces those of each row that has exact ones."""
    values = cast(rounded.values, tf.float64, key)
    # These index first the rows, then their steps if any, then their values.
    places = tf.where(has_exact)[:, 0]
    exact_lengths = list(map(lengths_of, exact.offsets))
    exact_lengths[0] = tf.gather(exact_lengths[0], places)
    for level, lengths in zip(rounded.offsets, exact_lengths, strict=True):
        starts, limits = tf.gather(level, places), tf.gather(level, places + 1)
        starts = checked(starts, limits - starts == lengths, key, problem)
        places = tf.ragged.range(starts, limits).flat_values
    agrees = _rounds_to(exact.values, tf.gather(values, places))
    updates = checked(exact.values, agrees, key, problem)
    return tf.tensor_scatter_nd_update(values, places[:, None], updates)


def _casts_to(values: tf.Tensor, rounded: tf.Tensor) -> tf.Tensor:
    """Whether a plain cast of all the float64 gives these bits, without flushing a denormal."""
    plain = tf.cast(values, tf.float32)
    is_same = tf.bitcast(plain, tf.int32) == tf.bitcast(rounded, tf.int32)
    return tf.reduce_all(is_same & ((plain == 0) == (values == 0)))


def _exact_lists(feature: Feature, stored: Column[tf.Tensor], problem: str) -> Column[tf.Tensor]:
    sizes, size = tf.strings.length(stored.values), known_size(feature.block_shape)
    has_one_size = feature.is_fixed and size > 0
    is_whole = sizes == size * tf.float64.size if has_one_size else sizes % tf.float64.size == 0
    is_single = lengths_of(stored.offsets[-1]) <= 1
    strings = checked(stored.values, tf.concat([is_whole, is_single], 0), feature.key, problem)
    if not has_one_size:
        part = replace(feature.parts[feature.values_part], encoding="raw")
        return decode_lists(part, Column(strings, stored.offsets), feature.key)
    # These need not be joined first, which saves a copy.
    *rows, units = stored.offsets
    return Column(tf.reshape(from_raw(strings, tf.float64), [-1]), (*rows, units * size))


def with_exact_values(
    feature: Feature, rounded: Column[tf.Tensor], stored: Column[tf.Tensor]
) -> Column[tf.Tensor]:
    """Makes float64 of the feature's `rounded` lists, and of those `stored` under its exact key."""
    problem = (
        f"does not agree with its exact values in `{feature.exact_key}`. tfs.Reader names the file "
        "and the record. To read only the float32 values, give the feature the dtype float32 in "
        "`schema`"
    )
    exact, has_exact = _exact_lists(feature, stored, problem), lengths_of(stored.offsets[0]) > 0
    merge = functools.partial(_merged, rounded, exact, has_exact, feature.key, problem)
    if feature.sequence:
        return Column(merge(), rounded.offsets)

    # Most batches have exact values in all rows or in none, and then no value need be moved.
    # Only one of these two casts has values to work on in such a batch.
    count = tf.minimum(tf.size(exact.values), tf.size(rounded.values))
    widened = tf.cast(rounded.values[count:], tf.float64)
    is_plain = _casts_to(exact.values[:count], rounded.values[:count])
    is_plain &= _casts_to(widened, rounded.values[count:])
    in_all = is_plain & tf.reduce_all(exact.offsets[0] == rounded.offsets[0])
    in_none = is_plain & ~tf.reduce_any(has_exact)
    way = tf.where(in_all, 0, tf.where(in_none, 1, 2))
    values = tf.switch_case(way, [lambda: exact.values, lambda: widened, merge])
    return Column(values, rounded.offsets)
