"""What the files of an output are called."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from tf_serialize._files import filesystem as fs

SUFFIXES = {None: "", "GZIP": ".gz", "ZLIB": ".zlib"}
SHARD_NAME = re.compile(r"part-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?")
_SINGLE_FILE = re.compile(r"(.*)\.tfrecords?(\.gz)?", re.DOTALL)


@dataclass(frozen=True)
class Layout:
    """A folder of shards, or one file whose manifest lies beside it."""

    path: str
    folder: str
    stem: str | None = None  # Of the one file.

    @classmethod
    def of(cls, path: str) -> Layout:
        folder, name = fs.split(path)
        single = _SINGLE_FILE.fullmatch(name)
        return cls(path, folder, single[1]) if single else cls(path, path)

    @property
    def is_single_file(self) -> bool:
        return self.stem is not None

    @property
    def manifest_name(self) -> str:
        return f"{self.stem}.manifest.json" if self.is_single_file else "manifest.json"

    @property
    def manifest_path(self) -> str:
        return fs.join(self.folder, self.manifest_name)

    def shard_names(self, count: int, compression: str | None) -> list[str]:
        if self.is_single_file:
            return [fs.split(self.path)[1]]
        return [f"part-{i:05}-of-{count:05}.tfrecord{SUFFIXES[compression]}" for i in range(count)]

    def index_names(self, count: int) -> list[str]:
        if self.is_single_file:
            return [f"{self.stem}.idx"]
        return [f"part-{i:05}-of-{count:05}.idx" for i in range(count)]


def resolve(path: fs.AnyPath) -> Layout:
    """Follows links, so that two names for one folder meet at one lock."""
    layout = Layout.of(fs.normalize(path))
    if not fs.is_local(layout.path):
        return layout
    folder = os.path.realpath(layout.folder)
    if layout.is_single_file:
        return Layout.of(fs.join(folder, fs.split(layout.path)[1]))
    return Layout(folder, folder)
