"""What goes into a native writer, where that puts its files, and what it has left there."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.source import FirstTry
from tf_serialize._format.shards import ShardFile, open_records
from tf_serialize._format.target import Target
from tf_serialize._fs.direct_files import DirectFiles
from tf_serialize._fs.paths import FilePath, in_threads
from tf_serialize._fs.upload import Upload
from tf_serialize._fs.uploader import Uploader
from tf_serialize._native import writer as native
from tf_serialize._native.writer import COMPRESSIONS, NativeWriter, ShardSummary
from tf_serialize._write.options import FileOptions

# A shuffle sorts this much at a time, and takes about three times as much in all.
SHUFFLE_BYTES = 128 << 20


class Staged(NamedTuple):
    """The files that one writer has made for one output."""

    prefix: str
    shards: list[ShardSummary]
    uncompressed_bytes: int
    # On an object store: each shard's tag, and its uploads by kind.
    tags: Sequence[str] = ()
    uploads: Sequence[Mapping[str, Upload]] = ()

    @property
    def num_records(self) -> int:
        return sum(shard.records for shard in self.shards)

    def name(self, shard: int, kind: str) -> str:
        return f"{self.prefix}{shard}.{kind}"


def _finder(log: FilePath, counts: list[int]) -> Callable[[range], np.ndarray]:
    """The log has a byte for each row, which tells its split. Each split keeps its rows' order."""
    next_places = np.cumsum([0, *counts[:-1]])

    def find(rows: range) -> np.ndarray:
        splits = np.fromfile(log.text, np.uint8, len(rows), offset=rows.start)
        places = np.empty(len(rows), np.int64)
        for split in np.unique(splits):
            (own,) = np.nonzero(splits == split)
            places[own] = next_places[split] + np.arange(len(own))
            next_places[split] += len(own)
        return places

    return find


@dataclass(frozen=True)
class Staging:
    """Opens the writers of one source. It can be pickled, for a task on another machine."""

    options: FileOptions  # They have been `checked`.
    # The hidden folder of each output, in the order of their names. There are several if the
    # options have splits.
    folders: Mapping[str, FilePath]
    scratch: FilePath  # A local folder, for a shuffle's buckets.
    first_row: int = 0
    # On an object store, the folders are the outputs' own, and this names what goes there.
    targets: Mapping[str, Target] = field(default_factory=dict)

    def for_partition(self, number: int, first_row: int, scratch: FilePath) -> Staging:
        targets = {name: target.for_partition(number) for name, target in self.targets.items()}
        return replace(self, first_row=first_row, scratch=scratch, targets=targets)

    def _uploader(self, prefix: str) -> Uploader:
        targets = {f"{target.folder}/{prefix}": target for target in self.targets.values()}

        def start(name: str) -> tuple[Upload, bool]:
            stem, _, kind = name.rpartition(".")
            own = stem.rstrip("0123456789")
            tag = targets[own].tag(prefix, int(stem.removeprefix(own)))
            return targets[own].start(tag, kind, self.options.compression), kind != "shard"

        # What a task holds back would all come together in the driver.
        return Uploader(start, all(target.partition is None for target in targets.values()))

    def open_writer(self, prefix: str = "", max_threads: int = 0) -> NativeWriter:
        options = self.options
        prefixes = [os.fsencode(f"{folder}/{prefix}") for folder in self.folders.values()]
        settings = native.Options(
            prefix=prefixes[0],
            num_shards=options.num_shards or 0,
            shard_bytes=options.shard_bytes,
            compression=COMPRESSIONS.index(options.compression),
            level=options.compression_level,
            index=bool(options.index),
            sync=bool(options.sync),
            max_threads=max_threads,
            seed=options.seed,
            first_row=self.first_row,
            shuffle_bytes=SHUFFLE_BYTES * bool(options.shuffle),
            scratch=os.fsencode(f"{self.scratch}/{prefix}"),
        )
        if options.splits:
            fractions = [options.splits[name] for name in self.folders]
            settings.set_splits(prefixes, fractions, options.split_by)
        if self.targets:
            return NativeWriter(settings, self._uploader(prefix))
        folder = next(iter(self.folders.values()))
        return NativeWriter(settings, None if folder.is_local else DirectFiles(folder))

    def close(
        self, writer: NativeWriter, prefix: str, unshuffled: bool = False
    ) -> dict[str, Staged]:
        writer.close(unshuffled)
        written = {name: Staged(prefix, *writer.shards(n)) for n, name in enumerate(self.folders)}
        if not isinstance(writer.files, Uploader):
            return written
        writer.files.finish()
        kinds, uploads = (
            ["shard", "seek", *["index"] * bool(self.options.index)],
            writer.files.uploads,
        )
        for name, staged in written.items():
            target, numbers = self.targets[name], range(len(staged.shards))
            written[name] = staged._replace(
                tags=[target.tag(prefix, n) for n in numbers],
                uploads=[
                    {kind: uploads[f"{target.folder}/{staged.name(n, kind)}"] for kind in kinds}
                    for n in numbers
                ],
            )
        return written

    def _readable(self, name: str, staged: Staged) -> list[tuple[FilePath, FilePath]]:
        """Returns each shard with its seek index."""
        if not staged.uploads:
            folder, numbers = self.folders[name], range(len(staged.shards))
            return [
                (folder / staged.name(n, "shard"), folder / staged.name(n, "seek")) for n in numbers
            ]
        uploads = [upload for own in staged.uploads for upload in own.values()]
        if any(upload.replaces is not None for upload in uploads):
            raise ValueError(
                f"the schema changed while {uploads[0].path} was written; pass {option('schema')}"
            )
        in_threads(Upload.complete, uploads)
        return [(own["shard"].path, own["seek"].path) for own in staged.uploads]

    def first_try(self, writer: NativeWriter, prefix: str) -> FirstTry:
        """Closes the writer, and opens what it wrote."""
        options, written = self.options, self.close(writer, prefix, unshuffled=True)
        files: list[ShardFile] = []
        for name, staged in written.items():
            size = staged.uncompressed_bytes // len(staged.shards)
            for n, (path, seek) in enumerate(self._readable(name, staged)):
                shard, dealt_to = staged.shards[n], 0 if n else options.num_shards or 0
                files.append(
                    ShardFile(path, options.compression, None, shard, size, dealt_to, seek.text)
                )
        if options.shuffle or not options.splits:
            return FirstTry(open_records(files), lambda rows: rows)
        counts = [staged.num_records for staged in written.values()]
        return FirstTry(open_records(files), _finder(self.scratch / f"{prefix}splits", counts))
