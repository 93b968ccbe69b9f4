"""Writes a whole source to an output."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.encodings import Encodings
from tf_serialize._model.optional import is_instance
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Value, flatten
from tf_serialize._native.writer import NativeWriter
from tf_serialize._sources import holds_arrow, looked_into, open_source, splits_in
from tf_serialize._sources.numpy import selected_leaves
from tf_serialize._store.layout import Layout
from tf_serialize._store.locate import locate
from tf_serialize._store.options import DEFAULT_SHARD_BYTES, FileOptions
from tf_serialize._store.output import RedoError, Source, Staged, open_output
from tf_serialize._store.paths import AnyPath, FilePath, to_path
from tf_serialize._verbs.progress import progress_bar
from tf_serialize._verbs.schema import Manifest, declared_in, public_manifest

if TYPE_CHECKING:
    from tf_serialize._tf.graph import Dataset


def _needs_the_ops(value: object) -> bool:
    is_composite = is_instance(value, "tensorflow", "RaggedTensor", "SparseTensor")
    return is_composite or is_instance(value, "tf_serialize._tf.masked", "Masked")


def holds_composite_tensors(data: Value) -> bool:
    return any(map(_needs_the_ops, flatten(data)[0].values())) and not holds_arrow(data)


def source_of(data: Value, options: DataOptions) -> Source:
    if is_instance(data, "tensorflow", "data.Dataset"):
        from tf_serialize._tf.source import dataset_source

        return dataset_source(data, options)
    if options.batched is not False and holds_composite_tensors(data):
        from tf_serialize._tf.source import tensors_source

        return tensors_source(*selected_leaves(data, options), options)
    return open_source(data, options)


def drain(
    source: Source,
    folder: FilePath,
    files: FileOptions,
    progress: bool | None,
    prefix: str = "",
    writer: NativeWriter | None = None,
) -> tuple[Staged, RecordType | None]:
    """Writes all of the source into the hidden folder, and releases the writer."""
    writer = writer or files.open_writer(folder, prefix)
    try:
        with progress_bar(progress, source.num_records, writer.progress):
            try:
                record_type = source.write(writer)
                return Staged.close(writer, prefix), record_type
            except RedoError as error:
                redo, first_try = error.source, Staged.close(writer, prefix)
    finally:
        writer.release()
    return drain(
        redo(lambda: first_try.open(folder, files)), folder, files, progress, f"{prefix}again-"
    )


def _write_all(
    targets: Mapping[FilePath, Value],
    options: DataOptions,
    files: FileOptions,
    progress: bool | None,
) -> list[Manifest]:
    """No output is committed until all are written."""
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(open_output(path, files)) for path in targets]
        written = [
            drain(source_of(data, options), output.transaction.folder, output.options, progress)
            for output, data in zip(outputs, targets.values(), strict=True)
        ]
        return [
            public_manifest(output.commit([staged], record_type))
            for output, (staged, record_type) in zip(outputs, written, strict=True)
        ]


def write(
    data: Value,
    path: AnyPath,
    *,
    batched: bool | None = None,
    encodings: Encodings = None,
    sequences: Iterable[str] = (),
    columns: Iterable[str] | None = None,
    fill_nulls: bool | Mapping[str, Value] | None = None,
    num_shards: int | None = None,
    shard_bytes: int = DEFAULT_SHARD_BYTES,
    compression: str | None = None,
    compression_level: int | None = None,
    index: bool = False,
    overwrite: bool = False,
    sync: bool = True,
    progress: bool | None = None,
    csv_options: Mapping[str, Value] | None = None,
    schema: Value = None,
    single_file: bool = False,
) -> Any:  # A Manifest, or a dict of them. A union would make every caller check which.
    """Writes data as TFRecord files, all or nothing.

    Args:
      data: a `tf.data.Dataset` of features or of ready records; NumPy arrays; Arrow data, such as
        a pandas or Polars frame; an iterable of rows or of batches; a Hugging Face dataset; the
        paths of Parquet, Arrow, CSV, JSON Lines, NumPy or TFRecord files; or a folder of images
        or sounds.
      path: a folder for shards, or one file if it ends in `.tfrecord` or `.tfrecords`, with or
        without `.gz`.
      batched: whether a Dataset or an iterable yields batches. A scalar proves that it does not.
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
      schema: a `Schema`, a `pyarrow.Schema`, a `tf.io` feature spec, or a dict from some of the
        keys to a dtype or `(dtype, shape)`. A value that does not fit is an error.
      single_file: writes one file, whatever the path is called.

    Returns:
      The manifest, with `num_records`, `files` and `schema`. A source that has splits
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
        single_file=single_file,
    )
    options = DataOptions(
        batched, encodings, sequences, columns, fill_nulls, csv_options, declared_in(schema)
    )
    data = looked_into(data)
    target, splits = to_path(path), splits_in(data)
    if splits is None:
        return _write_all({target: data}, options, file_options, progress)[0]
    if single_file or Layout.of(target).is_single_file:
        raise ValueError(f"the source has the splits {', '.join(splits)}, so name a folder")
    targets = {target / name: split for name, split in splits.items()}
    is_new = target.is_local and not target.exists()
    try:
        return dict(zip(splits, _write_all(targets, options, file_options, progress), strict=True))
    finally:
        # A failed write leaves the folder that was made for its splits empty.
        with contextlib.suppress(OSError):
            if is_new:
                os.rmdir(target.text)


def write_to(path: AnyPath, **options: Value) -> Callable[[Dataset], Dataset]:
    """Returns a function for `Dataset.apply`, which writes at once with `write`'s options.

    `apply` then returns the written records, read from the files.
    """

    def apply(dataset: Dataset) -> Dataset:
        from tf_serialize._tf import records

        manifest = write(dataset, path, **options)
        written = records.chunks_in_order(locate([to_path(path)])).unbatch()
        return records.with_cardinality(written, manifest.num_records)

    return apply
