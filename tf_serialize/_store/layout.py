"""What the files of an output are called."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from tf_serialize._store.paths import FilePath, LocalPath

SUFFIXES = {None: "", "GZIP": ".gz", "ZLIB": ".zlib"}
SHARD_NAME = re.compile(r"part-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?")
_SINGLE_FILE = re.compile(r"(.*)\.tfrecords?(\.gz)?", re.DOTALL)


@dataclass(frozen=True)
class Layout:
    """A folder of shards, or one file whose manifest lies beside it."""

    path: FilePath
    stem: str | None = None  # The one file's name, less its suffixes. None for a folder.

    @classmethod
    def of(cls, path: FilePath) -> Layout:
        single = _SINGLE_FILE.fullmatch(path.name)
        return cls(path, single[1] if single else None)

    @classmethod
    def single(cls, path: FilePath) -> Layout:
        """Takes the path for one file, whatever it is called."""
        stem = cls.of(path).stem
        return cls(
            path, os.path.splitext(path.name.removesuffix(".gz"))[0] if stem is None else stem
        )

    @property
    def is_single_file(self) -> bool:
        return self.stem is not None

    @property
    def folder(self) -> FilePath:
        return self.path.parent if self.is_single_file else self.path

    @property
    def manifest_path(self) -> FilePath:
        return self.folder / (f"{self.stem}." * self.is_single_file + "manifest.json")

    def shard_names(self, count: int, compression: str | None) -> list[str]:
        if self.is_single_file:
            return [self.path.name]
        return [f"part-{i:05}-of-{count:05}.tfrecord{SUFFIXES[compression]}" for i in range(count)]

    def index_names(self, count: int) -> list[str]:
        if self.is_single_file:
            return [f"{self.stem}.idx"]
        return [f"part-{i:05}-of-{count:05}.idx" for i in range(count)]

    def seek_name(self, shard: int) -> str:
        # It must not match the patterns by which users find shards, such as part-* and *-of-*.
        return f"{self.stem}.seek" if self.is_single_file else f"shard-{shard:05}.seek"

    def resolved(self) -> Layout:
        """Follows links, so that writers who use two names for one folder meet."""
        if not self.path.is_local:
            return self
        folder = LocalPath(os.path.realpath(self.folder.text))
        return Layout(folder / self.path.name if self.is_single_file else folder, self.stem)
