"""Which dtypes can be stored, and in which encoding."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import tensorflow as tf

from tf_serialize._structure import unknown_key

Encodings = str | Mapping[str, str] | None

DTYPES = {
    name: tf.as_dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "string"),
    )
}


def resolve(encodings: Encodings, dtypes: Mapping[str, tf.DType]) -> dict[str, str | None]:
    """Checks the dtypes, and returns each feature's encoding: "raw", "list" or None."""
    if not isinstance(encodings, str | Mapping | None):
        raise TypeError(f"`encodings` must be a name or a dict, not {type(encodings).__name__}")
    named = dict(encodings) if isinstance(encodings, Mapping) else {}
    default = encodings if isinstance(encodings, str) else None
    for name in (default, *named.values()):
        if name not in ("raw", "list", None):
            raise ValueError(f"`encodings` has {name!r}, but the encodings are 'raw' and 'list'")
    for key in named.keys() - dtypes.keys():
        raise unknown_key("encodings", key, dtypes)

    resolved: dict[str, str | None] = {}
    for key, dtype in dtypes.items():
        if dtype.name not in DTYPES:
            raise TypeError(f"feature {key!r} has the unsupported dtype {dtype.name}")
        encoding = named.get(key)
        if encoding == ("raw" if dtype == tf.string else "list" if dtype.is_complex else ""):
            raise ValueError(f"feature {key!r} is {dtype.name}, which has no encoding {encoding!r}")
        if dtype.is_complex:
            encoding = "raw"
        resolved[key] = encoding or (None if dtype == tf.string else default)
    return resolved


def warn_of_rounding(dtypes: Mapping[str, tf.DType], encodings: Mapping[str, str | None]) -> None:
    keys = [key for key, dtype in dtypes.items() if dtype == tf.float64 and not encodings[key]]
    if keys:
        warnings.warn(
            f"float64 is rounded to float32 in {', '.join(map(repr, keys))}. In `encodings`, "
            "'raw' keeps every bit, and 'list' accepts the rounding (but stores a sparse "
            "feature without its indices).",
            stacklevel=2,
        )
