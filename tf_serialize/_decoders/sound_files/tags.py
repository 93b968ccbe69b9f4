"""Steps over the tags that programs put around MP3 and FLAC files."""

from __future__ import annotations

import re
import struct

from tf_serialize._decoders.sound_files.stream import damaged

_ZEROS = re.compile(rb"\0*")
_ID3V2 = re.compile(rb"ID3[\2-\4].(.)([\0-\x7f]{4})", re.DOTALL)


def after_tags(data: bytes, at: int) -> int:
    """Returns the position after any ID3v2 tags and padding."""
    while True:
        at = zeros.end() if at and (zeros := _ZEROS.match(data, at)) else at
        if not (tag := _ID3V2.match(data, at)):
            return at
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[2])))
        footer = 10 if tag[1][0] & 0x10 else 0
        at = tag.end() + size + footer
        if at > len(data):
            raise damaged("it ends inside an ID3 tag")


def without_end_tags(data: bytes) -> bytes:
    """Drops the ID3v1, Lyrics3 and APE tags at the end."""
    end = len(data)
    while True:
        tail = data[max(end - 128, 0) : end]
        if tail[-32:-24] == b"APETAGEX":
            size, _, flags = struct.unpack("<III", tail[-20:-8])
            size += 32 * (flags >> 31)
        elif tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
            size = int(tail[-15:-9]) + 15
        else:
            size = 128 if tail.startswith(b"TAG") else 0
        if not 0 < size < end:
            return data[:end]
        end -= size
