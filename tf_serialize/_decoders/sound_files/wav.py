"""Checks the sizes in a WAV file."""

from __future__ import annotations

import re
import struct
from typing import Literal

from tf_serialize._decoders.sound_files.mp3 import mp3_stream
from tf_serialize._decoders.sound_files.stream import Stream, damaged

_CHUNK_NAME = re.compile(rb"\0?[A-Za-z_][ -~]{3}")
# PCM, float, A-law, mu-law and extensible: a block holds one sample of each channel.
_PLAIN_ENCODINGS = (1, 3, 6, 7, 0xFFFE)
_MP3_ENCODING = 0x55


def wav_stream(data: bytes) -> Stream:
    """Restates the file with true sizes, and only the chunks that decoding needs."""
    order: Literal["<", ">"] = ">" if data.startswith(b"RIFX") else "<"
    (riff_size,) = struct.unpack_from(order + "I", data, 4)
    chunks = {}
    at = 12
    while True:
        name, size = struct.unpack_from(order + "4sI", data, at)
        at += 8
        if name == b"data":
            break
        chunks[name] = slice(at - 8, at + size + size % 2)
        # Some writers omit the byte that pads a chunk to an even size.
        at += size + (size % 2 and not data.startswith(b"data", at + size))
    if b"fmt " not in chunks:
        raise damaged("the WAV file has no format chunk")
    if b"ds64" in chunks:
        riff_size, size = struct.unpack_from("<QQ", data[chunks[b"ds64"]], 8)
    fmt = data[chunks[b"fmt "]]
    encoding, channels, rate, byte_rate, block, bits = struct.unpack_from(order + "HHIIHH", fmt, 8)
    plain = encoding in _PLAIN_ENCODINGS
    # Some writers forget the channels in the byte rate, which nothing but this check reads.
    if plain and not (block and byte_rate in (rate * block, rate * (bits // 8))):
        raise damaged("the WAV header's rates contradict each other")
    if plain and block != channels * -(-bits // 8):
        raise damaged("the WAV header's sample sizes contradict each other")

    size = _wav_data_size(data, at, size, riff_size + 8, block if plain else 1)
    samples = memoryview(data)[at : at + size]
    if encoding == _MP3_ENCODING:
        return mp3_stream(bytes(samples))
    head = struct.pack(order + "I4s", min(12 + len(fmt) + size, 2**32 - 1), b"WAVE")
    data_head = struct.pack(order + "4sI", b"data", min(size, 2**32 - 1))
    parts = [b"RIFX" if order == ">" else b"RIFF", head, fmt, data_head]
    return Stream(b"".join([*parts, samples]), size // block if plain else None)


def _wav_data_size(data: bytes, start: int, size: int, riff_end: int, block: int) -> int:
    """Returns how many bytes of samples there are, given the size that the header states."""
    left = len(data) - start
    # A writer that cannot seek leaves 0, or a number close to 2 or 4 GiB.
    is_placeholder = size == 0 or any(0 <= top - size <= 2**17 for top in (2**31, 2**32, 2**64))
    if is_placeholder and riff_end != len(data):
        if left % block and not (left % block == 1 and data.endswith(b"\0")):
            raise damaged("the WAV file ends inside a sample")
        return left
    if size > left:
        if is_placeholder:
            return left
        raise damaged(f"the WAV header states {size:,} bytes of samples, and {left:,} follow")
    # Whatever the file holds after its samples must be a chunk, or the size is too small.
    after = min(riff_end, len(data)) - start - size
    if after > 1 and not (after >= 8 and _is_chunk(data, start + size)):
        if is_placeholder:
            return left
        raise damaged(f"the WAV header states {size:,} bytes of samples, and more follow")
    return size


def _is_chunk(data: bytes, at: int) -> bool:
    name = _CHUNK_NAME.match(data, at)
    if not name:
        return False
    size = int.from_bytes(
        data[name.end() : name.end() + 4], "big" if data.startswith(b"RIFX") else "little"
    )
    return size <= len(data)
