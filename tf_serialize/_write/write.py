"""Writes a whole source to an output."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from tf_serialize._columns.options import DataOptions
from tf_serialize._format import manifest as stored
from tf_serialize._format.shards import count_records, shards_of
from tf_serialize._fs.storage import AnyPath, StorageOptions, to_path
from tf_serialize._read.schema import declared_in, public_manifest, stored_manifest
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.structure import Value
from tf_serialize._sources import looked_into, splits_in
from tf_serialize._write.destination import WHOLE, Outputs, open_destination
from tf_serialize._write.draining import appending, drain, drain_splits, source_of
from tf_serialize._write.options import DEFAULT_SHARD_BYTES, FileOptions

if TYPE_CHECKING:
    from tf_serialize._tf.graph import Dataset

# These options tell how to read a source, so only `write` has them.
FOR_SOURCES = ("csv_options", "text", "map")


def sorted_options(
    given: Mapping[str, Value], caller: str, lacks: Collection[str] = ()
) -> tuple[DataOptions, FileOptions]:
    """Divides `write`'s options into those for the data and those for the files.

    It refuses a misspelt option, and those in `lacks`. The error names `caller`.
    """
    known = set(inspect.signature(write).parameters).difference(["data", "path", *lacks])
    if unknown := given.keys() - known:
        name = min(unknown)
        nearest = "".join(f". Did you mean {n!r}?" for n in get_close_matches(name, known, 1))
        raise TypeError(f"{caller} has no option {name!r}{nearest}")

    def given_for(kind: type) -> dict[str, Value]:
        return {field.name: given[field.name] for field in fields(kind) if field.name in given}

    for_data = given_for(DataOptions)
    for_data["schema"] = declared_in(given.get("schema"))
    return DataOptions(**for_data), FileOptions(**given_for(FileOptions))


def results(manifests: Mapping[str, stored.Manifest]) -> Any:
    """Returns the result of a write: a public manifest, or a dict with one for each split."""
    public = {name: public_manifest(manifest) for name, manifest in manifests.items()}
    return public.get(WHOLE, public)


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
    text: str | None = None,
    map: Callable[[dict[str, Value]], Value] | None = None,
    schema: Value = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    single_file: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    splits: Mapping[str, float] | None = None,
    split_by: str | None = None,
    append: bool = False,
    metadata: Mapping[str, Value] | None = None,
    storage_options: StorageOptions = None,
) -> Any:  # A Manifest, or a dict of them. A union would make every caller check which.
    """Writes data as TFRecord files, all or nothing.

    Args:
      data: a `tf.data.Dataset` of features or of ready records; NumPy arrays; Arrow data, such as
        a pandas or Polars frame; an iterable of rows or of batches; a Hugging Face dataset; a
        `Reader`; the paths of Parquet, Arrow, CSV, JSON, tar, NumPy or TFRecord files; or a folder
        of images or sounds, which may be a zip.
      path: a folder for shards, or one file if it ends in `.tfrecord`, `.tfrecords`, `.tfrec` or
        `.record`, with or without `.gz`.
      batched: whether a Dataset or an iterable yields batches, where nothing else shows that.
      encodings: "raw" or "list" for all numeric features, or a dict from key to either.
      sequences: the keys to store as feature lists. With any, records are SequenceExamples.
      columns: the keys to write. The others are not read.
      fill_nulls: what goes in place of a null inside a list: True for the type's zero, or a dict
        from key to value.
      num_shards: deals the records to this many shards in turn.
      shard_bytes: without `num_shards`, the most that a shard holds before compression.
      compression: "gzip", "zlib" or None.
      compression_level: 0 to 9. The default is 5.
      index: also writes each record's offset and size.
      overwrite: replaces an earlier output, once the new one is whole.
      sync: waits until the files are on the disk.
      progress: whether to show a bar. By default, a long write shows one on a terminal.
      csv_options: arguments for DuckDB's `read_csv`.
      text: reads files as plain text. "lines" makes a row of each line, and "files" of each file.
      map: gets each batch of the source as a dict, and returns the batch to write. `columns`
        chooses what it gets, and the other options apply to what it returns.
      schema: a `Schema`, a `pyarrow.Schema`, a `tf.io` feature spec, or a dict from some of the
        keys to a dtype, `(dtype, shape)` or "json". A value that does not fit is an error.
      class_names: a dict from the key of an integer feature to the name of each of its classes.
      single_file: writes one file, whatever the path is called.
      shuffle: shuffles all the rows uniformly, however many they are.
      seed: fixes the shuffle and the splits.
      splits: a dict from name to fraction. Each split is a folder inside `path`.
      split_by: a scalar feature. Rows with the same value land in the same split.
      append: adds shards to the output at `path`, or starts it.
      metadata: your own JSON values, which `Reader.metadata` returns.
      storage_options: what fsspec needs for the URLs of the source and the output.

    Returns:
      The manifest, with `num_records`, `files` and `schema`. With `splits`, or a source that has
      splits, it is a dict of manifests.
    """
    given = {name: value for name, value in locals().items() if name not in ("data", "path")}
    options, file_options = sorted_options(given, "write")
    output = to_path(path, storage_options)
    data = looked_into(data, options, storage_options)
    own_splits = splits_in(data) or {}
    with open_destination(Outputs, output, file_options, list(own_splits)) as destination:
        options = appending(options, destination)
        if own_splits:
            written = drain_splits(own_splits, options, destination, progress)
        else:
            source = source_of(data, options)
            destination.check(destination.names, source.record_type)
            written = [drain(source, destination.staging(destination.names), progress)]
        return results(destination.commit(written))


def write_to(path: AnyPath, **options: Value) -> Callable[[Dataset], Dataset]:
    """Returns a function for `Dataset.apply`, which writes at once with `write`'s options.

    `apply` then returns the output's records, read from the files, one split after the other.
    """
    from tf_serialize._tf import records

    sorted_options(options, "write_to")

    def apply(dataset: Dataset) -> Dataset:
        result = write(dataset, path, **options)
        manifests = result.values() if isinstance(result, dict) else [result]
        files = [file for each in manifests for file in shards_of(stored_manifest(each))]
        return records.with_cardinality(records.written_records(files), count_records(files))

    return apply
