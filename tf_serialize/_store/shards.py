"""What is known of each TFRecord file that is to be read, and how more is found out."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from tf_serialize._native.library import data_loss
from tf_serialize._native.records import FileList, RecordSet
from tf_serialize._native.scan import IndexInMemory, Survey, is_frame_header, scan_file
from tf_serialize._native.writer import COMPRESSIONS, ShardSummary
from tf_serialize._store.manifest import Manifest
from tf_serialize._store.paths import FilePath


@dataclass
class ShardFile:
    path: FilePath
    compression: str | None
    manifest: Manifest | None = None
    summary: ShardSummary | None = None  # From the manifest, or from a scan.
    stream_bytes: int = 0  # Its size before compression, roughly. It comes with the summary.
    # On the first of the files to which records were dealt in turn, how many those are.
    dealt_to: int = 0
    index: IndexInMemory | None = None

    def check_size(self) -> None:
        if self.summary is None:
            return
        if not self.path.exists():
            raise FileNotFoundError(f"{self.path} is missing, but its manifest lists it")
        if (size := self.path.size()) != self.summary.size:
            raise data_loss(
                f"{self.path} has {size} bytes, but its manifest says {self.summary.size}"
            )


def shards_of(manifest: Manifest) -> list[ShardFile]:
    average = manifest.uncompressed_bytes / max(manifest.num_records, 1)
    files = [
        ShardFile(path, manifest.compression, manifest, shard, int(average * shard.records))
        for path, shard in zip(manifest.paths, manifest.shards, strict=True)
    ]
    files[0].dealt_to = len(files) * manifest.dealt
    return files


def count_records(files: Sequence[ShardFile]) -> int | None:
    counts = [file.summary.records for file in files if file.summary]
    return sum(counts) if len(counts) == len(files) else None


def find_compression(path: FilePath) -> str | None:
    """Goes by the first bytes, since names lie. A plain file can start as either format does."""
    head = path.read_bytes(12)
    if is_frame_header(head, len(head)):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "ZLIB" if is_zlib else None


def starts_with_a_record(path: FilePath) -> bool:
    head = path.read_bytes(4096)
    with contextlib.suppress(zlib.error):
        if find_compression(path):
            head = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(head)
    return bool(is_frame_header(head, len(head)))


def scan(files: Sequence[ShardFile], survey: Survey | None = None, index: bool = False) -> None:
    """Reads the files whole, and gives each that has no manifest its summary."""
    total = sum(file.path.size() for file in files) if index else 0
    for file in files:
        built = IndexInMemory(total) if index else None
        summary, stream_bytes = scan_file(file.path.text, file.compression, survey, built)
        if file.manifest is None:
            file.summary, file.stream_bytes = summary, stream_bytes
        # A file that differs from its manifest keeps no index, so reading it names the damage.
        file.index = built if summary == file.summary else None


def open_records(files: Sequence[ShardFile]) -> RecordSet:
    scan([file for file in files if file.summary is None], index=True)
    listed = FileList([os.fsencode(file.path.text) for file in files], [b""] * len(files), [])
    for file in files:
        assert file.summary
        compression = COMPRESSIONS.index(file.compression)
        listed.numbers.extend((compression, *file.summary, file.stream_bytes, file.dealt_to, 0, 0))
    return RecordSet(listed, [file.index for file in files])
