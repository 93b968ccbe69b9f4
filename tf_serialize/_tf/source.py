"""Turns a tf.data.Dataset into a source for `write`.

The sink decides its schema, as that of any source. If the elements then fit as they are, the loop
over them stays in the graph. Otherwise they go through the sink, which costs about twice the CPU.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import tensorflow as tf

from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, flatten, or_none, select
from tf_serialize._sources.batch import Batch
from tf_serialize._sources.rows import RowBuffer
from tf_serialize._sources.sink import Sink
from tf_serialize._tf.encoder import BATCH, SINGLE, Encoder
from tf_serialize._tf.evidence import NO_EVIDENCE, shows_batches
from tf_serialize._tf.feed import (
    Feed,
    can_stack,
    count_of,
    feed_source,
    for_each_element,
    write_records,
)
from tf_serialize._tf.graph import asserted, mapped
from tf_serialize._tf.loop import run_eagerly
from tf_serialize._tf.ready import ready_source
from tf_serialize._tf.specs import STAND_IN_RANK, feature_of, lacks_rank, with_rank

__all__ = ["dataset_source", "write_records"]


def _places(element_spec: Value) -> tuple[dict[str, int], Tree]:
    """Returns the place of each key among an element's leaves, and their structure."""
    specs, tree = flatten(element_spec, lambda _, spec: spec)
    numbers = list(range(len(tf.nest.flatten(element_spec))))
    places, _ = flatten(tf.nest.pack_sequence_as(element_spec, numbers))
    return {key: places[key] for key in specs}, tree


def _requiring_a_scalar(dataset: tf.data.Dataset, places: list[int]) -> tf.data.Dataset:
    """Adds a run-time check that one of these leaves is a scalar, and so the element a row."""

    def check(element: Value) -> Value:
        leaves = tf.nest.flatten(element)
        has_scalar = tf.reduce_min([tf.rank(leaves[place]) for place in places]) == 0
        leaves[places[0]] = asserted(leaves[places[0]], has_scalar, NO_EVIDENCE)
        return tf.nest.pack_sequence_as(element, leaves)

    return mapped(dataset, check)


def _features_feed(dataset: tf.data.Dataset, sink: Sink) -> Feed:
    """Returns a Feed of the selected columns, with the types that they have in the Dataset."""
    (places, tree), options = _places(dataset.element_spec), sink.options
    if options.columns is not None and not options.shared_growth:
        select("columns", options.columns, places)
    places = {key: places[key] for key in sink.growth.select(places)}
    leaves = tf.nest.flatten(dataset.element_spec)
    unranked = frozenset(key for key, place in places.items() if lacks_rank(leaves[place]))
    # Columns that are left out still help to tell rows from batches.
    shown = shows_batches(dataset) if options.batched is None else options.batched
    if shown is None and not unranked:
        raise ValueError(NO_EVIDENCE)
    if shown is None:
        dataset = _requiring_a_scalar(dataset, sorted(places[key] for key in unranked))
    batched, features = bool(shown), {}
    for key, place in places.items():
        spec = (
            with_rank(leaves[place], STAND_IN_RANK, batched) if key in unranked else leaves[place]
        )
        features[key] = feature_of(key, spec, batched)
    return Feed(
        dataset, places, Encoder(features, tree, False, unranked), BATCH if batched else SINGLE
    )


def _seen(features: Mapping[str, Feature], tree: Tree) -> Seen:
    """Returns the features unmasked: the sink marks missing rows later, as it may fill them."""
    return Seen({key: replace(f, masked=False) for key, f in features.items()}, (), tree)


def _fits_as_it_is(sink: Sink, found: Feature, is_ranked: bool) -> bool:
    """Whether the graph can write a feature: no value of it must be cast, checked or filled."""
    options, key = sink.options, found.key
    if key in options.class_names or sink.growth.json_around(key):
        return False
    if found.masked and (key in options.named_fills or key in options.schema.required):
        return False
    if is_ranked:
        return sink.takes_as_is(found) and not sink.growth.target(key).within
    return not (options.shared_growth or key in options.earlier or key in sink.growth.features)


def _write_in_graph(feed: Feed, sink: Sink, writer: NativeWriter) -> Outcome:
    found, unranked = feed.encoder.features, feed.encoder.unranked
    assert feed.encoder.tree
    sink.observe(_seen(found, feed.encoder.tree), "the Dataset")
    sink.end(found, [key for key, feature in found.items() if feature.masked], 0)
    final = sink.finish(absent_is_empty=False)
    assert isinstance(final, RecordType)
    stored = final.map(
        lambda f: replace(
            found[f.key], encoding=f.encoding, sequence=f.sequence, position=f.position
        )
    )
    encoder = Encoder.of_schema(stored, unranked)
    ranked = feed_source(replace(feed, encoder=encoder)).write(writer)
    if not (unranked and isinstance(ranked, RecordType)):
        return ranked and final
    return final.map(lambda f: ranked.features[f.key] if f.key in unranked else f)


def _write_through_sink(feed: Feed, sink: Sink, writer: NativeWriter) -> Outcome:
    tree, rows = feed.encoder.tree, RowBuffer(sink, writer)
    assert tree

    def packed(values: Mapping[str, Value]) -> Value:
        return tree.pack(or_none(values))

    def write(values: Mapping[str, Value], mode: str) -> int:
        before = writer.progress()[1]
        if mode == BATCH:
            Batch.observed(packed(values), sink, "the Dataset").append_to(writer)
        elif rows.add(packed(values)):
            rows.flush()
        return writer.progress()[1] - before

    # A row that is held as Python values can be neither sparse nor Masked.
    is_plain = not any(f.masked or f.kind == SPARSE for f in feed.encoder.features.values())
    if feed.rows == SINGLE and not (is_plain or can_stack(feed)):
        feed = replace(feed, dataset=feed.dataset.batch(1), rows=BATCH)
    for_each_element(feed, write, run_eagerly)
    rows.flush()
    return sink.finish(absent_is_empty=False)


def _features_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    sink = Sink(options)
    feed = _features_feed(dataset, sink)
    found, tree, unranked = feed.encoder.features, feed.encoder.tree, feed.encoder.unranked
    assert tree
    # Only the elements can show a rank that the graph does not know.
    later = unranked | {key for key in found if sink.growth.json_around(key)}
    ranked = {key: feature for key, feature in found.items() if key not in later}
    sink.observe(_seen(ranked, tree.with_leaves_at(sink.growth.json)), "the Dataset")
    if not later:
        sink.growth.check_options()

    def write(writer: NativeWriter) -> Outcome:
        fits = all(_fits_as_it_is(sink, f, key in ranked) for key, f in found.items())
        is_complete = options.schema.features.keys() | options.named_fills.keys() <= found.keys()
        return (_write_in_graph if fits and is_complete else _write_through_sink)(
            feed, sink, writer
        )

    return Source(write, count_of(feed), None if later else sink.growth.record_type())


def dataset_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("this Dataset never ends; remove repeat(), or add take()")
    options.refuse("a Dataset", "csv_options", "text")
    spec = dataset.element_spec
    if not (isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string):
        return _features_source(dataset, options)
    options.refuse("a Dataset of ready records", "encodings", "sequences", "columns", "fill_nulls")
    return ready_source(dataset, options)
