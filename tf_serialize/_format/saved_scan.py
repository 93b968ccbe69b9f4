"""The scan of a file that has no seek index, saved beside it.

Its name is `.<20 letters>.scan`, after the SHA-256 of the file's name. It holds a seek index, a
description in JSON, and a footer: u32 bytes of the description, u32 CRC32C of it, and `tfsscan1`.

  compression, stream_bytes: the file's compression, and its size without that.
  summary: the file's `records`, `size` and `crc32c`, and the index's `seek_size` and `seek_crc32c`.
  surveyed: the `keys`, each with the counts that give the schema, or else the `problem`.
  body_crc32c: the CRC32C of the whole seek index.
  stamp, end_crc32c, is_one_gzip_stream: what tells whether the file has changed.

It is believed if the file has the same size and last 4 KiB, and is one gzip stream, or has the same
stamp, or has the same CRC32C. Otherwise it is ignored, and the file is scanned.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tf_serialize._format.shards import ShardFile, Surveyed, with_survey
from tf_serialize._fs.paths import FilePath, for_each
from tf_serialize._native.library import data_loss
from tf_serialize._native.scan import IndexToSave, KeyCounts, extend_crc
from tf_serialize._native.writer import COMPRESSIONS, ShardSummary

_MAGIC = b"tfsscan1"
_FOOTER = struct.Struct("<II8s")  # The description's size and CRC32C, and the magic.
_SEEK_FOOTER = struct.Struct("<16xQQ8x")  # The records, and their bytes.
_MAX_DESCRIPTION_BYTES = 64 << 20
_END_BYTES, _PIECE_BYTES, _REMOTE_PIECE_BYTES = 4 << 10, 256 << 10, 8 << 20
_FRAME_BYTES, _MAX_DEFLATE_RATIO = 16, 1032
# Without digits and vowels, a name matches no pattern for a shard's number or for a split.
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqsvwx")


class SavedScan(NamedTuple):
    """The description that follows the seek index."""

    compression: str | None
    summary: ShardSummary
    stream_bytes: int
    surveyed: Surveyed
    body_crc32c: int  # Of the whole seek index.
    stamp: str
    end_crc32c: int  # Of the file's last bytes.
    is_one_gzip_stream: bool


def path_for(path: FilePath) -> FilePath:
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:20]
    return path.parent / f".{digest.translate(_LETTERS)}.scan"


def exists_for(path: FilePath) -> bool:
    try:
        return path_for(path).exists()
    except PermissionError:
        # Without the right to list the bucket, S3 also refuses a missing key this way.
        return False


def checksum(path: FilePath, size: int) -> int:
    """Returns the CRC32C of a file's first `size` bytes."""
    crc, step = 0, _PIECE_BYTES if path.is_local else _REMOTE_PIECE_BYTES
    for offset in range(0, size, step):
        crc = extend_crc(crc, path.read_range(offset, min(step, size - offset)))
    return crc


def _end_checksum(path: FilePath, size: int) -> int:
    length = min(size, _END_BYTES)
    return extend_crc(0, path.read_range(size - length, length))


def _settled_stamp(path: FilePath) -> str:
    """Returns a file's stamp, then waits until the disk's clock ticks, so any change alters it."""
    stamp = path.stamp()
    if path.is_local:
        changed = os.stat(path.text).st_ctime_ns
        tick = 0.02 if changed % 10**9 else 2.0
        time.sleep(min(max(changed / 1e9 + tick - time.time(), 0), tick))
    return stamp


def make(file: ShardFile, advance: Callable[[int], None]) -> tuple[SavedScan, list[bytes]]:
    """Scans a file. Returns the description, and the pieces of the index file."""
    stamp, size = _settled_stamp(file.path), file.path.size()
    end = _end_checksum(file.path, size)
    index = IndexToSave(size)
    scanned, surveyed = with_survey(file, lambda survey: file.scan(survey, index, advance))
    found = scanned.summary
    if (stamp, size, end) != (file.path.stamp(), found.size, _end_checksum(file.path, size)):
        raise OSError(f"{file.path} has changed while it was read")
    file.check_found(found)
    saved = SavedScan(
        file.compression,
        found._replace(seek_size=len(index.content), seek_crc32c=index.crc32c),
        scanned.stream_bytes,
        surveyed,
        extend_crc(0, index.content),
        stamp,
        end,
        file.compression == "GZIP" and not scanned.joins,
    )
    fields = saved._asdict() | {"summary": saved.summary._asdict(), "surveyed": surveyed._asdict()}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
    if len(text) > _MAX_DESCRIPTION_BYTES:
        raise ValueError(f"{file.path} has too many keys for an index: {len(surveyed.keys):,}")
    return saved, [index.content, text, _FOOTER.pack(len(text), extend_crc(0, text), _MAGIC)]


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("it is not an index")


