"""Gives Arrow's values as Python's, with JSON parsed and maps as dicts. It needs pyarrow."""

from __future__ import annotations

import json
from collections.abc import Callable

import pyarrow as pa

from tf_serialize._columns.forms import as_map
from tf_serialize._schema.structure import Value


def is_json(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.json"


def _mender(kind: pa.DataType) -> Callable[[Value], Value] | None:
    """Returns the function that fixes a non-null `to_pylist` value, or None if none is needed."""
    if is_json(kind):
        return json.loads
    if isinstance(kind, pa.BaseExtensionType):
        return _mender(kind.storage_type)
    if pa.types.is_struct(kind):
        fields = {field.name: own for field in kind if (own := _mender(field.type))}
        if not fields:
            return None
        return lambda row: row | {name: _mended(own, row[name]) for name, own in fields.items()}
    if pa.types.is_map(kind):
        item = _mender(kind.item_type)
        # A map that is read through its list storage has dicts for its pairs.
        return lambda pairs: as_map(
            [
                (k, _mended(item, v))
                for k, v in (p.values() if type(p) is dict else p for p in pairs)
            ]
        )
    inner = _mender(kind.value_type) if hasattr(kind, "value_type") else None
    if inner and pa.types.is_nested(kind) and not pa.types.is_run_end_encoded(kind):
        return lambda items: [_mended(inner, item) for item in items]
    return inner


def _mended(mend: Callable[[Value], Value] | None, value: Value) -> Value:
    return value if mend is None or value is None else mend(value)


def python_values(
    array: pa.Array | pa.ChunkedArray, kind: pa.DataType | None = None
) -> list[Value]:
    """Converts an array to Python values. If it is only storage, `kind` is its logical type."""
    mend, values = _mender(array.type if kind is None else kind), array.to_pylist()
    return [_mended(mend, value) for value in values] if mend else values
