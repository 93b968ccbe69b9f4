"""Gives C++ the functions of zlib-ng and ISA-L, which the modules in their wheels export.

cc/compress/deflate_libraries.h declares the functions, in the same order. They are handed over at
import, because the op library copies them when it loads. A failure is kept until something needs
compression, so that plain files work without either library.
"""

from __future__ import annotations

import ctypes
import importlib
from ctypes import c_void_p

from tf_serialize._native.library import declare

_ZLIB_NG = (
    "deflateInit2_ deflateSetDictionary deflate deflateEnd inflateInit2_ inflateGetDictionary "
    "inflateSetDictionary inflateMark inflatePrime inflateReset2 inflate inflateEnd crc32 adler32"
)
_ZLIB_NG_STREAM_BYTES = 104
_ISAL = "deflate_init deflate_set_dict deflate inflate_init inflate"


def _load(module: str) -> ctypes.CDLL:
    return ctypes.CDLL(importlib.import_module(module).__file__)


def _use(setter: str, library: ctypes.CDLL, prefix: str, names: str, *first: int) -> None:
    """Fills a struct with the numbers `first` and then the functions, and passes it to `setter`."""
    functions = (ctypes.cast(library[prefix + name], c_void_p) for name in names.split())
    fields = [*map(c_void_p, first), *functions]
    declare(setter, None, c_void_p)((c_void_p * len(fields))(*fields))


def _use_zlib_ng() -> str:
    library = _load("zlib_ng.zlib_ng")
    library.zlibng_version.restype = c_void_p
    text = library.zlibng_version()
    version = ctypes.string_at(text).decode()
    if not version.startswith("2."):
        raise ImportError(f"it holds zlib-ng {version}, and only version 2 fits")
    _use("tfs_use_zlib_ng", library, "zng_", _ZLIB_NG, text, _ZLIB_NG_STREAM_BYTES)
    return f"zlib-ng {version}"


def _use_isal() -> str:
    isal = importlib.import_module("isal")
    major, minor = isal.ISAL_MAJOR_VERSION, isal.ISAL_MINOR_VERSION
    if major != 2 or minor < 30:
        raise ImportError(f"it holds ISA-L {major}.{minor}, and only 2.30 or a later 2.x fits")
    _use("tfs_use_isal", _load("isal.isal_zlib"), "isal_", _ISAL)
    return f"ISA-L {isal.ISAL_VERSION}"


# These are the libraries that C++ has taken, with their versions.
LIBRARIES: list[str] = []
_failures: dict[str, str] = {}
for _package, _use_package in (("zlib-ng", _use_zlib_ng), ("isal", _use_isal)):
    try:
        LIBRARIES.append(_use_package())
    except (ImportError, OSError, AttributeError) as _error:
        _failures[_package] = str(_error)


def require_deflate() -> None:
    """Raises if zlib-ng or ISA-L is missing. C++ would use the much slower zlib unnoticed."""
    if _failures:
        reasons = " and ".join(f"the package {name} ({why})" for name, why in _failures.items())
        raise ImportError(
            f"compressed files need {reasons}. Install a version that fits: "
            f"pip install --force-reinstall {' '.join(_failures)}"
        )
