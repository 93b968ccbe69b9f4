"""Gives C++ the functions of zlib-ng and ISA-L, which the modules in their wheels export.

Neither wheel promises that, so whatever is absent or of an unknown version is left to zlib.
cc/compress/deflate_libraries.h declares the functions, in the same order.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
from ctypes import c_void_p

from tf_serialize._native.library import declare

_ZLIB_NG = "deflateInit2_ deflateSetDictionary deflate deflateEnd inflateInit2_ inflateCopy"
_ZLIB_NG += " inflateReset inflate inflateEnd crc32 adler32"
_ZLIB_NG_STREAM_BYTES = 104
_ISAL = "deflate_init deflate_set_dict deflate inflate_init inflate"


def _load(module: str) -> ctypes.CDLL:
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin):
        raise ImportError(module)
    return ctypes.CDLL(spec.origin)


def _use(setter: str, library: ctypes.CDLL, prefix: str, names: str, *first: int) -> None:
    functions = (ctypes.cast(library[prefix + name], c_void_p) for name in names.split())
    fields = [*map(c_void_p, first), *functions]
    declare(setter, None, c_void_p)((c_void_p * len(fields))(*fields))


def _use_zlib_ng() -> str | None:
    library = _load("zlib_ng.zlib_ng")
    library.zlibng_version.restype = c_void_p
    text = library.zlibng_version()
    version = ctypes.string_at(text).decode()
    if not version.startswith("2."):
        return None
    _use("tfs_use_zlib_ng", library, "zng_", _ZLIB_NG, text, _ZLIB_NG_STREAM_BYTES)
    return f"zlib-ng {version}"


def _use_isal() -> str | None:
    isal = importlib.import_module("isal")
    if isal.ISAL_MAJOR_VERSION != 2 or isal.ISAL_MINOR_VERSION < 30:
        return None
    _use("tfs_use_isal", _load("isal.isal_zlib"), "isal_", _ISAL)
    return f"ISA-L {isal.ISAL_VERSION}"


# Those that C++ has taken, with their versions.
LIBRARIES: list[str] = []
for _try in (_use_zlib_ng, _use_isal):
    with contextlib.suppress(ImportError, OSError, AttributeError):
        LIBRARIES += filter(None, [_try()])
