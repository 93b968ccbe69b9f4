"""Turns a tf.data.Dataset, or one batch of tensors, into a source for `write`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import tensorflow as tf

from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._schema.structure import Tree, Value, flatten, select
from tf_serialize._tf.declared import as_arrays, as_declared, declared_type
from tf_serialize._tf.encoder import BATCH, SINGLE, Encoder, Inputs
from tf_serialize._tf.evidence import NO_EVIDENCE, shows_batches
from tf_serialize._tf.feed import Feed, feed_source, write_records
from tf_serialize._tf.graph import asserted
from tf_serialize._tf.masked import Masked, masked
from tf_serialize._tf.ready import ready_source
from tf_serialize._tf.specs import STAND_IN_RANK, lacks_rank, record_type_of, with_rank
from tf_serialize._tf.tensors import filled_tensor

__all__ = ["dataset_source", "tensors_source", "write_records"]


def _chosen_places(element_spec: Value, options: DataOptions) -> tuple[dict[str, int], Tree]:
    """Returns the place of each column to write among an element's leaves, and their structure."""
    keys, tree = flatten(element_spec)
    kept = tree
    if options.columns is not None:
        kept = tree.keep(select("columns", options.columns, keys)) or tree
    numbers = list(range(len(tf.nest.flatten(element_spec))))
    places, _ = flatten(tf.nest.pack_sequence_as(element_spec, numbers))
    return flatten(kept.pack(places))[0], kept


def _requiring_a_scalar(inputs: Inputs, keys: list[str]) -> Inputs:
    """Fails when it runs unless one of these values is a scalar, which proves that it is a row."""
    has_scalar = tf.reduce_min([tf.rank(inputs[key].values) for key in keys]) == 0
    first = inputs[keys[0]]
    return {
        **inputs,
        keys[0]: replace(first, values=asserted(first.values, has_scalar, NO_EVIDENCE)),
    }


def _features_feed(dataset: tf.data.Dataset, options: DataOptions) -> Feed:
    places, tree = _chosen_places(dataset.element_spec, options)
    leaves = tf.nest.flatten(dataset.element_spec)
    specs = {key: leaves[place] for key, place in places.items()}
    # A column that is left out is evidence all the same.
    shown = shows_batches(dataset) if options.batched is None else options.batched
    rankless = [key for key, spec in specs.items() if lacks_rank(spec)]
    needs_scalar = shown is None and not options.rows_by_default
    if needs_scalar and not rankless:
        raise ValueError(NO_EVIDENCE)
    batched, unranked = bool(shown), set()
    for key in rankless:
        given = options.schema.features.get(key)
        if given is None or key in options.schema.any_shape:
            unranked.add(key)
            specs[key] = with_rank(specs[key], STAND_IN_RANK, batched)
        else:
            specs[key] = with_rank(specs[key], len(given.shape), batched)
    found = record_type_of(tree.pack(specs), batched)
    final = declared_type(found, options)

    def convert(inputs: Inputs) -> Inputs:
        if needs_scalar:
            inputs = _requiring_a_scalar(inputs, rankless)
        return as_declared(found, final, options, inputs)

    encoder = Encoder.of_schema(final, frozenset(unranked))
    return Feed(dataset, places, encoder, BATCH if batched else SINGLE, convert)


def dataset_source(dataset: tf.data.Dataset, options: DataOptions) -> Source:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("this Dataset never ends; remove repeat(), or add take()")
    options.refuse("a Dataset", "fill_nulls", "csv_options")
    spec = dataset.element_spec
    if not (isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string):
        return feed_source(_features_feed(dataset, options))
    options.refuse("a Dataset of ready records", "encodings", "sequences", "columns")
    return ready_source(dataset, options)


def tensors_source(values: Mapping[str, Value], tree: Tree, options: DataOptions) -> Source:
    """Writes one batch that holds ragged, sparse or masked tensors."""
    # TensorFlow's own conversion would drop masks, and round Python floats to float32.
    tensors, infos = {}, {}
    for key, value in values.items():
        if (
            isinstance(value, Masked)
            and key in options.named_fills
            and value.values.shape.rank == 1
        ):
            value = as_arrays(value)
        if isinstance(value, Masked):
            tensors[key] = value
        else:
            column, infos[key] = filled_tensor(key, value, options)
            tensors[key] = masked(column)
    dataset = tf.data.Dataset.from_tensors(tree.pack(tensors))
    source = dataset_source(dataset, replace(options, batched=True, columns=None, fill_nulls=None))
    assert source.record_type
    final = source.record_type.map(lambda f: replace(f, info=f.info or infos.get(f.key, {})))
    return Source(lambda writer: source.write(writer) and final, source.num_records, final)
