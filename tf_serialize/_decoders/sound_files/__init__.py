"""Checks that a sound file is whole, and restates it so that libsndfile reads all of it.

libsndfile plays what it can of a cut or damaged file, and stops early on some whole ones. So this
package walks the framing of each format, and never its samples.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable

from tf_serialize._decoders.sound_files.flac import flac_stream
from tf_serialize._decoders.sound_files.mp3 import mp3_stream, mpeg_frame
from tf_serialize._decoders.sound_files.ogg import ogg_streams
from tf_serialize._decoders.sound_files.stream import Stream, damaged, unsupported
from tf_serialize._decoders.sound_files.tags import after_tags, without_end_tags
from tf_serialize._decoders.sound_files.wav import wav_stream

_OTHER_FORMATS = {
    rb"....ftyp": "MP4 or M4A",
    rb"\xff[\xf0\xf1\xf8\xf9]": "AAC",
    rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x00-\x0b]": "MP3 with a free bit rate",
    rb"\x1a\x45\xdf\xa3": "WebM or Matroska",
    rb"FORM....AIF": "AIFF",
    rb"NIST_1A": "NIST SPHERE",
    rb"#!AMR": "AMR",
}


def checked_streams(data: bytes, count: Callable[[Stream], int]) -> list[Stream]:
    """Returns the file's streams in playing order. Only a chained Ogg file has several.

    `count` decodes a stream, and returns its length.
    """
    data = data[after_tags(data, 0) :]
    try:
        if data[:4] in (b"RIFF", b"RIFX", b"RF64") and data[8:12] == b"WAVE":
            return [wav_stream(data)]
        if data.startswith(b"fLaC"):
            return [flac_stream(without_end_tags(data))]
        if data.startswith(b"OggS"):
            return ogg_streams(data, count)
        if mpeg_frame(data[:4]):
            return [mp3_stream(without_end_tags(data))]
    except struct.error:
        raise damaged("it ends inside a header") from None
    names = (name for mark, name in _OTHER_FORMATS.items() if re.match(mark, data, re.DOTALL))
    found = next(names, f"data that starts with {data[:12]!r}" if data else "a file with no sound")
    raise unsupported(found)
