"""Writes a dataset that `tfds.builder_from_directory` loads. Needs the `tfds` extra."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from tf_serialize._base.optional import require
from tf_serialize._columns.options import DataOptions
from tf_serialize._commit.transaction import Change, Transaction
from tf_serialize._format.layout import Layout
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import AnyPath, to_path
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value
from tf_serialize._write.options import FileOptions
from tf_serialize._write.staging import Place, Staged, Staging
from tf_serialize._write.write import drain, source_of

require("tensorflow_datasets", "tf_serialize.tfds", "tfds")

import tensorflow_datasets as _tfds  # noqa: E402

from tf_serialize.tfds._features import features_of  # noqa: E402
from tf_serialize.tfds._float64 import converted, is_bytes  # noqa: E402

__all__ = ["write"]

_INFO = "dataset_info.json"


def _check_names(name: str, splits: Mapping[str, Value]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"TFDS needs a `name` in snake_case, not {name!r}")
    if not isinstance(splits, Mapping) or not splits:
        raise ValueError("`splits` must be a dict from split name to data")
    for split in splits:
        if not re.fullmatch(r"\w+", split, re.ASCII) or split.lower() == "all":
            raise ValueError(f"TFDS cannot have a split called {split!r}")


def _check_supervised_keys(keys: Value, features: _tfds.features.FeaturesDict) -> None:
    if isinstance(keys, str):
        if keys not in features:
            raise ValueError(f"`supervised_keys` names {keys!r}; there are {sorted(features)}")
    elif keys is not None:
        for key in keys.values() if isinstance(keys, Mapping) else keys:
            _check_supervised_keys(key, features)


def _write_split(
    split: str, data: Value, staging: Staging, supervised_keys: Value
) -> tuple[Staged, RecordType]:
    def describe(record_type: RecordType | None) -> RecordType:
        if record_type is None:
            raise ValueError(f"the split {split!r} holds ready records, whose features are unknown")
        _check_supervised_keys(supervised_keys, features_of(record_type))
        return record_type

    # TFDS yields rows, and there is no `batched` here to say otherwise.
    options = DataOptions(rows_by_default=True, media_as_bytes=True)
    source = source_of(data, options)
    if source.record_type:
        describe(source.record_type)
    written, record_type = drain(source, staging, None)
    (staged,) = written[split]
    if not staged.num_records:
        raise ValueError(f"the split {split!r} is empty, which TFDS cannot read")
    # Only now is it known whether any row was missing.
    record_type = describe(record_type)
    shards = [shard.files["shard"] for shard in staged.shards]
    if again := converted(shards, staged.num_records, record_type):
        staging = replace(staging, attempt=f"{split}-converted-")
        (staged,) = drain(again, staging, None).staged[split]
    return staged, record_type.map(lambda f: replace(f, encoding="raw") if is_bytes(f) else f)


def write(
    splits: Mapping[str, Value],
    path: AnyPath,
    *,
    name: str,
    supervised_keys: Value = None,
    shuffle: bool = False,
    seed: int = 0,
) -> None:
    """Writes a TFDS dataset into a folder, all or nothing.

    Args:
      splits: for each split, anything that `tf_serialize.write` takes. A `tf.data.Dataset` must
        yield rows, not batches.
      path: a folder that does not exist, or is empty. If it is called like `1.2.0`, that is the
        version; otherwise the version is 1.0.0.
      name: the dataset's name, in snake_case.
      supervised_keys: the `(input, label)` keys for `as_supervised=True`.
      shuffle, seed: as for `tf_serialize.write`. Each split is shuffled on its own.
    """
    _check_names(name, splits)
    layout = Layout.of(to_path(path)).resolved()
    if layout.is_single_file:
        raise ValueError(f"{layout.path} names one file, but a TFDS dataset is a folder")
    options = FileOptions(shuffle=shuffle, seed=seed).checked(layout)
    with Transaction(layout, options.sync) as transaction:
        workspace = transaction.claim(layout)
        if any(not entry.startswith(".") for entry in layout.folder.names()):
            raise FileExistsError(f"{layout.path} is not empty")
        files: dict[str, FilePath] = {}
        infos, record_types = [], []
        for split, data in splits.items():
            places = {split: Place(layout, workspace.folder)}
            staging = Staging(options, places, transaction.scratch(), attempt=f"{split}-")
            staged, record_type = _write_split(split, data, staging, supervised_keys)
            record_types.append(record_type)
            if record_type != record_types[0]:
                raise ValueError(
                    f"the split {split!r} differs from the first:\n{record_type}\n{record_types[0]}"
                )
            for number, shard in enumerate(staged.shards):
                final = f"{name}-{split}.tfrecord-{number:05}-of-{len(staged.shards):05}"
                files[final] = shard.files["shard"]
            summaries = [shard.summary for shard in staged.shards]
            lengths = [summary.records for summary in summaries]
            infos.append(_tfds.core.SplitInfo(split, lengths, sum(s.size for s in summaries)))

        version = layout.path.name
        version = version if _tfds.core.Version.is_valid(version) else "1.0.0"
        identity = _tfds.core.DatasetIdentity(
            name, _tfds.core.Version(version), layout.path.text, ""
        )
        info = _tfds.core.DatasetInfo(
            builder=identity, features=features_of(record_types[0]), supervised_keys=supervised_keys
        )
        info.set_file_format("tfrecord")
        info.set_splits(_tfds.core.SplitDict(infos))
        metadata = transaction.scratch() / "metadata"
        os.mkdir(metadata.text)
        info.write_to_directory(metadata.text)
        # TFDS looks for its info first, so that arrives last.
        for entry in sorted(metadata.names(), key=lambda entry: entry == _INFO):
            files[entry] = workspace.folder / entry
            files[entry].put((metadata / entry).read_bytes())
            files[entry].flush()
        # TFDS has no use for a manifest, so there is one only until the files are in place.
        transaction.commit(Change(None, files))
    if not (layout.folder / _INFO).exists():
        raise OSError(f"{layout.path} is not whole yet; the next write there finishes it")
