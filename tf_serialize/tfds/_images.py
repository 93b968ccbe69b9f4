"""Refuses the images that TFDS could not decode, or would decode to other values."""

from __future__ import annotations

import struct

_JPEG, _PNG, _BMP = b"\xff\xd8\xff", b"\x89PNG", b"BM"
_PNG_DEPTH_AT = 24
_GRAYS = b"".join(bytes([level] * 3) for level in range(256))


def _is_plain_bitmap(image: bytes) -> bool:
    """Whether TensorFlow decodes this BMP rightly. It ignores palettes, masks and compression."""
    if len(image) < 54:
        return False
    header_size, bits, compression = struct.unpack_from("<I10xHI", image, 14)
    if bits != 8:
        return bits in (24, 32) and not compression
    palette = bytearray(image[14 + header_size :][: 4 * 256])
    del palette[3::4]
    return palette == _GRAYS and not compression


class ImageCheck:
    """Looks at the headers of all the images under one key.

    Attributes:
      is_deep: whether they have 16 bits a channel, or None before the first.
    """

    def __init__(self) -> None:
        self.is_deep: bool | None = None

    def problem_of(self, image: bytes) -> str | None:
        if not image.startswith((_JPEG, _PNG, _BMP)):
            return "TFDS decodes only JPEG, PNG and BMP images; save this one as one of those"
        if image.startswith(_BMP) and not _is_plain_bitmap(image):
            return "TFDS would misread a BMP with a palette or with compression; save it as PNG"
        is_deep = image.startswith(_PNG) and image[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] == b"\x10"
        if self.is_deep not in (None, is_deep):
            own, others = (16, 8) if is_deep else (8, 16)
            return (
                f"it has {own} bits a channel, but earlier images have {others}, and TFDS decodes "
                "all to one dtype; save them alike"
            )
        self.is_deep = is_deep
        return None
