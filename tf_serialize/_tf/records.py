"""Datasets of the records in files, from stock ops: in the written order, or shuffled."""

from __future__ import annotations

import contextlib
import resource
import warnings
from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._format.shards import ShardFile, count_records, open_records, record_bytes
from tf_serialize._fs.storage import stock_ops_open, storage_of
from tf_serialize._native import system
from tf_serialize._native.passes import stretches
from tf_serialize._tf.chunks import ALL_OPEN_FILES_BYTES, Group, Groups
from tf_serialize._tf.evidence import marked
from tf_serialize._tf.graph import mapped
from tf_serialize._tfds_folder.folder import NO_CHECKSUM

_CHUNK_BYTES = 2 << 20
_MAX_CHUNK_RECORDS = 1024
# With no more files than this, each is opened on its own, so that an error can name it.
_FEW_FILES = 64
# Dealt shards that are no larger than this, each and in all, are read whole and then put in order.
_SMALL_SHARD_BYTES, _SMALL_OUTPUT_BYTES = 16 << 10, 128 << 20
_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_FILES = 16
_SHUFFLE_BLOCK_BYTES = 4 << 10
# What tf.data spends on an element, and on a string inside one, beyond their bytes.
_ELEMENT_OVERHEAD, _STRING_OVERHEAD = 400, 32


