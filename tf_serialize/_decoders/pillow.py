"""Decodes image files with Pillow, and refuses the damage that it would pass over."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image
from PIL import ExifTags

# Pillow knows more, and opens some of those with other programs.
_WANTED = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_FORMATS = [name for name in _WANTED if name in PIL.Image.registered_extensions().values()]
_LARGEST = {"L;2": 3, "L;4": 15}


class _Bytes(io.BytesIO):
    """Raises at its end, where Pillow would fill up a cut file under LOAD_TRUNCATED_IMAGES."""

    must_go_on = False

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        if self.must_go_on and size and not content:
            raise OSError("it ends within its pixels")
        return content


@contextlib.contextmanager
def _as_damage(kind: str) -> Iterator[None]:
    """Turns any of Pillow's many types of error into a ValueError that names the cause."""
    try:
        yield
    except MemoryError:
        raise
    except PIL.UnidentifiedImageError:
        raise ValueError(
            f"it is damaged, or is no image of the kinds {', '.join(_FORMATS)}"
        ) from None
    except PIL.Image.DecompressionBombError as error:
        raise ValueError(f"it claims too many pixels: {error}") from None
    except Exception as error:
        raise ValueError(f"the {kind} is damaged or cut short: {error}") from None


class PillowFile:
    """An `ImageFile`. Its `shape` is final only after `load`."""

    def __init__(self, data: bytes) -> None:
        self._data, self._file = data, _Bytes(data)
        with _as_damage("image"):
            self._image = image = PIL.Image.open(self._file, formats=_FORMATS)
        # This is how the file lays out its pixels, as in "RGB;16B".
        tile: Any = image.tile[0] if image.tile else [None] * 4
        codec, _, _, layout = tile
        self._layout = str(layout)
        # Pillow spreads values that end at this number over all that their dtype holds.
        self._largest = next((n for name, n in _LARGEST.items() if name in self._layout), None)
        if codec in ("ppm", "ppm_plain") and image.mode != "1":
            self._largest = layout[-1]
        bits = {"1": b"\1", "L": b"\x08"}.get(image.mode) if image.format == "BMP" else None
        if bits and data[14] >= 40 and data[28:29] != bits:
            raise ValueError("Pillow misreads a BMP with such a palette of grays. Save it as PNG")

    @property
    def shape(self) -> tuple[int, int]:
        return self._image.height, self._image.width

    def load(self) -> None:
        kind = self._image.format or "image"
        with _as_damage(kind):
            if kind == "PNG":
                # Only this checks the checksums.
                PIL.Image.open(io.BytesIO(self._data)).verify()
            self._file.must_go_on = kind in ("BMP", "GIF", "JPEG", "PPM", "TIFF")
            self._image.load()

    def orientation(self) -> int:
        # Viewers, too, show a photo whose EXIF data is broken.
        with contextlib.suppress(Exception):
            return int(self._image.getexif()[ExifTags.Base.Orientation])
        return 1

    def factor_for(self, shrinking: float) -> int:
        return 1

    def pixels(self, mode: str | None, factor: int = 1) -> np.ndarray:
        image = self._image.reduce(factor) if factor > 1 else self._image
        return np.atleast_3d(self._stored(image) if mode is None else self._shown(image, mode))

    def _stored(self, image: Any) -> np.ndarray:
        pixels = np.asarray(image)
        if (image.mode, image.format) == ("I", "PPM"):
            pixels = pixels.astype(np.uint16)
        is_deep = (";16" in self._layout and image.format != "BMP") or (self._largest or 0) > 255
        if is_deep and pixels.dtype == np.uint8:
            raise ValueError(
                "it has several channels of 16 bits, of which Pillow keeps only 8. For the stored "
                "values, give `decode` a function of your own"
            )
        if image.mode == "1":
            return (pixels != 0).astype(np.uint8)
        if self._largest:
            shrunk = pixels * (self._largest / np.iinfo(pixels.dtype).max)
            return shrunk.round().astype(pixels.dtype)
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)

    def _shown(self, image: Any, mode: str) -> np.ndarray:
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            # Pillow's own conversion would make nearly all of it white.
            image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError(
                "its numbers are signed, floats or of 32 bits, so white is unknown. Use mode=None"
            )
        # Alpha is dropped, and Pillow would warn of that.
        image.info.pop("transparency", None)
        return np.asarray(image if image.mode == mode else image.convert(mode))
