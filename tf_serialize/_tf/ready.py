"""Writes a Dataset of ready records, with their schema if one of our functions made them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import tensorflow as tf

from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._schema.feature import Feature, known_size
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import check_keys
from tf_serialize._tf.encoder import AUTO, BATCH, SINGLE, Encoder
from tf_serialize._tf.evidence import NO_EVIDENCE
from tf_serialize._tf.feed import Feed, feed_source, records_source
from tf_serialize._tf.graph import asserted, mapped
from tf_serialize._tf.origin import Origin, origins_of, serializing_map

_HAS_SCALAR = (
    "this Dataset is taken for batches, but a feature is a scalar, so its map makes one record of "
    "each element. Map serialize_single_example for that, and leave out batched=True"
)


def _is_batched(origin: Origin, records: tf.data.Dataset, options: DataOptions) -> bool | None:
    """Whether the values that a call was given are batches, by the evidence or else the option."""
    if origin.batched is None:
        return options.batched
    if options.batched and not origin.call.has_evidence and origin.added_rank <= 0:
        # No later step batches the records, so the option refers to the map's input. It overrides
        # the steps before the map, as it does for a Dataset of features.
        return True
    # The option may also refer to the records themselves, which a later step batches or unbatches.
    if options.batched not in (None, origin.batched, bool(records.element_spec.shape.rank)):
        if origin.batched:
            raise ValueError(
                "batched=False, but this Dataset shows that its records are made from batches. "
                "Leave the option out, or map serialize_single_example for one record an element"
            )
        raise ValueError(
            "batched=True, but each element of this Dataset is serialized as one row. Leave the "
            "option out"
        )
    return origin.batched


def _redone_for_rows(records: tf.data.Dataset, origin: Origin) -> Feed:
    """Returns a Feed that replaces a map which mistakes rows for batches."""
    feed = serializing_map(records)
    if feed is None:
        raise ValueError(
            "this Dataset's elements are rows, but its map takes their first dimension for a "
            "batch. Map serialize_single_example, or serialize_single_sequence_example, instead"
        )
    return replace(feed, encoder=origin.call.encoders[False], rows=SINGLE)


def _with_rank(records: tf.data.Dataset, rank: int, problem: str) -> tf.data.Dataset:
    def check(element: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(asserted(element, tf.rank(element) == rank, problem), [None] * rank)

    return mapped(records, check)


def _check_declared(found: Feature, given: Feature) -> None:
    sizes = [known_size(feature.shape) for feature in (found, given) if feature.is_flat]
    differ = len(set(sizes)) > 1 and found.encoding == given.encoding
    if differ or found.stored_dtype != given.stored_dtype:
        raise ValueError(
            f"feature {found.key!r} is {describe(found)}, but in the schema it is {describe(given)}"
        )


def _stored_type(known: RecordType | None, options: DataOptions) -> RecordType | None:
    """Returns the type to store with the records. `known` is the one that their map gave them."""
    if declared := options.schema:
        if not declared.is_whole:
            raise ValueError(
                "ready records are not converted, so `schema` must describe them whole"
            )
        for key, found in known.features.items() if known else ():
            _check_declared(found, declared.features.get(key, found))
        known = declared.record_type
    if not options.class_names:
        return known
    if known is None:
        raise ValueError("nothing is known of these records, so `class_names` needs a `schema`")
    check_keys("class_names", options.class_names, known.features)
    return known.map(options.with_class_names)


def ready_source(records: tf.data.Dataset, options: DataOptions) -> Source:
    origins, rank = origins_of(records), records.element_spec.shape.rank
    if None in origins and rank is not None and options.batched not in (None, rank > 0):
        raise ValueError(
            f"batched={options.batched}, but this Dataset yields "
            f"{'batches of' if rank else 'single'} records. Leave the option out"
        )
    stored = partial(_stored_type, options=options)
    encoders: list[Encoder | None] = []
    # Where the kernel looks for a scalar, only the rank of the records shows what it has found.
    # This holds the rank that they must then have, with the message for any other.
    expected: set[tuple[int, str]] = set()
    for origin in origins:
        if origin is None:
            encoders.append(None)
            continue
        batched = _is_batched(origin, records, options)
        if batched is None and origin.call.rows == BATCH:
            raise ValueError(NO_EVIDENCE)
        if batched is False and origin.call.rows != SINGLE:
            return feed_source(_redone_for_rows(records, origin), stored)
        if origin.call.rows == AUTO and batched:
            expected.add((origin.added_rank + 1, _HAS_SCALAR))
        elif origin.call.rows == AUTO:
            expected.add((origin.added_rank, NO_EVIDENCE))
        encoders.append(origin.call.encoders[bool(batched)])
    if len(expected) > 1 or any(encoder != encoders[0] for encoder in encoders):
        encoders = [None]
    if len(expected) == 1:
        records = _with_rank(records, *expected.pop())
    if feed := serializing_map(records):
        return feed_source(feed, stored)
    return records_source(records, encoders[0], stored)
