"""Where a native writer stages its files, and what it has written there."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tf_serialize._columns.source import FirstTry
from tf_serialize._format.layout import Layout, digest
from tf_serialize._format.shards import ShardFile, open_records
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.uploader import Uploader
from tf_serialize._native import writer as native
from tf_serialize._native.records import RecordSet
from tf_serialize._native.writer import COMPRESSIONS, NativeWriter, ShardSummary
from tf_serialize._write.options import FileOptions

# A shuffle sorts this much at a time, and takes about three times as much in all.
SHUFFLE_BYTES = 128 << 20


class StagingArea(NamedTuple):
    """Where the files for one output are staged."""

    layout: Layout
    work_folder: FilePath
    # With a token, the files skip the work folder. Their final names then hold the token.
    token: str | None = None
    first_shard: int = 0


class StagedShard(NamedTuple):
    summary: ShardSummary
    files: Mapping[str, FilePath]  # The shard and its indexes, by kind.
    tag: str | None  # It is set if the files have their final names.


class Staged(NamedTuple):
    """What one native writer has made for one output."""

    shards: list[StagedShard]
    uncompressed_bytes: int

    @property
    def num_records(self) -> int:
        return sum(shard.summary.records for shard in self.shards)


def _finder(log: FilePath, counts: list[int]) -> Callable[[range], np.ndarray]:
    """Returns a map from rows to record numbers. The log has a byte for each row: its split."""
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
    """Opens the native writer of one source. It can be pickled, for a task on another machine."""

    options: FileOptions  # They have been `checked`.
    # By the name of the split, in sorted order. There are several if the options have splits.
    areas: Mapping[str, StagingArea]
    scratch: FilePath  # A local folder, for a shuffle's buckets.
    first_row: int = 0
    # The names of staged files start with this, which differs for each try at the same output.
    attempt: str = ""
    partition: int | None = None

    def _tag(self, area: StagingArea, shard: int) -> str | None:
        """Returns a shard's tag, which sorts in shard order, or None if the area has no token."""
        if area.token is None:
            return None
        position = f"{area.first_shard + shard:05}"
        if self.partition is not None:
            position = f"{area.first_shard:05}-{self.partition:05}-{shard:05}"
        return f"{position}-{area.token}{digest(self.attempt)[:6]}"

    def _path(self, area: StagingArea, shard: int, kind: str) -> FilePath:
        if tag := self._tag(area, shard):
            return area.layout.folder / area.layout.file_name(tag, kind, self.options.compression)
        return area.work_folder / f"{self.attempt}{shard}.{kind}"

    def open_writer(self, max_threads: int = 0) -> NativeWriter:
        options = self.options
        areas = {f"{area.work_folder}/{self.attempt}": area for area in self.areas.values()}
        prefixes = list(map(os.fsencode, areas))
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
            shuffle_bytes=SHUFFLE_BYTES if options.shuffle else 0,
            scratch=os.fsencode(f"{self.scratch}/{self.attempt}"),
        )
        if options.splits:
            fractions = [options.splits[name] for name in self.areas]
            settings.set_splits(prefixes, fractions, options.split_by)

        def path_of(name: str) -> FilePath:
            """Returns the path for C++'s file name: prefix + shard number + "." + kind."""
            stem, _, kind = name.rpartition(".")
            prefix = stem.rstrip("0123456789")
            return self._path(areas[prefix], int(stem.removeprefix(prefix)), kind)

        is_local = all(area.work_folder.is_local for area in areas.values())
        return NativeWriter(settings, None if is_local else Uploader(path_of))

    def close(self, writer: NativeWriter, unshuffled: bool = False) -> dict[str, Staged]:
        writer.close(unshuffled)
        if isinstance(writer.files, Uploader):
            writer.files.finish()
        written, kinds = {}, ("shard", "seek", "index")
        for split, (name, area) in enumerate(self.areas.items()):
            summaries, size = writer.shards(split)
            shards = [
                StagedShard(summary, {k: self._path(area, n, k) for k in kinds}, self._tag(area, n))
                for n, summary in enumerate(summaries)
            ]
            written[name] = Staged(shards, size)
        return written

    def for_attempt(self, name: str) -> Staging:
        """Returns the staging for another try at the same outputs."""
        return replace(self, attempt=f"{self.attempt}{name}-")

    def unshuffled(self) -> Staging:
        return replace(self, options=replace(self.options, shuffle=False))

    def records_of(self, written: Iterable[Staged]) -> RecordSet:
        options, files = self.options, []
        for staged in written:
            size = staged.uncompressed_bytes // len(staged.shards)
            for number, (summary, paths, _) in enumerate(staged.shards):
                file = ShardFile(paths["shard"], options.compression, None, summary, size)
                file.seek_path = paths["seek"].text
                file.dealt_to = (options.num_shards or 0) if number == 0 else 0
                files.append(file)
        return open_records(files)

    def first_try(self, writer: NativeWriter) -> FirstTry:
        """Closes the writer, and opens what it wrote."""
        written = self.close(writer, unshuffled=True).values()
        if self.options.shuffle or not self.options.splits:
            return FirstTry(self.records_of(written), lambda rows: rows)
        counts = [staged.num_records for staged in written]
        find = _finder(self.scratch / f"{self.attempt}splits", counts)
        return FirstTry(self.records_of(written), find)
