"""Opens an image file of any kind. It needs the extra `image`."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from tf_serialize._decoders import jpeg
from tf_serialize._decoders.pillow import PillowFile


class ImageFile(Protocol):
    @property
    def shape(self) -> tuple[int, int]:
        """The stored pixels' height and width."""

    def orientation(self) -> int:
        """Returns the EXIF tag that says how to turn the pixels."""

    def factor_for(self, shrinking: float) -> int:
        """Returns by how much the codec itself may shrink an image that is to shrink so much."""

    def pixels(self, mode: str | None, factor: int = 1) -> np.ndarray:
        """Returns [height, width, channels], with each side divided by `factor` and rounded up."""


def opened(data: bytes, most_pixels: int) -> ImageFile:
    """Tells the kind of file from its bytes. Its size is checked before any memory is taken."""
    file = jpeg.JpegFile(data) if data.startswith(jpeg.START) else PillowFile(data)
    height, width = file.shape
    if height * width > most_pixels:
        raise ValueError(
            f"it claims too many pixels: {width:,} by {height:,}, where the limit is "
            f"{most_pixels:,} in all"
        )
    if isinstance(file, PillowFile):
        file.load()
    return file
