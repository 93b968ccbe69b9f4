"""Reads files with stock ops, in chunks of records that are checked before they are given out.

Each step that tf.data takes for a single record costs about as much as reading it, hence the
chunks. Opening a file costs as much as hundreds of records, so many small files are opened as one
*group*, which is one chunk. Any other file is a group of its own.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._format.manifest import Manifest
from tf_serialize._format.shards import ShardFile, count_records
from tf_serialize._tf.graph import asserted

ALL_OPEN_FILES_BYTES = 32 << 20
# A chunk's tag is its group's number, followed by its own number in this many bits.
_CHUNK_BITS = 40


class Group(NamedTuple):
    files: Sequence[ShardFile]
    size: int  # The records in a chunk.
    at_once: int = 1  # How many groups are open together.
    is_dealt: bool = False  # Whether its files were written round-robin.
    checks_version: bool = True


def _file_checksums(manifest: Manifest) -> str:
    """Returns the files' checksums in the manifest's order. An append only extends the string."""
    checksums = []
    for shard in manifest.shards:
        checksums.append(shard.crc32c)
        if shard.seek_size:
            checksums.append(shard.seek_crc32c)
    return "".join(f"{crc:08x}" for crc in checksums)


def _starts_with(text: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(text, 0, tf.strings.length(start)) == start


def _from_variant(variant: tf.Tensor) -> tf.data.Dataset:
    """Wraps a raw op's dataset of strings. TensorFlow's own classes add a step for each record."""
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


class Groups:
    """Reads groups of files. They are described in tables, so the graph's size is constant."""

    def __init__(self, groups: Sequence[Group]) -> None:
        files = [file for group in groups for file in group.files]
        self._is_counted = count_records(files) is not None
        self._paths = tf.constant([os.fsencode(file.path.text) for file in files], tf.string)
        self._compressions = tf.constant([g.files[0].compression or "" for g in groups], tf.string)
        manifests = {id(file.manifest): file.manifest for file in files if file.manifest}
        places = {key: place for place, key in enumerate(manifests)}
        versions = [
            (os.fsencode(m.layout.manifest_path.text), m.head or b"?", _file_checksums(m).encode())
            for m in manifests.values()
        ]
        self._versions = tf.constant(versions, tf.string, [len(versions), 3])
        ends = itertools.accumulate(len(group.files) for group in groups)
        # `_open` and `_check` unpack these rows, and give each number its name.
        rows = [
            (
                end - len(group.files),
                end,
                count_records(group.files) or 0,
                group.size,
                max(min(256 << 10, ALL_OPEN_FILES_BYTES // group.at_once), 4096),
                len(group.files) if group.is_dealt else 1,
                places.get(id(group.files[0].manifest), -1) if group.checks_version else -1,
            )
            for group, end in zip(groups, ends, strict=True)
        ]
        self._table = tf.constant(np.array(rows, np.int64).reshape(-1, 7))

    def read(
        self, numbers: tf.data.Dataset, at_once: int | tf.Tensor, in_parallel: bool = False
    ) -> tf.data.Dataset:
        """Returns the chunks of these groups, taking one from each open group in turn."""
        chunks = numbers.interleave(
            no_autograph(lambda number: self._open(number)),
            cycle_length=at_once,
            num_parallel_calls=tf.data.AUTOTUNE if in_parallel else None,
            deterministic=True if in_parallel else None,
        )
        return chunks.map(no_autograph(lambda *x: self._check(*x))) if self._is_counted else chunks

    def _open(self, group: tf.Tensor) -> tf.data.Dataset:
        first, end, count, size, buffer_size, *_ = tf.unstack(tf.gather(self._table, group))
        paths, compression = self._paths[first:end], tf.gather(self._compressions, group)
        records = tf.raw_ops.TFRecordDataset(
            filenames=paths, compression_type=compression, buffer_size=buffer_size
        )
        chunks = _from_variant(records).batch(size)
        if not self._is_counted:
            return chunks
        # The reader's own errors do not name the file, and it takes some damage for the file's end.
        # So errors are dropped, and the chunks counted. The tags limit how often it tries again.
        num_chunks, first_tag = (count + size - 1) // size, group * (1 << _CHUNK_BITS)
        tags = tf.data.Dataset.range(first_tag, first_tag + num_chunks)
        guarded = tf.data.Dataset.zip((tags, chunks)).ignore_errors()
        # Only a group that falls short gets this far. A file that cannot be opened then says why.
        opening = tf.raw_ops.FixedLengthRecordDataset(
            filenames=paths, header_bytes=0, record_bytes=1, footer_bytes=0, buffer_size=1
        )
        nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        ending = _from_variant(opening).batch(1).concatenate(nothing)
        guarded = guarded.concatenate(tf.data.Dataset.zip((tf.data.Dataset.range(-1, 0), ending)))
        return tf.data.Dataset.zip((tags, guarded.take(num_chunks)))

    def _check(self, tag: tf.Tensor, tagged: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        found_tag, chunk = tagged
        row = tf.gather(self._table, tag // (1 << _CHUNK_BITS))
        first, end, count, size, _, ways, version = tf.unstack(row)
        number = tag % (1 << _CHUNK_BITS)
        expected = tf.minimum(count - number * size, size)
        is_whole = (found_tag == tag) & (tf.size(chunk, tf.int64) == expected)

        def first_or_faulty() -> tf.Tensor:
            same = tf.cond(version < 0, lambda: chunk, lambda: self._same_version(version, chunk))
            others = tf.strings.format(", or one of the {} files after it,", end - first - 1)
            name = tf.gather(self._paths, first) + tf.where(end - first > 1, others, "")
            advice = "is damaged or could not be read to its end; `tf-serialize verify` says where"
            whole = asserted(same, is_whole, name, advice)
            # Round-robin files were read one after the other. This restores the written order.
            rows = tf.range(tf.size(whole, tf.int64))
            file = rows % ways
            start = file * (expected // ways) + tf.minimum(file, expected % ways)
            return tf.gather(whole, start + rows // ways)

        return tf.cond(is_whole & (number > 0), lambda: chunk, first_or_faulty)

    def _same_version(self, version: tf.Tensor, chunk: tf.Tensor) -> tf.Tensor:
        """Returns the chunk, or fails if the manifest no longer lists the opened files."""
        if not len(self._versions):
            return chunk
        path, head, checksums = tf.unstack(tf.gather(self._versions, version))
        text = tf.io.read_file(path)

        def after_a_change() -> tf.Tensor:
            listed = tf.strings.regex_replace(text, r'(?s).*?(?:"crc32c": "(\w{8})"|$)', r"\1")
            advice = "has changed: the output was overwritten since `read` was called"
            return asserted(chunk, _starts_with(listed, checksums), path, advice)

        return tf.cond(_starts_with(text, head), lambda: chunk, after_a_change)
