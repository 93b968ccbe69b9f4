"""Decodes JPEG files with libjpeg-turbo, and takes each of its warnings for damage.

It warns where it fills a picture up with gray, but also of harmless habits of cameras. Since it
reports only its first warning, those habits are undone, and the file is decoded once more.
The whole file is decoded even for a crop, since a hole in the data shows only at its end.
"""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator

import numpy as np
import PIL.Image
import simplejpeg
from PIL import ExifTags

from tf_serialize._decoders.pillow import PillowFile

START = b"\xff\xd8\xff"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_FRAMES, _SEQUENTIAL_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}, {0xC0, 0xC1}
_SCAN, _JFIF, _EXIF = 0xDA, 0xE0, 0xE1
_PADDING = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
# The decoder shrinks an image only where this much shrinking is left, which hides its blocks.
_LEFT_TO_SHRINK = 1.5


class _OddSamplingError(Exception):
    """libjpeg-turbo's simple interface takes only the usual ways to subsample colour."""


def _damaged(cause: object) -> ValueError:
    return ValueError(f"the JPEG is damaged or cut short: {cause}")


def _header(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields the marker, the start and the end of each segment, up to that of the first scan."""
    marker, end = 0, 2
    while marker != _SCAN and (found := _SEGMENT.search(data, end)):
        marker, end = found[1][0], found.start(2) + max(int.from_bytes(found[2], "big"), 2)
        yield marker, found.start(), end


def _with_plain_header(data: bytes) -> bytes:
    """Drops stray bytes between the segments, and sets the fields that have only one good value."""
    parts, end, is_sequential = [data[:2]], 2, False
    for marker, start, end in _header(data):
        segment = data[start:end]
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _JFIF and segment[4:9] == b"JFIF\0":
            segment = segment[:9] + b"\1" + segment[10:]  # Its version.
        if marker == _SCAN and is_sequential:
            # Such a scan has all the coefficients, whatever a phone says.
            segment = segment[:-3] + b"\0\x3f\0"
        parts.append(segment)
    return b"".join([*parts, data[end:]])


def _without_padding(data: bytes, warning: str) -> bytes:
    """Drops the zeros that webcams put before the end. Other bytes there are a sign of damage."""
    found, end = _PADDING.search(warning), data.rfind(b"\xff\xd9")
    if not found or any(data[end - int(found[1]) : end]):
        return data
    return data[: end - int(found[1])] + data[end:]


def _decoded(data: bytes, space: str, height: int, width: int, tries: int = 3) -> np.ndarray:
    try:
        return simplejpeg.decode_jpeg(data, space, min_height=height, min_width=width, strict=True)
    except ValueError as error:
        if "subsampling level" in str(error):
            raise _OddSamplingError from None
        tidy = _without_padding(_with_plain_header(data), str(error))
        if tidy == data or tries == 1:
            raise _damaged(error) from None
    return _decoded(tidy, space, height, width, tries - 1)


class JpegFile:
    """An `ImageFile`. Pillow is slower, and passes over libjpeg's warnings."""

    def __init__(self, data: bytes) -> None:
        self._data, self._exif, frame = data, b"", b""
        for marker, start, end in _header(data):
            if marker in _FRAMES:
                frame = frame or data[start + 5 : end]
            elif marker == _EXIF and data.startswith(b"Exif\0\0", start + 4):
                self._exif = self._exif or data[start + 4 : end]
        if len(frame) < 5 or not all(fields := struct.unpack_from(">HHB", frame)):
            raise _damaged("its header has no size")
        self.shape, self._channels = (fields[0], fields[1]), fields[2]

    def orientation(self) -> int:
        if self._exif:
            # Viewers, too, show a photo whose EXIF data is broken.
            with contextlib.suppress(Exception):
                (tags := PIL.Image.Exif()).load(self._exif)
                return int(tags[ExifTags.Base.Orientation])
        return 1

    def factor_for(self, shrinking: float) -> int:
        # With very short sides, the size would not tell the decoder which factor is meant.
        factors = (8, 4, 2) if min(self.shape) >= 64 else ()
        return next((n for n in factors if shrinking >= n * _LEFT_TO_SHRINK), 1)

    def pixels(self, mode: str | None, factor: int = 1) -> np.ndarray:
        try:
            return self._pixels(mode, factor)
        except _OddSamplingError:
            (file := PillowFile(self._data)).load()
            return file.pixels(mode, factor)

    def _pixels(self, mode: str | None, factor: int) -> np.ndarray:
        height, width = (-(-side // factor) for side in self.shape)
        if self._channels != 4:
            is_gray = mode == "L" or (mode is None and self._channels == 1)
            return _decoded(self._data, "GRAY" if is_gray else "RGB", height, width)
        inks = ~_decoded(self._data, "CMYK", height, width)  # A JPEG stores them inverted.
        if mode is None:
            return inks
        image = PIL.Image.frombytes("CMYK", (width, height), inks.tobytes())
        return np.atleast_3d(np.asarray(image.convert(mode)))
