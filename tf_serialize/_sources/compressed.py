"""Reads compressed files. One that is cut short or fails its checksum is an error."""

from __future__ import annotations

import bz2
import contextlib
import io
import lzma
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from isal import igzip, isal_zlib

_READ_BYTES = 1 << 16
_INFLATE_ERROR: Any = isal_zlib.error


class _Streams(io.RawIOBase):
    """Reads joined streams. `bz2.open` and `lzma.open` stop at a damaged one without a word."""

    def __init__(self, file: IO[bytes], new_stream: Callable[[], Any]) -> None:
        self._file, self._new_stream, self._stream = file, new_stream, new_stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            if self._stream.eof:
                packed = self._stream.unused_data or self._file.read(_READ_BYTES)
                if not packed:
                    return 0
                self._stream = self._new_stream()
            elif self._stream.needs_input:
                packed = self._file.read(_READ_BYTES)
                if not packed:
                    raise EOFError("it ends within a compressed stream")
            else:
                packed = b""
            content = self._stream.decompress(packed, len(buffer))
        buffer[: len(content)] = content
        return len(content)


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.input_stream(file, "zstd")


_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gz": igzip.open,
    "bz2": lambda file: _Streams(file, bz2.BZ2Decompressor),
    "xz": lambda file: _Streams(file, lzma.LZMADecompressor),
    "zst": _open_zstd,
}


_MAGIC = {
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\0",
    "zst": rb"(\x28\xb5\x2f\xfd|[P-_]\*M\x18)",
}


def ending_for(head: bytes) -> str:
    """Returns the ending that a file which starts so should have, or "" if it is plain."""
    return next((ending for ending, magic in _MAGIC.items() if re.match(magic, head)), "")


@contextlib.contextmanager
def decompressed(file: IO[bytes], name: str, ending: str | None = None) -> Iterator[IO[bytes]]:
    """Opens a file's content. `ending`, or else the end of `name`, tells the compression.

    Damage shows only if all the content is read.
    """
    opener = _OPENERS.get(name.rpartition(".")[2].lower() if ending is None else ending)
    if opener is None:
        yield file
        return
    try:
        if not file.read(1):
            raise EOFError("it is empty")
        file.seek(0)
        with io.BufferedReader(opener(file), _READ_BYTES) as content:
            yield content
    except (OSError, EOFError, _INFLATE_ERROR, lzma.LZMAError) as error:
        raise ValueError(f"{name} is cut short, damaged or unreadable: {error}") from None
