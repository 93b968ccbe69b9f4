"""Writes a dataset that `tfds.builder_from_directory` loads. Needs the `tfds` extra."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import replace

from tf_serialize._base.optional import is_instance, require
from tf_serialize._columns.growth import Growth
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._format.layout import Layout
from tf_serialize._fs.storage import AnyPath, StorageOptions, to_path
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources import looked_into
from tf_serialize._tfds_folder.folder import INFO_NAME
from tf_serialize._write.destination import open_destination
from tf_serialize._write.draining import drain_splits, source_of
from tf_serialize._write.options import FileOptions

require("tensorflow_datasets", "tf_serialize.tfds", "tfds")

from tf_serialize._tf.evidence import shows_batches  # noqa: E402
from tf_serialize.tfds._destination import TfdsDestination  # noqa: E402
from tf_serialize.tfds._features import in_tfds_encoding  # noqa: E402

__all__ = ["write"]


def _check_names(name: str, splits: Mapping[str, Value]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"TFDS needs a `name` in snake_case, not {name!r}")
    if not isinstance(splits, Mapping) or not splits:
        raise ValueError("`splits` must be a dict from split name to data")
    for split in splits:
        if not re.fullmatch(r"\w+", split, re.ASCII) or split.lower() == "all":
            raise ValueError(f"TFDS cannot have a split called {split!r}")


class _TfdsGrowth(Growth):
    def target(self, key: str) -> Feature:
        return in_tfds_encoding(super().target(key))


def _source_of_split(data: Value, options: DataOptions) -> Source:
    """Opens a split's data. A Dataset is taken for rows, as in TFDS, unless it shows batches."""
    if options.batched is None and is_instance(data, "tensorflow", "data.Dataset"):
        options = replace(options, batched=bool(shows_batches(data)))
    return source_of(data, options)


def write(
    splits: Mapping[str, Value],
    path: AnyPath,
    *,
    name: str,
    supervised_keys: Value = None,
    shuffle: bool = False,
    seed: int = 0,
    batched: bool | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Writes a TFDS dataset into a folder, all or nothing.

    Args:
      splits: for each split, anything that `tf_serialize.write` takes. A `tf.data.Dataset` is
        taken for rows, unless it shows that it yields batches.
      path: a folder that does not exist, or is empty. If it is called like `1.2.0`, that is the
        version; otherwise the version is 1.0.0.
      name: the dataset's name, in snake_case.
      supervised_keys: the `(input, label)` keys for `as_supervised=True`.
      shuffle, seed: as for `tf_serialize.write`. Each split is shuffled on its own.
      batched, storage_options: as for `tf_serialize.write`.
      overwrite: replaces the TFDS dataset in the folder, once the new one is whole.
    """
    _check_names(name, splits)
    folder = to_path(path, storage_options)
    if Layout.of(folder).is_single_file:
        raise ValueError(f"{folder} names one file, but a TFDS dataset is a folder")
    options = DataOptions(batched=batched)
    parts = {split: looked_into(data, options, storage_options) for split, data in splits.items()}
    kind = functools.partial(TfdsDestination, dataset=name, supervised_keys=supervised_keys)
    file_options = FileOptions(shuffle=shuffle, seed=seed, overwrite=overwrite)
    with open_destination(kind, folder, file_options, list(parts)) as destination:
        written = drain_splits(parts, options, destination, None, _source_of_split, _TfdsGrowth)
        destination.commit(written)
    if not (folder / INFO_NAME).exists():
        raise OSError(f"{folder} is not whole yet; the next write there finishes it")
