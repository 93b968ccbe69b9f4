"""Datasets of the records in files, from stock ops.

Records travel in chunks, since each step that tf.data takes for a single record costs about as
much as reading it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import resource
from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_serialize._model.optional import no_autograph
from tf_serialize._store.shards import ShardFile, count_records, open_records
from tf_serialize._store.storage import stock_path, storage_of

_CHUNK_BYTES = 2 << 20
_MAX_CHUNK_RECORDS = 1024
_ALL_OPEN_FILES_BYTES = 32 << 20
_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_FILES = 16
# What tf.data spends on an element beyond its bytes.
_ELEMENT_OVERHEAD = 1024


def _record_bytes(files: Sequence[ShardFile]) -> int:
    count = count_records(files)
    return sum(file.stream_bytes for file in files) // count + 1 if count else 32 << 10


def chunk_size(files: Sequence[ShardFile], open_files: int = 1) -> int:
    size = min(_CHUNK_BYTES, _ALL_OPEN_FILES_BYTES // open_files) // _record_bytes(files)
    return max(min(size, _MAX_CHUNK_RECORDS), 1)


def _chunks_of_file(
    size: int, open_files: int, path: tf.Tensor, compression: tf.Tensor, count: tf.Tensor
) -> tf.data.Dataset:
    buffer_size = max(min(256 << 10, _ALL_OPEN_FILES_BYTES // open_files), 4096)
    # The raw op, because tf.data.TFRecordDataset adds a step for each record.
    variant = tf.raw_ops.TFRecordDataset(
        filenames=path, compression_type=compression, buffer_size=buffer_size
    )
    chunks = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string)).batch(size)
    if count is None:
        return chunks

    # The reader's own errors do not name the file, and it takes some damage for the file's end.
    # So any failure ends the file, and the records are counted.
    @no_autograph
    def check(number: tf.Tensor, chunk: tf.Tensor) -> tf.Tensor:
        complete = tf.size(chunk, tf.int64) == tf.minimum(count - number * size, size)
        advice = "is damaged or could not be read to its end; `tf-serialize verify` says where"
        with tf.control_dependencies([tf.raw_ops.Assert(condition=complete, data=[path, advice])]):
            return tf.identity(chunk)

    # A file that cannot be opened would be retried for ever, so that is tried first, unguarded.
    opening = tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1).batch(1).skip(1)
    ending = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
    guarded = opening.concatenate(chunks.ignore_errors()).concatenate(ending)
    return guarded.take((count + size - 1) // size).enumerate().map(check)


def _interleave(
    files: Sequence[ShardFile],
    size: int,
    at_once: int,
    shuffle: bool = False,
    seed: int | None = None,
) -> tf.data.Dataset:
    counted = count_records(files) is not None
    table = tf.data.Dataset.from_tensor_slices(
        (
            [os.fsencode(file.path.text) for file in files],
            [file.compression or "" for file in files],
            tf.constant([file.summary.records if file.summary else 0 for file in files], tf.int64),
        )
    )

    @no_autograph
    def open_file(path: tf.Tensor, compression: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
        return _chunks_of_file(size, at_once, path, compression, count if counted else None)

    if shuffle:
        table = table.shuffle(len(files), seed)
    if at_once == 1:
        return table.flat_map(open_file)
    parallel = tf.data.AUTOTUNE if at_once <= _SHUFFLE_FILES else None
    return table.interleave(open_file, at_once, 1, parallel, True if parallel else None)


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = count + len(os.listdir("/proc/self/fd")) + 64
    if needed > hard:
        raise OSError(
            f"reading in the written order opens all {count:,} shards at once, but a process may "
            f"open {hard:,} files here. Raise `ulimit -n`, or read with shuffle=True"
        )
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * needed, hard), hard))


def _undeal(files: Sequence[ShardFile]) -> tf.data.Dataset:
    """Takes a chunk from each shard, and reads across them."""
    _allow_open_files(len(files))
    size = chunk_size(files, len(files))
    total = count_records(files)

    @no_autograph
    def across(number: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
        # Only the last round is padded, and its padding comes last.
        return tf.reshape(tf.transpose(chunks), [-1])[: total - number * size * len(files)]

    return _interleave(files, size, len(files)).padded_batch(len(files)).enumerate().map(across)


def chunks_in_order(files: Sequence[ShardFile], size: int | None = None) -> tf.data.Dataset:
    """Returns vectors of records in the written order. Unless they were dealt, each has `size`."""
    parts = []
    while files:
        dealt = files[0].dealt_to
        count = dealt or next((i for i, file in enumerate(files) if file.dealt_to), len(files))
        run, files = files[:count], files[count:]
        parts.append(_undeal(run) if dealt else _interleave(run, size or chunk_size(run), 1))
    return functools.reduce(tf.data.Dataset.concatenate, parts)


def written_records(files: Sequence[ShardFile]) -> tf.data.Dataset:
    """The output has been committed, so where stock ops cannot read it, Python does."""
    if stock_path(files[0].path) and not storage_of([files[0].path]).number:
        with contextlib.suppress(OSError):
            return chunks_in_order(files).unbatch()

    def chunks() -> Iterator[list[bytes]]:
        opened, count = open_records(files), count_records(files) or 0
        step = opened.rows_in(8 * _CHUNK_BYTES)
        return (opened.records(range(n, min(n + step, count))) for n in range(0, count, step))

    spec = tf.TensorSpec([None], tf.string)
    return tf.data.Dataset.from_generator(chunks, output_signature=spec).unbatch()


def shuffled_records(files: Sequence[ShardFile], seed: int | None) -> tf.data.Dataset:
    at_once = min(len(files), _SHUFFLE_FILES)
    chunks = _interleave(files, chunk_size(files, 4 * at_once), at_once, True, seed)
    buffer_size = max(_SHUFFLE_BYTES // (_record_bytes(files) + _ELEMENT_OVERHEAD), 2)
    return chunks.unbatch().shuffle(min(buffer_size, count_records(files) or buffer_size), seed)


def with_cardinality(dataset: tf.data.Dataset, count: int | None) -> tf.data.Dataset:
    return (
        dataset if count is None else dataset.apply(tf.data.experimental.assert_cardinality(count))
    )