def _are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value < 2**64 for value in values)


def _parse(text: bytes) -> SavedScan:
    """Parses a description. It raises one of `_MALFORMED` if that is invalid or impossible."""
    fields: dict[str, Any] = json.loads(text)
    keys = [KeyCounts(*key) for key in fields["surveyed"]["keys"]]
    surveyed = Surveyed(keys, fields["surveyed"]["problem"])
    summary = ShardSummary(**fields["summary"])
    fields.update(summary=summary, surveyed=surveyed)
    saved = SavedScan(**fields)
    _require(saved.compression in COMPRESSIONS and isinstance(surveyed.problem, str | None))
    _require(_are_counts(*summary, saved.stream_bytes))
    _require(max(summary.crc32c, summary.seek_crc32c) < 2**32)
    _require(summary.records * _FRAME_BYTES <= saved.stream_bytes)
    _require(saved.stream_bytes <= summary.size * (_MAX_DEFLATE_RATIO if saved.compression else 1))
    for key in keys:
        _require(isinstance(key.key, str) and _are_counts(*key[1:]) and key.is_list <= 1)
        _require(key.records <= summary.records and max(key.size, key.most) <= saved.stream_bytes)
    return saved


_MALFORMED = (ValueError, TypeError, KeyError, RecursionError, struct.error)


def load(index: FilePath) -> SavedScan:
    """Reads the description. It raises FileNotFoundError, or another OSError for damage."""
    size = index.size()
    end = index.read_range(max(size - _END_BYTES, 0), min(size, _END_BYTES))
    try:
        text_size, crc, magic = _FOOTER.unpack(end[-_FOOTER.size :])
        wanted = _SEEK_FOOTER.size + text_size + _FOOTER.size
        _require(magic == _MAGIC and text_size <= _MAX_DESCRIPTION_BYTES and wanted <= size)
        end = end[-wanted:] if wanted <= len(end) else index.read_range(size - wanted, wanted)
        text = end[_SEEK_FOOTER.size : -_FOOTER.size]
        _require(extend_crc(0, text) == crc)
        saved = _parse(text)
        _require(saved.summary.seek_size == size - text_size - _FOOTER.size)
        _require(_SEEK_FOOTER.unpack_from(end) == (saved.summary.records, saved.stream_bytes))
    except _MALFORMED:
        raise data_loss(f"the saved index {index} is damaged, or is of a later version") from None
    return saved


def is_current(saved: SavedScan, file: ShardFile) -> bool:
    """Whether the file still holds what was scanned. Neither its size nor its mtime proves that."""
    path, summary = file.path, saved.summary
    if file.compression != saved.compression or not file.agrees_with(summary):
        return False
    if file.manifest:
        # The manifest says what the file must hold, and reading it finds any difference.
        return True
    if path.size() != summary.size or _end_checksum(path, summary.size) != saved.end_crc32c:
        return False
    # A gzip stream ends with the CRC of all that it holds.
    if saved.is_one_gzip_stream or (saved.stamp and saved.stamp == path.stamp()):
        return True
    return checksum(path, summary.size) == summary.crc32c


def is_whole(saved: SavedScan, index: FilePath) -> bool:
    return checksum(index, saved.summary.seek_size) == saved.body_crc32c


def applied(saved: SavedScan, file: ShardFile) -> ShardFile:
    return replace(
        file,
        summary=saved.summary,
        # The shuffle follows from this size, so a manifest's estimate stays.
        stream_bytes=file.stream_bytes if file.manifest else saved.stream_bytes,
        seek_path=path_for(file.path).text,
        surveyed=saved.surveyed,
    )


def with_saved_scans(files: Sequence[ShardFile]) -> list[ShardFile]:
    """Gives each file that has no index its saved one, if that is there, sound and current."""
    wanting = {file.path: file for file in files if not file.seek_path and not file.surveyed}

    def found_for(path: FilePath) -> SavedScan | None:
        with contextlib.suppress(OSError):
            if is_current(saved := load(path_for(path)), wanting[path]):
                return saved
        return None

    found = dict(zip(wanting, for_each(found_for, list(wanting)), strict=True))
    return [applied(saved, file) if (saved := found.get(file.path)) else file for file in files]
