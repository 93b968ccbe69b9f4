"""Describes the TFRecord files that are to be read, and scans them for what is unknown."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tf_serialize._format.manifest import Manifest, common_metadata
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._fs.storage import storage_of
from tf_serialize._native.library import data_loss, num_threads
from tf_serialize._native.records import INDEX_IS_SCAN, FileList, RecordSet
from tf_serialize._native.scan import (
    IndexInMemory,
    KeyCounts,
    Scanned,
    Survey,
    scan_file,
)
from tf_serialize._native.writer import COMPRESSIONS, ShardSummary

_Result = TypeVar("_Result")

_SAMPLED_FILES, _SAMPLED_RECORDS, _GUESSED_RECORD_BYTES = 4, 8, 1 << 20


class Surveyed(NamedTuple):
    """What one file's records hold."""

    keys: list[KeyCounts]
    problem: str | None = None  # Why there are no keys, if a record is not an Example.


@dataclass
class ShardFile:
    path: FilePath
    compression: str | None
    manifest: Manifest | None = None
    summary: ShardSummary | None = None  # From the manifest, or from a scan.
    stream_bytes: int = 0  # Its size before compression, roughly. It comes with the summary.
    # On the first file of a round-robin group, the number of files in the group.
    dealt_to: int = 0
    seek_path: str = ""  # Where its seek index is stored, if it has one.
    index: IndexInMemory | None = None
    number: int = 0  # Its place in its manifest.
    listed_records: int | None = None  # The count that its TFDS folder lists.
    surveyed: Surveyed | None = None  # Set, with the summary and index, if no scan is needed.

    def scan(
        self,
        survey: Survey | None = None,
        index: IndexInMemory | None = None,
        advance: Callable[[int], None] = lambda size: None,
        enough: float = math.inf,
    ) -> Scanned:
        storage = storage_of([self.path]).number
        found = scan_file(self.path.text, storage, self.compression, survey, index, advance, enough)
        if self.listed_records is not None and enough == math.inf:
            self.check_found(found.summary)
        return found

    def agrees_with(self, found: ShardSummary) -> bool:
        """Compares a scan with what is listed. Only our own manifests list a checksum."""
        if self.manifest and self.summary:
            return found[:3] == self.summary[:3]
        return self.listed_records in (None, found.records)

    def check_found(self, found: ShardSummary) -> None:
        if self.agrees_with(found):
            return
        if self.manifest:
            raise data_loss(f"{self.path}: its checksum is not the one in its manifest")
        raise data_loss(
            f"{self.path} is damaged: it has {found.records:,} records, but "
            f"dataset_info.json lists {self.listed_records:,}"
        )

    def check_seek_index_exists(self) -> None:
        if not self.path.at(self.seek_path).exists():
            raise FileNotFoundError(
                f"{self.seek_path} is missing, so Reader must scan {self.path.name} first; "
                "`convert` writes its records anew, with an index"
            )

    def check_size(self) -> None:
        try:
            if self.summary is None or self.path.size() == self.summary.size:
                return
        except Exception:
            if self.path.exists():
                raise
            raise FileNotFoundError(f"{self.path} is missing, but its manifest lists it") from None
        # Reading the file tells at which record it went wrong.
        found, end, _ = self.scan()
        raise data_loss(
            f"{self.path} is damaged: record {found.records} at offset {end}: the file ends here, "
            f"after {found.size} bytes, but its manifest lists {self.summary.records} records in "
            f"{self.summary.size} bytes"
        )


def check_sizes(files: Sequence[ShardFile]) -> None:
    """Checks the files against their listed sizes. On a store, it uses one listing per folder."""
    folders = collections.Counter(f.path.parent for f in files if f.summary and not f.path.is_local)
    listed = {folder: folder.listed_sizes() for folder, count in folders.items() if count > 1}
    for file in files:
        size = listed.get(file.path.parent, {}).get(file.path.name) if listed else None
        if file.summary and size != file.summary.size:
            file.check_size()


def shards_of(manifest: Manifest) -> list[ShardFile]:
    average = manifest.uncompressed_bytes / max(manifest.num_records, 1)
    files = [
        ShardFile(path, manifest.compression, manifest, shard, int(average * shard.records))
        for path, shard in zip(manifest.paths, manifest.shards, strict=True)
    ]
    for number, file in enumerate(files):
        file.number, seek = number, manifest.files_of(number).get("seek")
        file.seek_path = manifest.path_of(seek).text if seek else ""
    for group in manifest.dealt_groups:
        files[group.start].dealt_to = len(group)
    return files


