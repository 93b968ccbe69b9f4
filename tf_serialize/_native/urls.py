"""Lets the C++ code read and write files that are not local, by calling back into Python."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from typing import IO

from tf_serialize._native.library import Status, declare

# The requests of cc/capi/url_files.cc. Those in between close the file.
_CREATE, _APPEND, _READ = 0, 1, 4
_Server = ctypes.CFUNCTYPE(None, c_int64, c_char_p, c_uint64, c_void_p, c_void_p, c_void_p)
_servers: list[object] = []  # C++ keeps only the address.


def serve_urls(open_file: Callable[[str, str], IO[bytes]]) -> None:
    """`open_file` takes a URL and a mode."""
    writing: dict[bytes, IO[bytes]] = {}

    def answer(request: int, url: bytes, offset: int, data: int, size: int, result: int) -> None:
        status = Status.from_address(result)
        try:
            if request == _CREATE:
                writing[url] = open_file(os.fsdecode(url), "wb")
                # TensorFlow makes a file only at its first write.
                writing[url].write(b"")
            elif request == _APPEND:
                writing[url].write(ctypes.string_at(data, c_size_t.from_address(size).value))
            elif request == _READ:
                count = c_size_t.from_address(size)
                with open_file(os.fsdecode(url), "rb") as file:
                    file.seek(offset)
                    piece = file.read(count.value)
                count.value = len(piece)
                ctypes.memmove(data, piece, len(piece))
            else:
                writing.pop(url).close()
            status.code = 0
        except Exception as error:
            status.error_number = getattr(error, "errno", None) or 0
            status.message = str(error).encode(errors="replace")[:4000]

    _servers.append(_Server(answer))
    declare("tfs_serve_urls", None, _Server)(_servers[-1])