def chunk_size(each: int, open_files: int = 1) -> int:
    """Returns how many records of `each` bytes to read at a time."""
    size = min(_CHUNK_BYTES, ALL_OPEN_FILES_BYTES // open_files) // each
    return max(min(size, _MAX_CHUNK_RECORDS), 1)


def _with_records(files: Sequence[ShardFile]) -> list[ShardFile]:
    return [file for file in files if file.summary is None or file.summary.records]


def _plain_groups(
    files: Sequence[ShardFile], size: int, joins: bool, at_once: int = 1
) -> list[Group]:
    """Makes a group of each file. With `joins`, small neighbours that are alike share one."""
    lists: list[list[ShardFile]] = []
    room = 0
    for file in _with_records(files):
        last = lists[-1][0] if lists else None
        is_alike = last and last.manifest is file.manifest and last.compression == file.compression
        if not (joins and is_alike and file.stream_bytes <= room):
            lists.append([])
            room = _CHUNK_BYTES
        lists[-1].append(file)
        room -= file.stream_bytes
    sizes = [size if len(own) == 1 else count_records(own) or size for own in lists]
    return [
        Group(own, _showing_excess(own, own_size), at_once)
        for own, own_size in zip(lists, sizes, strict=True)
    ]


def _showing_excess(files: Sequence[ShardFile], size: int) -> int:
    """Returns a chunk size from `size` up that leaves room in the last chunk, where that matters.

    A file whose length is only listed may have more records, which then show in that room.
    """
    if any(file.summary and file.summary.crc32c == NO_CHECKSUM for file in files):
        count = count_records(files)
        while count and count % size == 0:
            size += 1
    return size


def _joins(files: Sequence[ShardFile]) -> bool:
    return len(files) > _FEW_FILES and count_records(files) is not None


def _allow_open_files(count: int) -> None:
    """Raises the process's limit on open files, so that it can open `count` more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed, most = count + system.num_open_files() + 64, system.max_open_files()
    if needed > most:
        raise OSError(
            f"reading in the written order opens all {count:,} shards at once, but a process may "
            f"open {most:,} files here. Raise `ulimit -n`, or read with shuffle=True"
        )
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * needed, most), hard))


def _dealt_groups(files: Sequence[ShardFile], joins: bool) -> list[Group]:
    """Groups files that got their records in turn. The written order needs all of them at once."""
    files, total = _with_records(files), sum(file.stream_bytes for file in files)
    small = min(_CHUNK_BYTES + len(files) * _SMALL_SHARD_BYTES, _SMALL_OUTPUT_BYTES)
    if files and joins and total <= small:
        return [Group(files, count_records(files) or 0, is_dealt=True)]
    _allow_open_files(len(files))
    if len(files) > _SHUFFLE_FILES and files[0].path.text.startswith("gs://"):
        warnings.warn(
            f"reading in the written order opens all {len(files):,} shards at once, and TensorFlow "
            "buffers 64 MiB of each on gs://. Use tfs.Reader, or shuffle=True",
            stacklevel=2,
        )
    size = chunk_size(record_bytes(files), len(files) or 1)
    # No record is given out before the last of them has been opened.
    return [Group([f], size, len(files), checks_version=f is files[-1]) for f in files]


def _groups_in_order(files: Sequence[ShardFile], size: int) -> list[Group]:
    groups, joins = [], _joins(files)
    plain = at = 0  # The files from `plain` up to `at` were not dealt to, and are in no group yet.
    while at < len(files):
        dealt = files[at].dealt_to
        if dealt:
            groups += _plain_groups(files[plain:at], size, joins)
            groups += _dealt_groups(files[at : at + dealt], joins)
            plain = at + dealt
        at += dealt or 1
    return groups + _plain_groups(files[plain:], size, joins)


def chunks_in_order(files: Sequence[ShardFile], size: int) -> tf.data.Dataset:
    """Returns vectors of records in the written order. Most have `size` of them."""
    groups = _groups_in_order(files, size)
    tables, widest = Groups(groups), max((group.at_once for group in groups), default=1)
    if widest == 1:
        return marked(tables.read(tf.data.Dataset.range(len(groups)), 1), batched=True)
    # A run is the groups that are open together: the first, how many, chunk size and records.
    runs, at = [], 0
    while at < len(groups):
        own = groups[at : at + groups[at].at_once]
        count = count_records([file for group in own for file in group.files])
        runs.append((at, len(own), own[0].size, 2**62 if count is None else count))
        at += len(own)

    @no_autograph
    def undeal(run: tf.Tensor) -> tf.data.Dataset:
        first, width, size, count = tf.unstack(run)

        @no_autograph
        def across(number: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
            # Only the last round is padded, and its padding comes last.
            return tf.reshape(tf.transpose(chunks), [-1])[: count - number * size * width]

        numbers = tf.data.Dataset.range(first, first + width)
        chunks = tables.read(numbers, width, widest <= _SHUFFLE_FILES)
        return chunks.padded_batch(width).enumerate().map(across)

    undealt = tf.data.Dataset.from_tensor_slices(tf.constant(runs, tf.int64)).flat_map(undeal)
    return marked(undealt, batched=True)


def written_records(files: Sequence[ShardFile]) -> tf.data.Dataset:
    """Returns the records of an output just written. Python reads what stock ops cannot."""
    if stock_ops_open(files[0].path) and not storage_of([files[0].path]).number:
        with contextlib.suppress(OSError):
            return chunks_in_order(files, chunk_size(record_bytes(files))).unbatch()

    def chunks() -> Iterator[list[bytes]]:
        opened = open_records(files)
        return map(opened.records, stretches(opened, 8 * _CHUNK_BYTES))

    spec = tf.TensorSpec([None], tf.string)
    return marked(tf.data.Dataset.from_generator(chunks, output_signature=spec), True).unbatch()


def shuffled_records(files: Sequence[ShardFile], each: int, seed: int | None) -> tf.data.Dataset:
    """Returns the records one by one, shuffled. `each` is a record's usual size."""
    at_once = min(len(files), _SHUFFLE_FILES)
    groups = _plain_groups(files, chunk_size(each, 4 * at_once), _joins(files), at_once)
    numbers = tf.data.Dataset.range(len(groups)).shuffle(len(groups) or 1, seed)
    # Reading in parallel keeps about six chunks for each open file.
    in_parallel = at_once > 1 and 6 * at_once * each <= ALL_OPEN_FILES_BYTES
    chunks = Groups(groups).read(numbers, at_once, in_parallel)
    count, block = count_records(files), _SHUFFLE_BLOCK_BYTES // each
    rows = max(_SHUFFLE_BYTES // (each + _ELEMENT_OVERHEAD), 2)
    if block >= 4 and (count is None or count > rows):
        # Small records would spend the memory on overhead, so most of it holds blocks of them.
        block_bytes = block * (each + _STRING_OVERHEAD) + _ELEMENT_OVERHEAD
        # A block is copied, or it would keep its whole chunk alive.
        blocks = chunks.rebatch(block).map(
            no_autograph(lambda b: tf.gather(b, tf.range(tf.size(b))))
        )
        chunks, rows = blocks.shuffle(_SHUFFLE_BYTES * 3 // 4 // block_bytes, seed), rows // 4
    return marked(chunks.unbatch().shuffle(min(rows, count or rows), seed), batched=False)


def rows_of(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Unbatches features, so that a row of one ragged dimension is a plain tensor."""
    rows = batches.unbatch()
    specs = tf.nest.flatten(rows.element_spec)
    if not any(isinstance(spec, tf.RaggedTensorSpec) and not spec.ragged_rank for spec in specs):
        return rows
    # `unbatch` leaves such a row packed, which `padded_batch` refuses. Any map unpacks it.
    return mapped(rows, lambda row: row)


def with_cardinality(dataset: tf.data.Dataset, count: int | None) -> tf.data.Dataset:
    return (
        dataset if count is None else dataset.apply(tf.data.experimental.assert_cardinality(count))
    )
