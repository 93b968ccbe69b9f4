"""Checks the header of a FLAC file."""

from __future__ import annotations

import struct

from tf_serialize._decoders.sound_files.stream import Stream, damaged

# The rates that a frame's header can name by a code.
_FLAC_RATES = dict(
    enumerate((88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000), 1)
)


def flac_stream(data: bytes) -> Stream:
    """Erases the stated length, so that libsndfile reads to the end and the two can be compared.

    libFLAC checks each frame's checksum, but the file's header has none.
    """
    (fields,) = struct.unpack_from(">Q", data, 18)
    rate, length = fields >> 44, fields % 2**36
    at, is_last = 4, False
    while not is_last:
        (block,) = struct.unpack_from(">I", data, at)
        at, is_last = at + 4 + block % 2**24, block >> 31
    if at == len(data) and not length:
        return Stream(data, 0)
    sync, codes = struct.unpack_from(">HB", data, at)
    if sync | 1 != 0xFFF9 or _FLAC_RATES.get(codes % 16, rate) != rate:
        raise damaged("the FLAC header contradicts the first frame")
    parts = [b"fLaC\x80\0\0\x22", data[8:18], struct.pack(">Q", fields - length), data[26:42]]
    return Stream(b"".join([*parts, memoryview(data)[at:]]), length or None)
