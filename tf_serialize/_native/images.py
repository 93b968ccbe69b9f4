"""Resizes images. See cc/image/resize.h."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_double, c_int, c_int64, c_void_p

import numpy as np

from tf_serialize._native.library import fallible


class Axis(Structure):
    """How one axis of an image is resized: which part of it is kept, and what that becomes."""

    _fields_ = (
        ("size", c_int64),
        ("start", c_double),
        ("end", c_double),
        ("new_size", c_int64),
        ("is_reversed", c_int64),
    )


_resize = fallible("tfs_resize", c_void_p, c_int, POINTER(Axis), POINTER(Axis), c_void_p)


def resize(pixels: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    """Resizes uint8 pixels of the shape [rows.size, columns.size, 1 to 4]."""
    pixels = np.ascontiguousarray(pixels)
    assert pixels.dtype == np.uint8 and pixels.shape[:2] == (rows.size, columns.size)
    out = np.empty((rows.new_size, columns.new_size, pixels.shape[2]), np.uint8)
    _resize(pixels.ctypes.data, pixels.shape[2], rows, columns, out.ctypes.data)
    return out
