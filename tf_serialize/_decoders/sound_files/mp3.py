"""Checks the frames of an MP3 file."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple

from tf_serialize._decoders.sound_files.stream import Stream, damaged
from tf_serialize._decoders.sound_files.tags import after_tags

# Kilobits a second, by whether the version is MPEG-1, and by layer.
_LOW_BIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_BIT_RATES = {
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 2): _LOW_BIT_RATES,
    (False, 3): _LOW_BIT_RATES,
}


class _Frame(NamedTuple):
    size: int
    samples: int
    # The layer, the rate and whether it is mono, which a file's frames must share.
    kind: tuple[int, int, bool]
    xing_offset: int


@lru_cache(maxsize=1024)
def mpeg_frame(header: bytes) -> _Frame | None:
    """Returns what four bytes say of their frame, or None if they are not a frame's header."""
    bits = int.from_bytes(header, "big")
    version, layer = bits >> 19 & 3, 4 - (bits >> 17 & 3)
    bit_rate, rate_code = bits >> 12 & 15, bits >> 10 & 3
    if bits >> 21 != 0x7FF or version == 1 or layer in (1, 4):
        return None
    if bit_rate in (0, 15) or rate_code == 3:
        return None
    mpeg1, mono = version == 3, bits >> 6 & 3 == 3
    rate = (44100, 48000, 32000)[rate_code] // {3: 1, 2: 2, 0: 4}[version]
    samples = 1152 if mpeg1 or layer == 2 else 576
    size = samples * 125 * _BIT_RATES[mpeg1, layer][bit_rate - 1] // rate + (bits >> 9 & 1)
    side_info = (17 if mono else 32) if mpeg1 else (9 if mono else 17)
    return _Frame(size, samples, (layer, rate, mono), 4 + side_info)


def mp3_stream(data: bytes) -> Stream:
    """Counts the frames, and keeps nothing else, as libmpg123 complains of anything else."""
    frames = []
    first = mpeg_frame(data[:4])
    at = 0
    while first and (frame := mpeg_frame(data[at : at + 4])) and frame.kind == first.kind:
        if at + frame.size > len(data):
            raise damaged("the MP3 file ends inside a frame")
        frames.append(data[at : at + frame.size])
        at += frame.size
        # Files that were joined have tags between their frames.
        if not data.startswith(b"\xff", at):
            at = after_tags(data, at + 128 * data.startswith(b"TAG", at))
    if not first or not frames:
        raise damaged("it holds no MP3 frame")

    is_xing = frames[0].startswith((b"Xing", b"Info"), first.xing_offset)
    stated = _stated_frames(frames, first.xing_offset if is_xing else None)
    count = len(frames) - 1
    if stated and count < stated:
        raise damaged(f"the MP3 header states {stated:,} frames, and {count:,} follow")
    is_complete = stated and count == stated and not mpeg_frame(data[at : at + 4])
    if at < len(data) and not is_complete:
        raise damaged(f"the MP3 frames break off or change their format after frame {count + 1:,}")
    if is_xing and is_complete:
        return Stream(b"".join(frames))

    # Without a true count, libsndfile guesses one from the first frame's size, and stops there.
    # A silent first frame of the lowest bit rate makes the guess high enough.
    header = bytes([0xFF, data[1] | 1, data[2] & 0x0C | 0x10, data[3]])
    smallest = mpeg_frame(header)
    assert smallest
    sound = frames[1:] if is_xing or stated else frames
    restated = b"".join([header.ljust(smallest.size, b"\0"), *sound])
    return Stream(restated, len(sound) * first.samples, lead_in=first.samples)


def _stated_frames(frames: list[bytes], xing_offset: int | None) -> int:
    """Returns how many frames follow the first, by its Xing or VBRI header. 0 is unknown."""
    if xing_offset:
        flags, count, size = struct.unpack_from(">III", frames[0], xing_offset + 4)
        count *= flags & 1
    elif frames[0].startswith(b"VBRI", 36):
        size, count = struct.unpack_from(">II", frames[0], 46)
    else:
        return 0
    # Some encoders count the header's own frame.
    return count - (count == len(frames) and size == sum(map(len, frames)))
