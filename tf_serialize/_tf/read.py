"""Builds `read`'s Dataset, from stock ops only."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._columns.forms import Fillers
from tf_serialize._format.shards import ShardFile, count_records, record_bytes
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Packer, Value
from tf_serialize._tf import records
from tf_serialize._tf.parse import parse_features
from tf_serialize._tf.rebuild import padded


def parsed_dataset(
    files: Sequence[ShardFile],
    record_type: RecordType,
    pack: Packer,
    defaults: Fillers,
    batch_size: int | None,
    shuffle: bool,
    seed: int | None,
    drop_remainder: bool,
    is_declared: bool,
) -> tf.data.Dataset:
    @no_autograph
    def parse(serialized: tf.Tensor) -> Value:
        values = parse_features(record_type, serialized, is_declared)
        return pack(values | {key: padded(values[key], filler) for key, filler in defaults.items()})

    count, each = count_records(files), record_bytes(files)
    size = batch_size or records.chunk_size(each)
    drop = drop_remainder and batch_size is not None
    if shuffle:
        batches = records.shuffled_records(files, each, seed).batch(size, drop)
    else:
        chunk = size * max(records.chunk_size(each) // size, 1)
        batches = records.chunks_in_order(files, chunk).rebatch(size, drop)
    if batch_size is None and not all(f.survives_unbatch for f in record_type.features.values()):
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
