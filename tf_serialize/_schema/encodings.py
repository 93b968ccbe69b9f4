"""Chooses the encoding of each feature."""

from __future__ import annotations

from collections.abc import Mapping

from tf_serialize._base.text import option
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.structure import check_keys

Encodings = str | Mapping[str, str] | None


def resolve(encodings: Encodings, dtypes: Mapping[str, DType]) -> dict[str, str | None]:
    """Returns each feature's encoding: "raw", "list" or None."""
    if not isinstance(encodings, str | Mapping | None):
        raise TypeError(f"`encodings` must be a name or a dict, not {type(encodings).__name__}")
    named = dict(encodings) if isinstance(encodings, Mapping) else {}
    default = encodings if isinstance(encodings, str) else None
    for name in (default, *named.values()):
        if name not in ("raw", "list", None):
            raise ValueError(
                f"{option('encodings')} has {name!r}, but the encodings are 'raw' and 'list'"
            )
    check_keys("encodings", named, dtypes)

    resolved: dict[str, str | None] = {}
    for key, dtype in dtypes.items():
        # Strings and complex numbers have only one encoding each.
        only = {DType.string: "list", DType.complex64: "raw", DType.complex128: "raw"}.get(dtype)
        encoding = named.get(key)
        if only and encoding not in (None, only):
            raise ValueError(f"feature {key!r} is {dtype.name}, which has no encoding {encoding!r}")
        resolved[key] = encoding if dtype is DType.string else encoding or only or default
    return resolved
