"""Writes a dataset that `tfds.builder_from_directory` loads. Needs the `tfds` extra."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tf_serialize._files import filesystem as fs
from tf_serialize._files.commit import Transaction
from tf_serialize._files.infer import merge_masks
from tf_serialize._files.layout import resolve
from tf_serialize._files.options import FileOptions
from tf_serialize._files.output import Part
from tf_serialize._schema.schema import Schema
from tf_serialize._sources import open_source
from tf_serialize._sources.source import DataOptions, require
from tf_serialize._write import drain

require("tensorflow_datasets", "tf_serialize.tfds", "tfds")

import tensorflow_datasets as _tfds  # noqa: E402

from tf_serialize._tfds_features import features_of  # noqa: E402

__all__ = ["write"]

_INFO = "dataset_info.json"


def _check_names(name: str, splits: Mapping[str, Any]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"TFDS needs a `name` in snake_case, not {name!r}")
    if not isinstance(splits, Mapping) or not splits:
        raise ValueError("`splits` must be a dict from split name to data")
    for split in splits:
        if not re.fullmatch(r"\w+", split, re.ASCII) or split.lower() == "all":
            raise ValueError(f"TFDS cannot have a split called {split!r}")


def _check_supervised_keys(keys: Any, features: Any) -> None:
    if isinstance(keys, str):
        if keys not in features:
            raise ValueError(f"`supervised_keys` names {keys!r}; there are {sorted(features)}")
    elif keys is not None:
        for key in keys.values() if isinstance(keys, Mapping) else keys:
            _check_supervised_keys(key, features)


def _write_split(
    split: str, data: Any, folder: str, options: FileOptions, supervised_keys: Any
) -> tuple[Part, Schema]:
    def describe(schema: Schema | None) -> Schema:
        if schema is None:
            raise ValueError(f"the split {split!r} holds ready records, whose features are unknown")
        _check_supervised_keys(supervised_keys, features_of(schema))
        return schema

    # TFDS yields rows, and there is no `batched` here to say otherwise.
    source = open_source(data, DataOptions(rows_by_default=True, media_as_bytes=True))
    describe(source.schema)
    part, schema = drain(source, options.open_writer(f"{folder}/{split}-"), None, f"{split}-")
    if not any(shard.records for shard in part.shards):
        raise ValueError(f"the split {split!r} is empty, which TFDS cannot read")
    # Only now is it known whether any row was missing.
    return part, describe(schema)


def write(
    splits: Mapping[str, Any], path: fs.AnyPath, *, name: str, supervised_keys: Any = None
) -> None:
    """Writes a TFDS dataset into a folder, all or nothing.

    Args:
      splits: for each split, anything that `tf_serialize.write` takes. A `tf.data.Dataset` must
        yield rows, not batches.
      path: a folder that does not exist, or is empty. If it is called like `1.2.0`, that is the
        version; otherwise the version is 1.0.0.
      name: the dataset's name, in snake_case.
      supervised_keys: the `(input, label)` keys for `as_supervised=True`.
    """
    _check_names(name, splits)
    layout = resolve(path)
    if layout.is_single_file:
        raise ValueError(f"{layout.path} names one file, but a TFDS dataset is a folder")
    options = FileOptions().checked(layout)
    transaction = Transaction(layout, options.sync)
    try:
        if any(not entry.startswith(".") for entry in fs.names_in(layout.folder)):
            raise FileExistsError(f"{layout.path} is not empty")
        files: dict[str, str] = {}
        infos, schemas = [], []
        for split, data in splits.items():
            part, schema = _write_split(split, data, transaction.folder, options, supervised_keys)
            schemas.append(schema)
            if merge_masks(schemas) is None:
                raise ValueError(
                    f"the split {split!r} differs from the first:\n{schema}\n{schemas[0]}"
                )
            for number, staged in enumerate(part.staged_names("shard")):
                files[f"{name}-{split}.tfrecord-{number:05}-of-{len(part.shards):05}"] = staged
            lengths = [shard.records for shard in part.shards]
            infos.append(_tfds.core.SplitInfo(split, lengths, sum(s.size for s in part.shards)))

        version = fs.split(layout.path)[1]
        version = version if _tfds.core.Version.is_valid(version) else "1.0.0"
        identity = _tfds.core.DatasetIdentity(name, _tfds.core.Version(version), layout.path, "")
        info = _tfds.core.DatasetInfo(
            builder=identity, features=features_of(schemas[0]), supervised_keys=supervised_keys
        )
        info.set_file_format("tfrecord")
        info.set_splits(_tfds.core.SplitDict(infos))
        metadata = fs.join(transaction.folder, "metadata")
        fs.make_folder(metadata)
        info.write_to_directory(metadata)
        for entry in sorted(fs.names_in(metadata), key=lambda entry: entry == _INFO):
            fs.flush(fs.join(metadata, entry))
            files[entry] = f"metadata/{entry}"
        transaction.commit(files, replaces=[])
    finally:
        transaction.end()
