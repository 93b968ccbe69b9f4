"""Builds `Reader.dataset`: a range of numbers, mapped to batches by an op that has no state."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._columns.decoding import rows_in
from tf_serialize._columns.forms import Fillers
from tf_serialize._columns.rebuild import by_feature
from tf_serialize._native.decoder import requests_for
from tf_serialize._native.library import num_threads
from tf_serialize._native.passes import Order
from tf_serialize._native.records import Records, RecordSet
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Packer, Value
from tf_serialize._tf.evidence import marked
from tf_serialize._tf.graph import tf_dtype
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.lower import layout_of
from tf_serialize._tf.rebuild import finish, padded, rebuild
from tf_serialize._tf.records import rows_of, with_cardinality
from tf_serialize._tf.steps import mapped_in_turn


def _file_attributes(records: Records) -> dict[str, Value]:
    """Returns the attributes by which the op reopens the files in another process, if any."""
    if not isinstance(records, RecordSet):
        return {"paths": [], "index_paths": [], "files": []}
    paths, index_paths, numbers, storage = records.files
    return {"paths": paths, "index_paths": index_paths, "files": numbers, "storage": storage.number}


def _read_columns(
    records: Records,
    features: Mapping[str, Feature],
    order: Order,
    rows: range,
    number: tf.Tensor,
    epoch: tf.Tensor,
) -> list[Column]:
    requests = requests_for(list(features.values()))
    is_packed = any(feature.packing for feature in features.values())
    values, offsets, present = ops.tfs_read_batch(
        number,
        epoch,
        **_file_attributes(records),
        handle=records.handle,
        value_types=[tf_dtype(r.part.dtype) for r in requests],
        num_offsets=sum(r.num_offsets for r in requests),
        num_masks=sum(r.optional for r in requests),
        keys=[r.part.key for r in requests],
        layouts=[layout_of(r.part, r.num_offsets, r.optional) for r in requests],
        ranks=[len(r.shape or ()) for r in requests],
        dims=[size for r in requests for size in r.shape or ()],
        packings=[number for r in requests for number in r.packing] if is_packed else [],
        batch_size=rows.step,
        start=rows.start,
        shuffle=order.shuffle,
        seed=order.seed,
        part=order.part,
        num_parts=order.num_parts,
        keeps_parts=order.num_parts > 1 and isinstance(epoch, tf.Tensor),
    )
    for vector in [*offsets, *present]:
        vector.set_shape([None])
    levels, masks = iter(offsets), iter(present)
    columns = []
    for request, tensor in zip(requests, values, strict=True):
        tensor.set_shape([None, *(request.shape or ())])
        own = tuple(itertools.islice(levels, request.num_offsets))
        columns.append(Column(tensor, own, next(masks) if request.optional else None))
    return columns


def _epochs(seed: int) -> tf.data.Dataset:
    """Returns an endless Dataset of one epoch number: new at each pass, equal on all workers."""
    # Dataset.random would mix in the seed of `tf.random.set_seed`, in which workers may differ.
    numbers = tf.raw_ops.RandomDatasetV2(
        seed=seed,
        seed2=1,  # Two zeros would ask for a random seed.
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    first = tf.data.experimental.from_variant(numbers, tf.TensorSpec([], tf.int64)).take(1)
    repeated = first.flat_map(
        no_autograph(lambda epoch: tf.data.Dataset.from_tensors(epoch).repeat())
    )
    return with_cardinality(repeated, tf.data.INFINITE_CARDINALITY)


def batches_dataset(
    records: Records,
    features: Mapping[str, Feature],
    pack: Packer,
    fillers: Fillers,
    order: Order,
    new_epoch_each_pass: bool,
    rows: range,
    size: int | None,
    all_full: bool,
) -> tf.data.Dataset:
    """Returns a Dataset of the pass's `rows`, in batches of `size`, or single if that is None."""
    # Single rows are read in chunks, unless cutting those up would change them.
    chunked = size is None and not fillers and all(f.survives_unbatch for f in features.values())
    step = rows_in(256 << 10, records, features.values()) if chunked else size
    starts = rows[::step]
    # The batch dimension of the op's results, if they have one.
    shape = tf.TensorShape([] if step is None else [size if all_full else None])

    @no_autograph
    def read(number: tf.Tensor, epoch: tf.Tensor | int = order.epoch) -> Value:
        values = {}
        with tf.device(CPU):
            columns = _read_columns(records, features, order, starts, number, epoch)
            for feature, parts in by_feature(features.values(), columns):
                batch, present = parts[0].values, parts[feature.values_part].present
                if not feature.is_flat:
                    stored = {p.key: c for p, c in zip(feature.parts, parts, strict=True)}
                    batch = rebuild(feature, stored, present, shape.rank == 0)
                value = finish(feature, batch, present, shape)
                filler = fillers.get(feature.key)
                values[feature.key] = value if filler is None else padded(value, filler)
        return pack(values)

    # The range is the only source of the elements, so the tf.data service can divide it.
    numbers = tf.data.Dataset.range(len(starts))
    if new_epoch_each_pass:
        numbers = tf.data.Dataset.zip((numbers, _epochs(order.seed)))
    options = tf.data.Options()
    # Otherwise a checkpoint would hold the batches that are waiting in tf.data's buffers.
    options.experimental_symbolic_checkpoint = True
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    if fillers or not all(
        feature.is_flat or feature.shape == (None,) for feature in features.values()
    ):
        # Padding and rebuilding can take longer than the decoding, so they run in parallel too.
        dataset = numbers.map(read, num_threads(), deterministic=True)
    else:
        dataset = mapped_in_turn(numbers, read)
    dataset = dataset.with_options(options)
    # Keep the files open, so that each pass reuses the indexes that were loaded or built.
    dataset._tf_serialize_records = records
    dataset = marked(dataset, batched=step is not None)
    if not chunked:
        return dataset
    # The last chunk reaches to the end of the part, and so may hold a row that is to be dropped.
    dataset = rows_of(dataset).take(len(rows)) if all_full else rows_of(dataset)
    return with_cardinality(dataset, len(rows))
