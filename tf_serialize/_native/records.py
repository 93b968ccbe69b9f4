"""A set of files whose records C++ reads, in any order."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int64, c_size_t, c_void_p
from typing import NamedTuple, Protocol

from tf_serialize._native.deflate import require_deflate
from tf_serialize._native.library import declare, fallible
from tf_serialize._native.scan import IndexInMemory
from tf_serialize._native.writer import NativeWriter

_NUMBERS_PER_FILE = 8
# A file's last number has this bit if its index is a saved scan.
INDEX_IS_SCAN = 1 << 32

_Receiver = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)
_open = fallible("tfs_records_open", c_int64, *[c_void_p] * 4, c_int64, POINTER(c_int64))
_close = declare("tfs_records_close", None, c_int64)
_record_bytes = declare("tfs_records_record_bytes", c_int64, c_int64)
_size = declare("tfs_records_size", c_int64, c_int64)
_copy = fallible("tfs_records_copy", c_int64, c_int64)
_verify_index = fallible("tfs_records_verify_index", c_int64)
_get = fallible("tfs_records_get", c_int64, c_int64, c_int64, _Receiver)


class UrlOptions(Protocol):
    """What URLs are opened with. Unpickling it makes it known to the process."""

    number: int


class FileList(NamedTuple):
    """Files as RecordSet::Describe in cc/read/record_set.h takes them."""

    paths: list[bytes]
    index_paths: list[bytes]
    numbers: list[int]
    storage: UrlOptions

    @property
    def has_compression(self) -> bool:
        """Whether any file is compressed. The first of a file's numbers tells that."""
        return any(self.numbers[::_NUMBERS_PER_FILE])

    def numbers_by_file(self) -> list[list[int]]:
        starts = range(0, len(self.numbers), _NUMBERS_PER_FILE)
        return [self.numbers[start : start + _NUMBERS_PER_FILE] for start in starts]


class Records:
    """The records of files, or of a view."""

    def __init__(self, handle: int) -> None:
        self.handle, self._size = handle, int(_size(handle))
        weakref.finalize(self, _close, handle).atexit = False

    def __len__(self) -> int:
        return self._size

    @property
    def paths(self) -> list[str]:
        raise NotImplementedError

    def for_shuffling(self) -> Records:
        """Returns the same records in an order that is quicker to read, if there is one."""
        return self

    def row_of_shuffled(self, row: int) -> int:
        """Returns the number that a row of `for_shuffling()` has here."""
        return row

    def rows_in(self, size: int) -> int:
        """Returns about how many records take `size` bytes, and at least 1."""
        return max(size // int(_record_bytes(self.handle)), 1)

    def copy_to(self, writer: NativeWriter) -> None:
        writer.interruptibly(lambda: _copy(self.handle, writer.handle))

    def records(self, rows: range) -> list[bytes]:
        found: list[bytes] = []
        receive = _Receiver(lambda *view: found.append(ctypes.string_at(*view)))
        _get(self.handle, rows.start, len(rows), receive)
        return found

    def record(self, row: int) -> bytes:
        return self.records(range(row, row + 1))[0]


class RecordSet(Records):
    def __init__(self, files: FileList, indexes: Sequence[IndexInMemory | None] = ()) -> None:
        """Opens the files, and takes over the `indexes`. A file without one loads its own later."""
        if files.has_compression:
            require_deflate()
        count, handle = len(files.paths), c_int64()
        pointers = (c_void_p * count)()
        for number, index in enumerate(indexes):
            if index:
                pointers[number], index.pointer.value = index.pointer.value, None
        paths = ((c_char_p * count)(*names) for names in (files.paths, files.index_paths))
        numbers = (c_int64 * len(files.numbers))(*files.numbers)
        _open(count, *paths, numbers, pointers, files.storage.number, handle)
        super().__init__(handle.value)
        self.files = files

    def __reduce__(self) -> tuple[type, tuple[FileList]]:
        return RecordSet, (self.files,)

    @property
    def paths(self) -> list[str]:
        return list(map(os.fsdecode, self.files.paths))

    def verify_index(self) -> None:
        """Checks the stored seek index of the first file against that file."""
        _verify_index(self.handle)
