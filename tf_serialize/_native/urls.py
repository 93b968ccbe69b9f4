"""Lets the C++ code read and write files that are not local, by calling back into Python."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import secrets
import weakref
from ctypes import c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from typing import Protocol

from tf_serialize._native.library import INTERRUPTED, Status, declare

# The requests of cc/capi/url_files.cc.
_CREATE, _APPEND, _CLOSE, _READ = range(4)
_Server = ctypes.CFUNCTYPE(None, c_int64, c_int64, c_char_p, c_uint64, *[c_void_p] * 3)


class WrittenFiles(Protocol):
    """Where the files of one writer go."""

    def create(self, name: str) -> None: ...
    def append(self, name: str, content: bytes) -> None: ...
    def close(self, name: str) -> None: ...
    def interrupt(self) -> None: ...
    def stop(self) -> None: ...


class ReadFiles(Protocol):
    """What opens URLs, with the options of one call."""

    def read_range(self, url: str, offset: int, size: int) -> bytes: ...


# Readers own their options, so this does not keep them.
_readers: weakref.WeakValueDictionary[int, ReadFiles] = weakref.WeakValueDictionary()
_writers: dict[int, WrittenFiles] = {}
# The high bits tell this process's numbers from those in a graph that another has made.
_PROCESS = secrets.randbits(30) + 1
_numbers = itertools.count(_PROCESS << 32)


def serve_reads(files: ReadFiles, is_shared: bool) -> int:
    """Returns the number by which C++ and graphs name `files`. It tells nothing of the options."""
    number = 0 if is_shared else next(_numbers)
    _readers[number] = files
    return number


def _reader(number: int, url: str) -> ReadFiles:
    files = _readers.get(number if number >> 32 == _PROCESS else 0)
    if files is None:
        raise OSError(f"{url}: its storage options went with its Reader; keep that while you read")
    return files


def serve_writes(files: WrittenFiles) -> int:
    _writers[number := next(_numbers)] = files
    return number


def end_writes(number: int) -> None:
    if files := _writers.pop(number, None):
        files.stop()


def _serve(request: int, number: int, url: str, offset: int, data: int, size: c_size_t) -> None:
    if request == _READ:
        content = _reader(number, url).read_range(url, offset, size.value)
        size.value = min(len(content), size.value)
        ctypes.memmove(data, content, size.value)
    elif request == _APPEND:
        _writers[number].append(url, ctypes.string_at(data, size.value))
    else:
        (_writers[number].create if request == _CREATE else _writers[number].close)(url)


@_Server
def _answer(
    request: int, number: int, url: bytes, offset: int, data: int, size: int, result: int
) -> None:
    status, name = Status.from_address(result), os.fsdecode(url)
    try:
        _serve(request, number, name, offset, data, c_size_t.from_address(size))
        status.code = 0
    except KeyboardInterrupt:
        status.code = INTERRUPTED
    except Exception as error:
        status.error_number = getattr(error, "errno", None) or 0
        message = getattr(error, "strerror", None) or str(error)
        message = message if "://" in message else f"{name}: {message}"
        status.message = message.encode(errors="replace")[:4000]


declare("tfs_serve_urls", None, _Server)(_answer)
# A thread that called into Python as that shuts down would abort the process.
atexit.register(declare("tfs_stop_serving_urls", None))
