"""Reads whole files to check them, count their records and learn what they hold."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_serialize._files import filesystem as fs
from tf_serialize._native.scan import Scan, crc32c
from tf_serialize._native.status import data_loss

_HEADER_BYTES = 12
_PIECE_BYTES = 256 << 10
_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}


class Scanned(NamedTuple):
    records: int
    size: int
    uncompressed_bytes: int
    crc32c: int


def _is_frame_header(head: bytes) -> bool:
    scan = Scan(survey=False)
    scan.start_file()
    try:
        scan.feed(head[:_HEADER_BYTES])
    except tf.errors.DataLossError:
        return False
    return len(head) >= _HEADER_BYTES


def find_compression(path: str) -> str | None:
    """By the first bytes, since names lie. A plain file can start as either format does."""
    head = fs.read_bytes(path, _HEADER_BYTES)
    if _is_frame_header(head):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "ZLIB" if is_zlib else None


def starts_with_a_record(path: str) -> bool:
    head, compression = fs.read_bytes(path, 4096), find_compression(path)
    with contextlib.suppress(zlib.error):
        head = (
            zlib.decompressobj(_WINDOW_BITS[compression]).decompress(head) if compression else head
        )
    return _is_frame_header(head)


def _inflate(pieces: Iterator[bytes], compression: str) -> Iterator[bytes]:
    stream: Any = None
    for piece in pieces:
        while piece or (stream and not stream.eof):
            if not stream or stream.eof:
                stream = zlib.decompressobj(_WINDOW_BITS[compression])
            inflated = stream.decompress(piece, _PIECE_BYTES)
            piece = stream.unused_data if stream.eof else stream.unconsumed_tail
            if inflated:
                yield inflated
            elif not piece:
                break
    if not stream or not stream.eof:
        raise zlib.error("it is cut short")


def scan_file(
    path: str, compression: str | None, scan: Scan, advance: Callable[[int], None] | None = None
) -> Scanned:
    """Checks every CRC. `advance` hears of each piece of the file that is read."""
    size = checksum = 0

    def read() -> Iterator[bytes]:
        nonlocal size, checksum
        with fs.open_file(path) as file:
            while piece := file.read(_PIECE_BYTES):
                size += len(piece)
                checksum = crc32c(checksum, piece, len(piece))
                if advance:
                    advance(len(piece))
                yield piece

    scan.start_file()
    try:
        for piece in _inflate(read(), compression) if compression else read():
            scan.feed(piece)
        scan.feed(b"")
    except zlib.error as error:
        raise data_loss(
            f"{path}: record {scan.records} at offset {scan.offset}: "
            f"the {compression} stream is damaged: {error}"
        ) from None
    except tf.errors.DataLossError as error:
        raise data_loss(f"{path}: {error.message}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return Scanned(scan.records, size, scan.offset, checksum)