def metadata_of(files: Sequence[ShardFile]) -> dict[str, Any]:
    texts = dict.fromkeys(file.manifest.metadata for file in files if file.manifest)
    return common_metadata([json.loads(text) for text in texts])


def count_records(files: Sequence[ShardFile]) -> int | None:
    counts = [file.summary.records for file in files if file.summary]
    return sum(counts) if len(counts) == len(files) else None


def record_bytes(files: Sequence[ShardFile]) -> int:
    """Returns a record's usual size. Unless that is known, it reads the start of a few files."""
    if (count := count_records(files)) is not None:
        return sum(file.stream_bytes for file in files) // max(count, 1) + 1
    sizes = []
    for file in files[:: -(-len(files) // _SAMPLED_FILES)]:
        # Damage is reported later, when the file is really read.
        with contextlib.suppress(OSError):
            found, size, _ = file.scan(enough=_SAMPLED_RECORDS)
            sizes += [size // found.records] if found.records else []
    return max(sizes, default=_GUESSED_RECORD_BYTES)


def with_survey(
    file: ShardFile, run: Callable[[Survey | None], Scanned]
) -> tuple[Scanned, Surveyed]:
    """Runs a scan with a survey. If the records are not Examples, it runs again without one."""
    survey = Survey()
    try:
        scanned = run(survey)
    except ValueError as error:
        return run(None), Surveyed([], str(error).removeprefix(f"{file.path}: "))
    return scanned, Surveyed(sorted(survey))


def scan(files: Sequence[ShardFile], survey: bool, index: bool) -> list[KeyCounts]:
    """Reads the files whole, and gives each that has no manifest its summary.

    With `index`, each that has no seek index gets one. With `survey`, it counts what they hold.
    A file that has been surveyed is not read again.
    """
    earlier = []
    for file in files:
        if survey and file.surveyed:
            if file.surveyed.problem:
                raise ValueError(f"{file.path}: {file.surveyed.problem}")
            earlier += file.surveyed.keys
    files = [file for file in files if not file.surveyed]
    total = sum(for_each(lambda path: path.size(), [file.path for file in files])) if index else 0
    surveys: dict[int, Survey] = collections.defaultdict(Survey)

    def scan_one(file: ShardFile, advance: Callable[[int], None]) -> None:
        built = IndexInMemory(total) if index and not file.seek_path else None
        own_survey = surveys[threading.get_ident()] if survey else None
        found, stream_bytes, _ = file.scan(own_survey, built, advance)
        if file.manifest is None:
            file.summary, file.stream_bytes = found, stream_bytes
        # A file that differs from its manifest keeps no index, so reading it names the damage.
        file.index = built if found == file.summary else None

    with in_parallel(scan_one, files) as results:
        for result in results:
            result.result()
    counts: dict[tuple[str, bool], KeyCounts] = {}
    for new in itertools.chain(earlier, *surveys.values()):
        known = counts.get((new.key, new.is_list))
        counts[new.key, new.is_list] = known.plus(new) if known else new
    return list(counts.values())


@contextlib.contextmanager
def in_parallel(
    work: Callable[[ShardFile, Callable[[int], None]], _Result],
    files: Sequence[ShardFile],
    advance: Callable[[int], None] = lambda size: None,
) -> Iterator[list[Future[_Result]]]:
    """Runs `work` on each file on threads, and gives the futures.

    `work` must call its progress callback, which raises to stop it once the block has been left.
    """
    stopping = False

    def report(size: int) -> None:
        if stopping:
            raise KeyboardInterrupt
        advance(size)

    pool = ThreadPoolExecutor(num_threads())
    try:
        yield [pool.submit(work, file, report) for file in files]
    finally:
        stopping = True
        pool.shutdown(cancel_futures=True)


def open_records(files: Sequence[ShardFile]) -> RecordSet:
    scan([file for file in files if file.summary is None], survey=False, index=True)
    listed = FileList([], [], [], storage_of(file.path for file in files))
    for file in files:
        assert file.summary
        listed.paths.append(os.fsencode(file.path.text))
        listed.index_paths.append(os.fsencode(file.seek_path))
        listed.numbers.extend((COMPRESSIONS.index(file.compression), *file.summary[:3]))
        listed.numbers.extend((file.stream_bytes, file.dealt_to, file.summary.seek_size))
        listed.numbers.append(file.summary.seek_crc32c | (INDEX_IS_SCAN if file.surveyed else 0))
    return RecordSet(listed, [file.index for file in files])
