"""The C++ scanner of TFRecord frames, with its survey of what the records hold."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from tf_serialize._library import declare
from tf_serialize._native.status import fallible


class KeySummary(NamedTuple):
    """cc/example/survey.h describes the fields."""

    key: str
    is_list: bool
    kinds: int
    records: int
    size: int
    fewest: int
    most: int
    split_list: bool


class _Key(ctypes.Structure):
    _fields_ = (("key", c_void_p), ("key_size", c_uint64), ("numbers", c_uint64 * 7))


crc32c = declare("tfs_crc32c", c_uint32, c_uint32, c_char_p, c_uint64)
_create = fallible("tfs_scan_create", c_int64, POINTER(c_void_p))
_delete = declare("tfs_scan_delete", None, c_void_p)
_start_file = fallible("tfs_scan_start_file", c_void_p)
_feed = fallible("tfs_scan_feed", c_void_p, c_char_p, c_uint64, *[POINTER(c_uint64)] * 2)
_key = declare("tfs_scan_key", c_bool, c_void_p, c_uint64, POINTER(_Key))


class Scan:
    """A pass over files, one after the other."""

    def __init__(self, survey: bool) -> None:
        self._pointer = c_void_p()
        _create(survey, self._pointer)
        weakref.finalize(self, _delete, self._pointer)
        self._records, self._offset = c_uint64(), c_uint64()

    def start_file(self) -> None:
        _start_file(self._pointer)
        self._records.value = self._offset.value = 0

    def feed(self, data: bytes) -> None:
        """Takes the file's next uncompressed bytes. No bytes mean its end."""
        _feed(self._pointer, data, len(data), self._records, self._offset)

    @property
    def records(self) -> int:
        """The whole records of this file so far."""
        return self._records.value

    @property
    def offset(self) -> int:
        return self._offset.value

    def keys(self) -> Iterator[KeySummary]:
        found = _Key()
        for index in itertools.count():
            if not _key(self._pointer, index, found):
                return
            yield KeySummary(ctypes.string_at(found.key, found.key_size).decode(), *found.numbers)
