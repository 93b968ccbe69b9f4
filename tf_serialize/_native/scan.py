"""Checks whole TFRecord files in C++, and surveys what their records hold."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from tf_serialize._native.deflate import require_deflate
from tf_serialize._native.library import declare, fallible, owned_pointer
from tf_serialize._native.writer import COMPRESSIONS, ShardSummary


class KeyCounts(NamedTuple):
    """What a survey has counted under one key. cc/example/survey.h describes the fields."""

    key: str
    is_list: bool
    kinds: int
    records: int
    size: int
    fewest: int
    most: int
    split_list: bool
    unusual: bool

    def plus(self, other: KeyCounts) -> KeyCounts:
        return self._replace(
            kinds=self.kinds | other.kinds,
            records=self.records + other.records,
            size=self.size + other.size,
            fewest=min(self.fewest, other.fewest),
            most=max(self.most, other.most),
            split_list=self.split_list | other.split_list,
            unusual=self.unusual | other.unusual,
        )


# cc/compress/inflate.h describes them.
RISKY_JOINS, LOSSY_JOINS = 1, 2


class Scanned(NamedTuple):
    summary: ShardSummary
    stream_bytes: int  # Before compression.
    joins: int


class Gap(NamedTuple):
    """Bytes in which no record is sound. cc/frame/seek_index.h describes the fields."""

    begin: int
    end: int  # It is negative if a compressed stream has been cut off here.
    sound_bytes: int
    records: int


class _Key(ctypes.Structure):
    _fields_ = (("key", c_void_p), ("key_size", c_uint64), ("numbers", c_uint64 * 8))


is_frame_header = declare("tfs_is_frame_header", c_bool, c_char_p, c_uint64)
_create_survey = fallible("tfs_survey_create", POINTER(c_void_p))
_delete_survey = declare("tfs_survey_delete", None, c_void_p)
_survey_key = declare("tfs_survey_key", c_bool, c_void_p, c_uint64, POINTER(_Key))
_create = fallible(
    "tfs_scan_create", c_char_p, c_int64, c_int64, c_void_p, c_int64, POINTER(c_void_p)
)
_delete = declare("tfs_scan_delete", None, c_void_p)
_step = fallible("tfs_scan_step", c_void_p, c_void_p)
_take_index = fallible("tfs_scan_take_index", c_void_p, POINTER(c_void_p))
_delete_index = declare("tfs_index_delete", None, c_void_p)
_index_bytes = fallible("tfs_scan_index_bytes", c_void_p, POINTER(c_void_p), c_void_p)
_skip_damage = fallible("tfs_scan_skip_damage", c_void_p, c_uint64, c_char_p, c_uint64, c_uint64)
_gap = declare("tfs_scan_gap", c_bool, c_void_p, c_uint64, c_void_p)
_extend_crc = declare("tfs_extend_crc", c_uint32, c_uint32, c_char_p, c_uint64)


def extend_crc(crc: int, content: bytes) -> int:
    """Returns the CRC32C of what `crc` covers followed by `content`. That of nothing is 0."""
    return int(_extend_crc(crc, content, len(content)))


class Survey:
    def __init__(self) -> None:
        self.pointer = owned_pointer(self, _delete_survey)
        _create_survey(self.pointer)

    def __iter__(self) -> Iterator[KeyCounts]:
        found = _Key()
        for index in itertools.count():
            if not _survey_key(self.pointer, index, found):
                return
            yield KeyCounts(ctypes.string_at(found.key, found.key_size).decode(), *found.numbers)


class IndexInMemory:
    """The seek index that a scan builds. `total_bytes` is the size of all the files to be read."""

    def __init__(self, total_bytes: int) -> None:
        self.total_bytes, self.pointer = total_bytes, owned_pointer(self, _delete_index)

    def prepare(self, scan: c_void_p) -> None:
        """Sets a scan up, before its first step."""

    def take(self, scan: c_void_p) -> None:
        """Takes the index from a scan, after its last step."""
        _take_index(scan, self.pointer)


class IndexToSave(IndexInMemory):
    """Gets the index's bytes, and the CRC32C of their tail."""

    content, crc32c = b"", 0

    def take(self, scan: c_void_p) -> None:
        start, summary = c_void_p(), (c_uint64 * 2)()
        _index_bytes(scan, start, summary)
        self.content, self.crc32c = ctypes.string_at(start, summary[0]), summary[1]


class IndexOfSound(IndexInMemory):
    """Makes the scan pass over damage. The index leads to the sound records, around the gaps."""

    def __init__(
        self, total_bytes: int, file_bytes: int, stored: tuple[str, int, int] = ("", 0, 0)
    ) -> None:
        """Prepares for one file. `stored` is the path, size and CRC of its seek index, if any."""
        super().__init__(total_bytes)
        self.file_bytes, self.stored = file_bytes, stored
        self.gaps: list[Gap] = []

    def prepare(self, scan: c_void_p) -> None:
        path, size, crc32c = self.stored
        _skip_damage(scan, self.file_bytes, os.fsencode(path), size, crc32c)

    def take(self, scan: c_void_p) -> None:
        super().take(scan)
        found = (c_int64 * len(Gap._fields))()
        while _gap(scan, len(self.gaps), found):
            self.gaps.append(Gap(*found))


def scan_file(
    path: str,
    storage: int,
    compression: str | None,
    survey: Survey | None = None,
    index: IndexInMemory | None = None,
    advance: Callable[[int], None] = lambda size: None,
    enough: float = math.inf,
) -> Scanned:
    """Checks every CRC, until the file ends or `enough` records have been seen.

    `advance` is called with the size of each part of the file that has been read.
    """
    if compression:
        require_deflate()
    scan, result = c_void_p(), (c_uint64 * 6)()
    records = size = crc32c = stream_bytes = joins = done = 0
    extras = (survey and survey.pointer, index.total_bytes if index else -1)
    _create(os.fsencode(path), storage, COMPRESSIONS.index(compression), *extras, scan)
    try:
        if index:
            index.prepare(scan)
        while not done and records < enough:
            _step(scan, result)
            advance(result[1] - size)
            records, size, crc32c, stream_bytes, joins, done = result
        if index:
            index.take(scan)
    finally:
        _delete(scan)
    return Scanned(ShardSummary(records, size, crc32c), stream_bytes, joins)
