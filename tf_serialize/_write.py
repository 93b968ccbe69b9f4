"""Writes a whole source to an output."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tf_serialize._encodings import Encodings
from tf_serialize._files import filesystem as fs
from tf_serialize._files import records
from tf_serialize._files.filesystem import AnyPath
from tf_serialize._files.layout import Layout
from tf_serialize._files.locate import group_of
from tf_serialize._files.manifest import Manifest
from tf_serialize._files.options import DEFAULT_SHARD_BYTES, FileOptions
from tf_serialize._files.output import Output, Part, releasing
from tf_serialize._native.writer import NativeWriter
from tf_serialize._progress import progress_bar
from tf_serialize._schema.schema import Schema
from tf_serialize._sources import open_source
from tf_serialize._sources.huggingface import splits_of
from tf_serialize._sources.source import DataOptions, Source


def drain(
    source: Source, writer: NativeWriter, progress: bool | None, prefix: str = ""
) -> tuple[Part, Schema | None]:
    """Writes all of the source, and closes and releases the writer."""
    with releasing(writer), progress_bar(progress, source.num_records, writer.progress):
        schema = source.write(writer)
        return Part.close(writer, prefix), schema


def _write_all(
    targets: Mapping[AnyPath, Any], options: DataOptions, files: FileOptions, progress: bool | None
) -> list[Manifest]:
    """No output is committed until all are written."""
    with contextlib.ExitStack() as stack:
        outputs = []
        for path in targets:
            outputs.append(Output(path, files))
            stack.callback(outputs[-1].transaction.end)
        written = [
            drain(open_source(data, options), output.open_writer(), progress)
            for output, data in zip(outputs, targets.values(), strict=True)
        ]
        return [
            o.commit([part], schema) for o, (part, schema) in zip(outputs, written, strict=True)
        ]


def write(
    data: Any,
    path: AnyPath,
    *,
    batched: bool | None = None,
    encodings: Encodings = None,
    sequences: Iterable[str] = (),
    columns: Iterable[str] | None = None,
    fill_nulls: bool | Mapping[str, Any] | None = None,
    num_shards: int | None = None,
    shard_bytes: int = DEFAULT_SHARD_BYTES,
    compression: str | None = None,
    compression_level: int | None = None,
    index: bool = False,
    overwrite: bool = False,
    sync: bool = True,
    progress: bool | None = None,
    csv_options: Mapping[str, Any] | None = None,
) -> Any:
    """Writes data as TFRecord files, all or nothing.

    Args:
      data: a `tf.data.Dataset` of features or of ready records; NumPy arrays, or an iterable of
        batches of them; Arrow data, such as a pandas or Polars frame; a Hugging Face dataset; or
        the paths of Parquet, Arrow, CSV, NumPy or TFRecord files.
      path: a folder for shards, or one file if it ends in `.tfrecord` or `.tfrecords`, with or
        without `.gz`.
      batched: whether a Dataset's elements are batches. A scalar feature proves that they are not.
      encodings: "raw" or "list" for all numeric features, or a dict from key to either.
      sequences: the keys to store as feature lists. With any, records are SequenceExamples.
      columns: the keys to write. The others are not read.
      fill_nulls: what goes in place of a null inside a list: True for the type's zero, or a dict
        from key to value.
      num_shards: deals the records to this many shards in turn.
      shard_bytes: without `num_shards`, the most that a shard holds before compression.
      compression: "gzip", "zlib" or None.
      compression_level: 0 to 9. The default is 6.
      index: also writes each record's offset and size.
      overwrite: replaces an earlier output, once the new one is whole.
      sync: waits until the files are on the disk.
      progress: whether to show a bar. By default, a long write shows one on a terminal.
      csv_options: arguments for DuckDB's `read_csv`.

    Returns:
      The manifest, with `num_records`, `files` and `schema`. A Hugging Face source with splits
      gives a folder for each inside `path`, and a dict of manifests.
    """
    file_options = FileOptions(
        num_shards=num_shards,
        shard_bytes=shard_bytes,
        compression=compression,
        compression_level=compression_level,
        index=index,
        overwrite=overwrite,
        sync=sync,
    )
    options = DataOptions.of(batched, encodings, sequences, columns, fill_nulls, csv_options)
    path = fs.normalize(path)
    splits = splits_of(data)
    if splits is None:
        return _write_all({path: data}, options, file_options, progress)[0]
    folder = Layout.of(path)
    if folder.is_single_file:
        raise ValueError(f"the source has the splits {', '.join(splits)}, so name a folder")
    targets: dict[AnyPath, Any] = {
        fs.join(folder.path, name): split for name, split in splits.items()
    }
    return dict(zip(splits, _write_all(targets, options, file_options, progress), strict=True))


def write_to(path: AnyPath, **options: Any) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """Returns a function for `Dataset.apply`, which writes at once with `write`'s options.

    `apply` then returns the written records, read from the files.
    """

    def apply(dataset: tf.data.Dataset) -> tf.data.Dataset:
        manifest = write(dataset, path, **options)
        written = records.chunks_in_order([group_of(manifest)]).unbatch()
        return records.with_cardinality(written, manifest.num_records)

    return apply
