"""What the files of an output are called."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from tf_serialize._store.paths import FilePath, LocalPath

SUFFIXES = {None: "", "GZIP": ".gz", "ZLIB": ".zlib"}
SHARD_NAME = re.compile(r"part-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?")
_SINGLE_FILE = re.compile(r"(.*)\.tfrecords?(\.gz)?", re.DOTALL)


def counted_tags(first: int, end: int) -> list[str]:
    """Numbers the shards of one write. An append counts on, up to the output's new total."""
    return [f"{number:05}-of-{end:05}" for number in range(first, end)]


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

    def shard_name(self, tag: str, compression: str | None) -> str:
        return (
            self.path.name if self.is_single_file else f"part-{tag}.tfrecord{SUFFIXES[compression]}"
        )

    def index_name(self, tag: str) -> str:
        return f"{self.stem}.idx" if self.is_single_file else f"part-{tag}.idx"

    def seek_name(self, tag: str) -> str:
        # It must not match the patterns by which users find shards, such as part-* and *-of-*.
        number = tag.partition("-of-")[0]
        return f"{self.stem}.seek" if self.is_single_file else f"shard-{number}.seek"

    def resolved(self) -> Layout:
        """Follows links, so that writers who use two names for one folder meet."""
        if not self.path.is_local:
            return self
        folder = LocalPath(os.path.realpath(self.folder.text))
        return Layout(folder / self.path.name if self.is_single_file else folder, self.stem)
