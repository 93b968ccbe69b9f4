"""The options that shape an output's files."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tf_serialize._base.text import as_seed, option, whole_number
from tf_serialize._columns.json_values import NotJsonError, json_texts
from tf_serialize._find.left_out import is_folder_left_out
from tf_serialize._format.layout import Layout
from tf_serialize._fs.paths import FilePath, LocalPath
from tf_serialize._native.writer import COMPRESSIONS, MAX_SHARDS
from tf_serialize._schema.structure import check_key

DEFAULT_SHARD_BYTES = 256 << 20
# zlib-ng takes a quarter longer at 6, for files that are hardly smaller.
_DEFAULT_LEVEL = 5
_MAX_SPLITS = 256
_MAX_METADATA_CHARACTERS = 1 << 20


def _checked_fractions(splits: object) -> dict[str, float]:
    if not isinstance(splits, Mapping):
        raise TypeError(f"{option('splits')} is a dict from name to fraction, not {splits!r}")
    if not 0 < len(splits) <= _MAX_SPLITS:
        raise ValueError(f"{option('splits')} has {len(splits)} splits, not 1 to {_MAX_SPLITS}")
    for name, fraction in splits.items():
        is_plain = isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) < 256
        is_plain = is_plain and name == name.strip() and not {"/", "\\"} & set(name)
        # A search must find the folder, and not take it for a manifest.
        is_plain = is_plain and not (is_folder_left_out(name) or name.endswith((".", ".json")))
        if not is_plain or Layout.of(LocalPath(name)).is_single_file:
            raise ValueError(f"the split {name!r} needs a plain folder name, such as 'train'")
        is_number = isinstance(fraction, numbers.Real) and not isinstance(fraction, bool)
        if not is_number or not fraction > 0:
            raise ValueError(f"the split {name!r} needs a fraction above 0, not {fraction!r}")
    if abs((total := math.fsum(splits.values())) - 1) > 1e-6:
        raise ValueError(f"the fractions of {option('splits')} must sum to 1, not {total:g}")
    return {name: float(fraction) for name, fraction in splits.items()}


def _checked_metadata(metadata: object) -> dict[str, Any]:
    """Checks the user's metadata, and returns a copy that holds only JSON's own types."""
    if not isinstance(metadata, Mapping | None):
        raise TypeError(
            f"{option('metadata')} is a dict of JSON values, not {type(metadata).__name__}"
        )
    try:
        (text,) = json_texts("", [metadata or {}], 0, 0)
    except NotJsonError as error:
        raise ValueError(f"{option('metadata')} cannot be stored, since {error.problem}") from None
    if len(text) > _MAX_METADATA_CHARACTERS:
        raise ValueError(
            f"{option('metadata')} has {len(text):,} characters as JSON; the limit is "
            f"{_MAX_METADATA_CHARACTERS:,}"
        )
    return dict(json.loads(text))


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    num_shards: int | None = None
    shard_bytes: int = DEFAULT_SHARD_BYTES
    compression: str | None = None
    compression_level: int | None = None
    index: bool = False
    overwrite: bool = False
    sync: bool = True
    single_file: bool = False
    shuffle: bool = False
    seed: int = 0
    splits: Mapping[str, float] | None = None
    split_by: str | None = None
    append: bool = False
    metadata: Mapping[str, Any] | None = None

    def checked(self, layout: Layout) -> FileOptions:
        """Validates the options for this path, and returns them normalized."""
        compression = str(self.compression).upper() if self.compression else None
        if compression not in COMPRESSIONS:
            raise ValueError(
                f"{option('compression')} is 'gzip', 'zlib' or None, not {self.compression!r}"
            )
        shard_bytes = whole_number("shard_bytes", self.shard_bytes, 1)
        num_shards = self.num_shards
        if num_shards is not None:
            num_shards = whole_number("num_shards", num_shards, 1, MAX_SHARDS)
            if shard_bytes != DEFAULT_SHARD_BYTES:
                raise ValueError(
                    f"give either {option('num_shards')} or {option('shard_bytes')}, not both"
                )
        if layout.is_single_file:
            if num_shards not in (None, 1) or shard_bytes != DEFAULT_SHARD_BYTES:
                raise ValueError(f"{layout.path} names one file; for shards, name a folder")
            if layout.path.name.endswith((".seek", ".idx", ".json")):
                raise ValueError(
                    f"{layout.path} ends as our indexes and manifests do; choose another name"
                )
            num_shards = 1
            if layout.path.name.endswith(".gz"):
                if compression == "ZLIB":
                    raise ValueError(
                        f"{layout.path} names a gzip file, but {option('compression')} is zlib"
                    )
                compression = "GZIP"
        level = _DEFAULT_LEVEL
        if self.compression_level is not None:
            level = whole_number("compression_level", self.compression_level, 0, 9)
            if not compression:
                raise ValueError(f"{option('compression_level')} needs {option('compression')}")
        if self.index and compression:
            raise ValueError(
                f"{option('index')} needs uncompressed files: nothing can seek in the others"
            )
        return replace(
            self._checked_arrangement(layout),
            num_shards=num_shards,
            shard_bytes=shard_bytes,
            compression=compression,
            compression_level=level,
            metadata=_checked_metadata(self.metadata),
        )

    def _checked_arrangement(self, layout: Layout) -> FileOptions:
        if self.append and self.overwrite:
            raise ValueError(f"give either {option('append')} or {option('overwrite')}, not both")
        if layout.is_single_file and (self.append or self.splits is not None):
            name = option("append" if self.append else "splits")
            raise ValueError(f"{layout.path} names one file; for {name}, name a folder")
        if self.split_by is not None:
            if self.splits is None:
                raise ValueError(f"{option('split_by')} needs {option('splits')}")
            check_key(self.split_by)
        splits = None if self.splits is None else _checked_fractions(self.splits)
        return replace(self, seed=as_seed(self.seed), splits=splits, append=bool(self.append))

    def appending_to(self, path: FilePath, compression: str | None, index: bool) -> FileOptions:
        """Adopts the existing output's compression and index, and refuses a change to them."""
        if self.compression not in (None, compression):
            was = compression.lower() if compression else "not compressed"
            raise ValueError(f"{path} is {was}, and an append cannot change that")
        if self.index and not index:
            raise ValueError(f"{path} has no {option('index')}, and an append cannot add one")
        return replace(self, compression=compression, index=index)
