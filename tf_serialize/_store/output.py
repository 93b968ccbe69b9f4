"""An output in the making: from the claim on its path to its manifest."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tf_serialize._model.record_type import RecordType
from tf_serialize._model.text import option
from tf_serialize._native.records import RecordSet
from tf_serialize._native.writer import MAX_SHARDS, NativeWriter, ShardSummary
from tf_serialize._store import manifest as manifests
from tf_serialize._store.commit import Transaction
from tf_serialize._store.layout import SHARD_NAME, Layout
from tf_serialize._store.manifest import Manifest
from tf_serialize._store.options import FileOptions
from tf_serialize._store.paths import FilePath
from tf_serialize._store.shards import ShardFile, open_records


class Source(NamedTuple):
    """Data that is ready to be written."""

    # Writes everything, and returns the type of what it wrote if that is known.
    write: Callable[[NativeWriter], RecordType | None]
    num_records: int | None = None
    # The type as far as it is known beforehand. Writing may find that some rows are missing.
    record_type: RecordType | None = None


class RedoError(Exception):
    """A source has ended, and some of its records must be written in another way.

    `source` makes what replaces them. Its argument opens the records that were written.
    """

    def __init__(self, source: Callable[[Callable[[], RecordSet]], Source]) -> None:
        self.source = source


class Staged(NamedTuple):
    """What one writer has left in the hidden folder."""

    prefix: str
    shards: list[ShardSummary]
    uncompressed_bytes: int

    @classmethod
    def close(cls, writer: NativeWriter, prefix: str = "") -> Staged:
        return cls(prefix, writer.close(), writer.progress()[1])

    def names(self, suffix: str) -> list[str]:
        return [f"{self.prefix}{number}.{suffix}" for number in range(len(self.shards))]

    def open(self, folder: FilePath, options: FileOptions) -> RecordSet:
        size = self.uncompressed_bytes // len(self.shards)
        files = [
            ShardFile(
                folder / name, options.compression, None, shard, size, 0, (folder / seek).text
            )
            for name, seek, shard in zip(
                self.names("shard"), self.names("seek"), self.shards, strict=True
            )
        ]
        files[0].dealt_to = options.num_shards or 0
        return open_records(files)


@dataclass
class Output:
    layout: Layout
    options: FileOptions
    transaction: Transaction

    def files_to_replace(self) -> list[str]:
        layout = self.layout
        old = manifests.load(layout)
        if old is None:
            names = [] if layout.is_single_file else layout.folder.names()
            if any(map(SHARD_NAME.fullmatch, names)) or (
                layout.is_single_file and layout.path.exists()
            ):
                raise FileExistsError(
                    f"{layout.path} exists, but has no manifest. Only files that a manifest lists "
                    "are ever overwritten, so remove it yourself or choose another path"
                )
            return []
        if old.layout != layout:
            raise FileExistsError(
                f"{layout.manifest_path} belongs to {old.layout.path}, and {layout.path} would "
                "need that name too; choose another name or folder"
            )
        if not self.options.overwrite:
            raise FileExistsError(
                f"{layout.path} exists; pass {option('overwrite', True)} to replace it"
            )
        return [*old.shard_names, *old.seek_names, *old.index_names, layout.manifest_path.name]

    def commit(self, written: Sequence[Staged], record_type: RecordType | None) -> Manifest:
        shards = tuple(shard for staged in written for shard in staged.shards)
        if len(shards) > MAX_SHARDS:
            raise ValueError(f"the output has {len(shards):,} shards; the limit is {MAX_SHARDS:,}")
        manifest = Manifest(
            self.layout,
            record_type,
            shards,
            self.options.compression,
            dealt=(self.options.num_shards or 0) > 1,
            indexed=bool(self.options.index),
            uncompressed_bytes=sum(staged.uncompressed_bytes for staged in written),
        )
        suffixes = ["shard", "seek", *["index"] * manifest.indexed]
        names = [name for suffix in suffixes for staged in written for name in staged.names(suffix)]
        final_names = manifest.shard_names + manifest.seek_names + manifest.index_names
        files = dict(zip(final_names, names, strict=True))
        (self.transaction.folder / "manifest").write_text(manifest.to_json(), self.options.sync)
        files[self.layout.manifest_path.name] = "manifest"
        self.transaction.commit(files, self.files_to_replace())
        return manifest


@contextmanager
def open_output(path: FilePath, options: FileOptions) -> Iterator[Output]:
    """Claims a path. Unless the output is committed inside the block, nothing is left of it."""
    layout = (Layout.single(path) if options.single_file else Layout.of(path)).resolved()
    if not layout.is_single_file and path.name.endswith((".record", ".tfrec")):
        warnings.warn(
            f"{path} will be a folder of shards; {option('single_file', True)} makes it one file",
            stacklevel=2,
        )
    if layout.is_single_file and path.is_folder():
        raise IsADirectoryError(f"{path} is a folder, but the output is one file")
    options = options.checked(layout)
    if layout.folder.exists() and not layout.folder.is_folder():
        raise NotADirectoryError(
            f"{layout.folder} is a file, but the output needs a folder there. Only a path that "
            f"ends in .tfrecord or .tfrecords, with or without .gz, is one file without "
            f"{option('single_file', True)}"
        )
    with Transaction(layout, options.sync) as transaction:
        output = Output(layout, options, transaction)
        # A path that cannot be written is refused before any work is done.
        output.files_to_replace()
        yield output
