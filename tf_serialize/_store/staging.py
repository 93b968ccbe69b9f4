"""What goes into a native writer, where that puts its files, and what it has left there."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tf_serialize._model.record_type import RecordType
from tf_serialize._native import writer as native
from tf_serialize._native.records import RecordSet
from tf_serialize._native.writer import COMPRESSIONS, NativeWriter, ShardSummary
from tf_serialize._store.options import FileOptions
from tf_serialize._store.paths import FilePath
from tf_serialize._store.shards import ShardFile, open_records

# A shuffle sorts this much at a time, and takes about three times as much in all.
SHUFFLE_BYTES = 128 << 20


class Source(NamedTuple):
    """Data that is ready to be written."""

    # Writes everything, and returns the type of what it wrote if that is known.
    write: Callable[[NativeWriter], RecordType | None]
    num_records: int | None = None
    # The type as far as it is known beforehand. Writing may find that some rows are missing.
    record_type: RecordType | None = None


class FirstTry(NamedTuple):
    """The records that a source has written."""

    records: RecordSet
    # Tells where the source's rows lie among them. It must be asked for all the rows, in order.
    find: Callable[[range], range | np.ndarray]


class RedoError(Exception):
    """A source has ended, and some of its records must be written in another way.

    `source` makes what replaces them. Its argument opens the records that were written.
    """

    def __init__(self, source: Callable[[Callable[[], FirstTry]], Source]) -> None:
        self.source = source


class Staged(NamedTuple):
    """The files that one writer has made for one output."""

    prefix: str
    shards: list[ShardSummary]
    uncompressed_bytes: int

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
        return NativeWriter(settings)

    def close(
        self, writer: NativeWriter, prefix: str, unshuffled: bool = False
    ) -> dict[str, Staged]:
        writer.close(unshuffled)
        return {name: Staged(prefix, *writer.shards(n)) for n, name in enumerate(self.folders)}

    def first_try(self, writer: NativeWriter, prefix: str) -> FirstTry:
        """Closes the writer, and opens what it wrote."""
        options, written = self.options, self.close(writer, prefix, unshuffled=True)
        files: list[ShardFile] = []
        for name, staged in written.items():
            folder, size = self.folders[name], staged.uncompressed_bytes // len(staged.shards)
            for n, shard in enumerate(staged.shards):
                path, seek = (folder / staged.name(n, kind) for kind in ("shard", "seek"))
                dealt_to = 0 if n else options.num_shards or 0
                files.append(
                    ShardFile(path, options.compression, None, shard, size, dealt_to, seek.text)
                )
        if options.shuffle or not options.splits:
            return FirstTry(open_records(files), lambda rows: rows)
        counts = [staged.num_records for staged in written.values()]
        return FirstTry(open_records(files), _finder(self.scratch / f"{prefix}splits", counts))
