"""The Image class, which decodes, crops and resizes."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tf_serialize._base.optional import require
from tf_serialize._base.text import whole_number
from tf_serialize._decoders import file_bytes
from tf_serialize._native.images import Axis, resize

if TYPE_CHECKING:
    from tf_serialize._decoders.image_files import ImageFile

MAX_PIXELS = 2**27
_RANDOM_TRIES = 10
_WIDEST = 4 / 3


class _Turn(NamedTuple):
    """What makes stored pixels upright, in this order."""

    swaps_axes: bool
    reverses_rows: bool
    reverses_columns: bool


# By EXIF orientation.
_TURNS = {
    2: _Turn(False, False, True),
    3: _Turn(False, True, True),
    4: _Turn(False, True, False),
    5: _Turn(True, False, False),
    6: _Turn(True, False, True),
    7: _Turn(True, True, True),
    8: _Turn(True, True, False),
}


class _Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def _central(height: int, width: int, ratio: float) -> _Box:
    """Returns the largest central box that is `ratio` times as wide as it is high."""
    own_height = max(min(height, round(width / ratio)), 1)
    own_width = max(min(width, round(height * ratio)), 1)
    return _Box((height - own_height) // 2, (width - own_width) // 2, own_height, own_width)


def _random(height: int, width: int, scale: tuple[float, float], rng: np.random.Generator) -> _Box:
    """Draws an area and a shape until they fit, as torchvision's RandomResizedCrop does."""
    least, most = scale
    for _ in range(_RANDOM_TRIES):
        share, shape, down, across = rng.random(4).tolist()
        area, ratio = height * width * (least + share * (most - least)), _WIDEST ** (2 * shape - 1)
        own_height, own_width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < own_height <= height and 0 < own_width <= width:
            top, left = down * (height - own_height + 1), across * (width - own_width + 1)
            return _Box(int(top), int(left), own_height, own_width)
    return _central(height, width, min(max(width / height, 1 / _WIDEST), _WIDEST))


def _nearest(start: int, length: int, new_length: int) -> np.ndarray:
    """Returns the number of the old pixel under the middle of each new one."""
    return start + (2 * np.arange(new_length) + 1) * length // (2 * new_length)


def _resized(
    file: ImageFile, mode: str, turn: _Turn, box: _Box, size: tuple[int, int], is_flipped: bool
) -> np.ndarray:
    """Resizes a box of the upright image. Only the result is turned, since it is smaller."""
    factor = file.factor_for(min(box.height / size[0], box.width / size[1]))
    pixels = file.pixels(mode, factor)

    def axis(n: int, start: int, length: int, is_reversed: bool, is_mirrored: bool) -> Axis:
        stored = n ^ turn.swaps_axes
        start = file.shape[stored] - start - length if is_reversed else start
        ends = start / factor, (start + length) / factor
        return Axis(pixels.shape[stored], *ends, size[n], is_reversed != is_mirrored)

    rows = axis(0, box.top, box.height, turn.reverses_rows, False)
    columns = axis(1, box.left, box.width, turn.reverses_columns, is_flipped)
    if turn.swaps_axes:
        return resize(pixels, columns, rows).swapaxes(0, 1).copy()
    return resize(pixels, rows, columns)


@dataclass(frozen=True)
class Image:
    """Decodes an image file to uint8 `[height, width, channels]`, upright as its EXIF tag says.

    Give it to a Loader's `decode`, or call it as `decoder(data, rng=None)`.

    Args:
      size: the result's `(height, width)`. Shrinking is antialiased.
      crop: None resizes the whole image, and "center" the largest central box of that shape.
        "random" resizes a box that is drawn as torchvision's `RandomResizedCrop` draws it.
      scale: the least and the most of the area that a random box covers.
      flip: mirrors half of the images, left to right.
      mode: "RGB", "L" for gray, or None for the stored values in their own dtype, as masks need.
        With None, resizing takes the nearest pixel.
    """

    size: tuple[int, int] | None = None
    _: KW_ONLY
    crop: str | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    flip: bool = False
    mode: str | None = "RGB"

    def __post_init__(self) -> None:
        for module in ("PIL", "simplejpeg"):
            require(module, "decoding images", "image")
        if self.size is not None:
            if np.shape(self.size) != (2,):
                raise TypeError(f"`size` is (height, width), not {self.size!r}")
            size = tuple(whole_number("size", side, 1) for side in self.size)
            if math.prod(size) > MAX_PIXELS:
                raise ValueError(f"`size` is past the limit of {MAX_PIXELS:,} pixels")
            object.__setattr__(self, "size", size)
        if self.crop not in (None, "center", "random"):
            raise ValueError(f'`crop` is None, "center" or "random", not {self.crop!r}')
        if self.crop and self.size is None:
            raise ValueError("`crop` needs a `size`")
        if np.shape(self.scale) != (2,) or not 0 < self.scale[0] <= self.scale[1] <= 1:
            raise ValueError(f"`scale` is (least, most), above 0 and up to 1, not {self.scale!r}")
        if self.mode not in ("RGB", "L", None):
            raise ValueError(f'`mode` is "RGB", "L" or None, not {self.mode!r}')

    def _box(self, height: int, width: int, rng: Any) -> _Box:
        if self.crop == "random":
            return _random(height, width, self.scale, rng)
        if self.crop and self.size:
            return _central(height, width, self.size[1] / self.size[0])
        return _Box(0, 0, height, width)

    def __call__(self, data: Any, rng: np.random.Generator | None = None) -> np.ndarray:
        """`data` is a file's bytes, or a row's dict that has them under "bytes"."""
        from tf_serialize._decoders.image_files import opened

        file = opened(file_bytes(data), MAX_PIXELS)
        turn = _TURNS.get(file.orientation(), _Turn(False, False, False))
        height, width = file.shape[::-1] if turn.swaps_axes else file.shape
        is_flipped = False
        if self.flip or self.crop == "random":
            rng = np.random.default_rng(rng)
            # This is always drawn, so that the box does not depend on `flip`.
            is_flipped = rng.random() < 0.5 and self.flip
        box = self._box(height, width, rng)
        if self.size and self.mode:
            return _resized(file, self.mode, turn, box, self.size, is_flipped)
        pixels = file.pixels(self.mode)
        pixels = pixels.swapaxes(0, 1) if turn.swaps_axes else pixels
        pixels = pixels[:: -1 if turn.reverses_rows else 1, :: -1 if turn.reverses_columns else 1]
        if self.size:
            pixels = pixels[_nearest(box.top, box.height, self.size[0])]
            pixels = pixels[:, _nearest(box.left, box.width, self.size[1])]
        return np.require(pixels[:, ::-1] if is_flipped else pixels, requirements=["C", "W"])
