"""Turns the bytes of images and sounds into arrays. The codecs are other libraries'."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def file_bytes(data: Any) -> bytes:
    """Takes a file's bytes, or a row's dict that has them under "bytes"."""
    data = data.get("bytes") if isinstance(data, Mapping) else data
    if data is None:
        raise ValueError("the file has no bytes. Store its contents, or drop its row")
    try:
        return data if isinstance(data, bytes) else bytes(memoryview(data))
    except TypeError:
        raise TypeError(f"a decoder takes a file's bytes, not {type(data).__name__}") from None
