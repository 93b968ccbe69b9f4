"""The options that shape an output's files."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from tf_serialize._model.text import option, whole_number
from tf_serialize._native import writer
from tf_serialize._native.writer import COMPRESSIONS, MAX_SHARDS, NativeWriter
from tf_serialize._store.layout import Layout
from tf_serialize._store.paths import FilePath

DEFAULT_SHARD_BYTES = 256 << 20
_DEFAULT_LEVEL = 6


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

    def checked(self, layout: Layout) -> FileOptions:
        """Returns the options as they apply to this path, or says why they cannot."""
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
                raise ValueError(f"{layout.path} is named like a file that lies beside the records")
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
            self,
            num_shards=num_shards,
            shard_bytes=shard_bytes,
            compression=compression,
            compression_level=level,
        )

    def open_writer(self, folder: FilePath, prefix: str = "", max_threads: int = 0) -> NativeWriter:
        """The options must have been `checked`."""
        return NativeWriter(
            writer.Options(
                prefix=os.fsencode(f"{folder}/{prefix}"),
                num_shards=self.num_shards or 0,
                shard_bytes=self.shard_bytes,
                compression=COMPRESSIONS.index(self.compression),
                level=self.compression_level,
                index=bool(self.index),
                sync=bool(self.sync),
                max_threads=max_threads,
            )
        )
