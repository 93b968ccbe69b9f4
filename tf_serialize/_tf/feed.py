"""Feeds a Dataset to the native writer, by the fastest way that gives the same records."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import tensorflow as tf

from tf_serialize._columns.source import Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.feature import RAGGED
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value
from tf_serialize._tf.encoder import BATCH, SINGLE, Encoder, Inputs
from tf_serialize._tf.graph import mapped
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.loop import Loop, run, run_stacked
from tf_serialize._tf.masked import unmasked
from tf_serialize._tf.ranks import Ranks
from tf_serialize._tf.slices import slices_of
from tf_serialize._tf.specs import values_spec

# The messages of the encoder begin with this, unlike those about files.
_ENCODER_ERROR = "feature "
# Takes the type that the records have, and returns the one to store with them.
StoredType = Callable[[RecordType | None], RecordType | None]


@dataclass(frozen=True)
class Feed:
    """A Dataset of features, and how each of its elements becomes records.

    Attributes:
      places: for each key, the place of its value among an element's flattened leaves.
      rows: the ops' attribute for one element.
      may_join: whether one call of the encoder may take several elements.
      replaces_map: whether this does the work of a map of the user's, which is left out.
    """

    dataset: tf.data.Dataset
    places: Mapping[str, int]
    encoder: Encoder
    rows: str
    may_join: bool = True
    replaces_map: bool = False

    def picked(self, element: Value) -> dict[str, Value]:
        leaves = tf.nest.flatten(element)
        return {key: leaves[place] for key, place in self.places.items()}


def _inputs(values: Mapping[str, Value]) -> Inputs:
    return {key: unmasked(key, value) for key, value in values.items()}


def can_stack(feed: Feed) -> bool:
    """Whether `Dataset.batch` takes the rows, and a batch of them gives the same records."""
    if feed.rows != SINGLE or not feed.may_join:
        return False
    for key, spec in feed.picked(feed.dataset.element_spec).items():
        spec, feature = values_spec(spec), feed.encoder.features[key]
        if feature.stores_shape:
            return False
        if not isinstance(spec, tf.RaggedTensorSpec):
            if not spec.shape.is_fully_defined():
                return False
        elif spec.ragged_rank == 0 and feature.kind != RAGGED:
            # Each such row passes for a dense one, but a batch of them is ragged.
            return False
    return True


def _without_unused_leaves(feed: Feed) -> Feed:
    """Drops the leaves that are not written, since they may be large or impossible to stack."""
    used = sorted(set(feed.places.values()))
    if len(used) == len(tf.nest.flatten(feed.dataset.element_spec)):
        return feed
    dataset = mapped(feed.dataset, lambda row: tuple(tf.nest.flatten(row)[place] for place in used))
    places = {key: used.index(place) for key, place in feed.places.items()}
    return replace(feed, dataset=dataset, places=places)


def for_each_element(
    feed: Feed, write: Callable[[Mapping[str, Value], str], tf.Tensor | int], loop: Loop
) -> None:
    """Calls `write` with the values by key and their `rows` mode, in batches where possible."""
    slices = slices_of(feed.dataset) if feed.may_join else None
    if slices and (feed.rows == BATCH if slices.batched else can_stack(feed)):
        slices.feed(feed.places, lambda batch: write(batch, BATCH))
        return
    if feed.rows == SINGLE:
        feed = _without_unused_leaves(feed)
    if can_stack(feed):
        run_stacked(feed.dataset, lambda batch: write(feed.picked(batch), BATCH), loop)
    else:
        # The writer gathers single rows into blocks, so nothing need be padded.
        loop(feed.dataset, lambda element: write(feed.picked(element), feed.rows))


def _write_features(feed: Feed, handle: int) -> None:
    """Encodes the features straight into frames."""

    def write(values: Mapping[str, Value], rows: str) -> tf.Tensor:
        arguments = feed.encoder.arguments(_inputs(values), rows)
        return ops.tfs_write_examples(writer=handle, **arguments)

    for_each_element(feed, write, run)


def write_records(records: Value, handle: int) -> tf.Tensor:
    with tf.device(CPU):
        return ops.tfs_write_records(tf.convert_to_tensor(records, tf.string), handle)


def _write_all_records(records: tf.data.Dataset, ranks: Ranks | None, handle: int) -> None:
    def write(batch: tf.Tensor) -> tf.Tensor:
        if ranks:
            ranks.watch(batch)
        return write_records(batch, handle)

    if slices := slices_of(records):
        slices.feed({"records": 0}, lambda batch: write(batch["records"]))
    elif records.element_spec.shape.rank == 0:
        run_stacked(records, write)
    else:
        run(records, write)


def _run_writer(writer: NativeWriter, write_all: Callable[[int], None], replaces_map: bool) -> None:
    """Calls `write_all` with the writer's handle, and raises the clearest error that there is."""
    try:
        writer.interruptibly(lambda: write_all(writer.handle))
    except tf.errors.OpError as error:
        own = writer.release()
        # A map reports a bad feature as TensorFlow's error, so its replacement does too.
        if replaces_map and str(own).startswith(_ENCODER_ERROR):
            raise
        # If the writer itself has failed, its own error is clearer than the graph's long one.
        raise own or error from None


def _count(dataset: tf.data.Dataset, rows_each: int | None) -> int | None:
    elements = int(dataset.cardinality())
    return elements * rows_each if elements >= 0 and rows_each is not None else None


def count_of(feed: Feed) -> int | None:
    """Returns the number of records, if the Dataset knows it."""
    specs = list(feed.picked(feed.dataset.element_spec).values())
    shape = values_spec(specs[0]).shape if specs else tf.TensorShape(None)
    return _count(feed.dataset, 1 if feed.rows == SINGLE else shape[0])


def records_source(records: tf.data.Dataset, encoder: Encoder | None, stored: StoredType) -> Source:
    """Writes a Dataset of records. `encoder` is the one that made them, if that is known."""
    found = encoder.record_type if encoder else None
    ranks = Ranks(found, encoder.unranked) if encoder and found and encoder.unranked else None
    known = None if ranks else stored(found)

    def write(writer: NativeWriter) -> RecordType | None:
        try:
            _run_writer(writer, partial(_write_all_records, records, ranks), replaces_map=False)
        except tf.errors.OpError:
            if ranks and ranks.error:
                raise ranks.error from None
            raise
        return stored(ranks.record_type()) if ranks else known

    return Source(write, _count(records, records.element_spec.shape.num_elements()), known)


def feed_source(feed: Feed, stored: StoredType = lambda found: found) -> Source:
    """Writes a Dataset of features."""
    if feed.encoder.unranked:
        # Only the records show the ranks, so they must be made before they are written.
        def serialize(element: Value) -> tf.Tensor:
            return feed.encoder.serialize(_inputs(feed.picked(element)), feed.rows)

        return records_source(mapped(feed.dataset, serialize), feed.encoder, stored)
    known = stored(feed.encoder.record_type)

    def write(writer: NativeWriter) -> RecordType | None:
        _run_writer(writer, partial(_write_features, feed), feed.replaces_map)
        return known

    return Source(write, count_of(feed), known)
