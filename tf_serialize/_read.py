"""Reads an output, or another tool's TFRecord files, as parsed features."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from tf_serialize._files import infer, records
from tf_serialize._files.locate import Paths, locate
from tf_serialize._graph import no_autograph
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.schema import Schema
from tf_serialize._structure import flatten, select


def _names(names: str | Iterable[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def _parser(schema: Schema, columns: list[str] | None, label: Any) -> tuple[Schema, Callable]:
    """Returns the part of the schema to parse, and the function that parses it."""
    keys = schema._features.keys()
    labels = select("label", _names(label), keys)
    inputs = (set(keys) if columns is None else select("columns", columns, keys)) - labels
    if not inputs:
        raise ValueError("`columns` and `label` leave no feature to read as input")
    if columns is not None:
        schema = schema._keep(inputs | labels)
    schema = schema._map(Feature.with_ragged_batches)
    if label is None:
        return schema, schema.parse
    input_tree, label_tree = schema._tree.keep(inputs), schema._tree.keep(labels)

    @no_autograph
    def parse(serialized: tf.Tensor) -> tuple[Any, Any]:
        assert input_tree and label_tree
        values, _ = flatten(schema.parse(serialized))
        one_label = isinstance(label, str) and label in values
        return input_tree.pack(values), values[label] if one_label else label_tree.pack(values)

    return schema, parse


def read(
    path: Paths,
    *,
    batch_size: int | None = None,
    columns: str | Iterable[str] | None = None,
    label: str | Iterable[str] | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    schema: Schema | None = None,
) -> tf.data.Dataset:
    """Returns the data in TFRecord files, parsed. The Dataset uses stock ops only.

    Args:
      path: an output of `write`, or any TFRecord file, folder or pattern, or a list of those.
      batch_size: the records in a batch, or None for single rows.
      columns: the keys to parse. The name of a nested dict stands for all that it holds.
      label: a key, or several. Elements are then `(the other features, the label)`.
      shuffle: shuffles across and within shards, anew in each epoch.
      seed: makes the shuffle repeatable.
      drop_remainder: drops a last, smaller batch.
      schema: parses with this. Otherwise files that have no stored schema are first read whole
        to infer one.
    """
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"`batch_size` must be at least 1, not {batch_size}")
    if not isinstance(schema, Schema | None):
        raise TypeError(
            f"`schema` is a tfs.Schema, such as Schema.from_spec makes, not {type(schema).__name__}"
        )
    groups = locate(path)
    files = [file for group in groups for file in group.files]
    for file in files:
        file.check_size()
    wanted = None if columns is None else _names(columns)
    schema = schema or infer.stored_schema(files)
    if schema is None:
        summaries = infer.survey(files)
        keys = None if wanted is None else wanted + _names(label)
        schema = infer.infer_schema(summaries, records.count_records(files) or 0, keys)
    schema, parse = _parser(schema, wanted, label)

    count = records.count_records(files)
    size = batch_size or records.chunk_size(files)
    drop = drop_remainder and batch_size is not None
    if shuffle:
        batches = records.shuffled_records(files, seed).batch(size, drop)
    else:
        chunk = size * max(records.chunk_size(files) // size, 1)
        batches = records.chunks_in_order(groups, chunk).rebatch(size, drop)
    if batch_size is None and not all(f.survives_unbatch for f in schema._features.values()):
        dataset = batches.unbatch().map(parse, tf.data.AUTOTUNE, deterministic=True)
    else:
        dataset = batches.map(parse, tf.data.AUTOTUNE, deterministic=True)
        dataset = dataset.prefetch(2) if batch_size else dataset.prefetch(2).unbatch()
    if count is not None and batch_size:
        count = count // size if drop else -(-count // size)
    options = tf.data.Options()
    # Sharding by file would break the written order and the known cardinality.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return records.with_cardinality(dataset, count).with_options(options)
