"""A folder that TensorFlow Datasets has written: its splits, their shards, and its features."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf_serialize._format.documents import reporting
from tf_serialize._format.shards import ShardFile
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._native.writer import ShardSummary
from tf_serialize._schema.record_type import RecordType
from tf_serialize._tfds_folder.features import Described, described_in, field, integer

INFO_NAME, FEATURES_NAME = "dataset_info.json", "features.json"
# cc/read/shard_reader.h takes this for a file of which only the number of records is known.
NO_CHECKSUM = -1

_MAX_DOCUMENT_BYTES = 64 << 20
_FRAME_BYTES = 16
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_VARIABLE = re.compile(r"\{([^{}]*)\}")


def _text_of(path: FilePath) -> str:
    if path.size() > _MAX_DOCUMENT_BYTES:
        raise ValueError("it is far too large")
    return path.read_bytes().decode()


@dataclass
class TfdsShard(ShardFile):
    """A shard of a TFDS folder, which lists its record count, but no size or checksum."""

    folder: TfdsFolder | None = None
    listed_records: int = 0


def _size_of(path: FilePath) -> int:
    try:
        return path.size()
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is missing, but {INFO_NAME} lists it") from None


def take_listed_lengths(files: Sequence[ShardFile]) -> None:
    """Gives TFDS shards summaries from their listed counts, which the first read verifies."""
    shards = [file for file in files if isinstance(file, TfdsShard)]
    unknown = [shard for shard in shards if shard.summary is None]
    for shard, size in zip(unknown, for_each(_size_of, [s.path for s in unknown]), strict=True):
        count = shard.listed_records
        # No read would ever reach a file that is listed as empty.
        if count * _FRAME_BYTES > size or (size and not count):
            shard.scan()
        shard.summary, shard.stream_bytes = ShardSummary(count, size, NO_CHECKSUM), size
    for shard in shards:
        assert shard.summary
        shard.check_found(shard.summary)


def has_shards(names: Collection[str]) -> bool:
    return any(".tfrecord-" in name for name in names)


def _shard_name(template: str, variables: Mapping[str, str], number: int, count: int) -> str:
    digits = max(len(str(count)), 5)
    own, total = f"{number:0{digits}}", f"{count:0{digits}}"
    numbers = {"SHARD_INDEX": own, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{own}-of-{total}"}
    known = {**variables, **numbers}
    if unknown := set(_VARIABLE.findall(template)).difference(known):
        raise ValueError(f"the template of its file names has the unknown part {min(unknown)!r}")
    name = _VARIABLE.sub(lambda match: known[match[1]], template)
    if "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise ValueError(f"it names the file {name!r}, which is not inside its folder")
    return name


class TfdsFolder:
    """A TFDS folder. features.json is read only on demand, so its damage stops no raw read.

    Attributes:
      splits: each split's shards, by their names within the folder.
      types: what has been found of the records' type, for each list of shards.
    """

    def __init__(self, path: FilePath, names: Collection[str]) -> None:
        self.path, self._names = path, frozenset(names)
        self.splits: dict[str, dict[str, TfdsShard]] = {}
        self.shards: dict[str, TfdsShard] = {}
        self.types: dict[tuple[FilePath, ...], RecordType] = {}
        with reporting(path / INFO_NAME):
            info = json.loads(_text_of(path / INFO_NAME))
            file_format = field(info, "fileFormat") or "tfrecord"
            is_readable = "tfrecord" in [file_format, *field(info, "alternativeFileFormats", [])]
            splits = info.get("splits", [])
            # Hugging Face has a file of the same name, with a dict here.
            for split in [] if isinstance(splits, Mapping) else splits:
                self._add_split(info["name"], split)
            if not self.shards and FEATURES_NAME in names and has_shards(names):
                raise ValueError("it lists none of the shards beside it")
        if self.shards and not is_readable:
            raise ValueError(
                f"{path} is a TFDS folder of {file_format} files, and only TFRecord files can be "
                "read. Prepare it with file_format='tfrecord', or pass the rows of "
                "tfds.builder_from_directory(path).as_data_source(split) to tfs.write"
            )

    def _add_split(self, dataset: str, split: Mapping[str, Any]) -> None:
        name, lengths = split["name"], field(split, "shardLengths", [])
        if not isinstance(name, str) or not name or name in self.splits:
            raise ValueError(f"a split cannot have the name {name!r:.50}")
        if not isinstance(lengths, list):
            raise ValueError(f"the lengths of the split {name!r} are {lengths!r:.50}")
        template = field(split, "filepathTemplate") or _DEFAULT_TEMPLATE
        variables = {"DATASET": dataset, "SPLIT": name, "FILEFORMAT": "tfrecord"}
        if max(map(len, [template, *variables.values()])) > 255:
            raise ValueError(f"the file names of the split {name!r:.50} are far too long")
        for number, length in enumerate(lengths):
            file = _shard_name(template, variables, number, len(lengths))
            if file in self.shards:
                raise ValueError(f"it lists the file {file!r} twice")
            count = integer(length, f"a length of the split {name!r}")
            shard = TfdsShard(self.path / file, None, folder=self, listed_records=count)
            self.shards[file] = self.splits.setdefault(name, {})[file] = shard

    def _class_names(self, name: str) -> list[str] | None:
        if name not in self._names:
            return None
        try:
            lines = _text_of(self.path / name).split("\n")
        except ValueError as error:
            raise ValueError(f"its classes in {name} cannot be read: {error}") from error
        return [line.strip() for line in lines if line.strip()]

    @functools.cached_property
    def described(self) -> Described | None:
        """The parsed features.json, or None for a folder of an early version, which has none."""
        if FEATURES_NAME not in self._names:
            return None
        with reporting(self.path / FEATURES_NAME):
            return described_in(json.loads(_text_of(self.path / FEATURES_NAME)), self._class_names)


def load(folder: FilePath, names: Collection[str]) -> TfdsFolder | None:
    """Opens a folder with these file `names` as TFDS's. Returns None if it is not, or is empty."""
    if INFO_NAME not in names or not (FEATURES_NAME in names or has_shards(names)):
        return None
    found = TfdsFolder(folder, names)
    return found if found.shards else None
