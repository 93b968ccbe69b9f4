"""Turns columns into Arrow arrays and record batches. Importing this needs pyarrow."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tf_serialize._columns.nesting import lists_of_dicts, nested
from tf_serialize._columns.rebuild import Rebuilt, as_column, by_feature, rebuild
from tf_serialize._schema.column import Column, count_rows
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, flatten

_UNITS = ("s", "ms", "us", "ns")
# For each of NumPy's other units that Arrow can hold exactly, the unit that it becomes.
_COARSE_TIMES = {"Y": "D", "M": "D", "W": "D", "D": "D", "h": "s", "m": "s"}
_COARSE_DURATIONS = dict.fromkeys("WDhm", "s")


def _times(values: np.ndarray, info: Mapping[str, str]) -> pa.Array:
    kind, unit = info["type"], info["unit"]
    if kind == "time":
        narrow = unit in ("s", "ms")
        return pa.array(values.astype(np.int32) if narrow else values).view(
            (pa.time32 if narrow else pa.time64)(unit)
        )
    if kind == "date" and unit == "ms":
        return pa.array(values).view(pa.date64())
    # NumPy's units can have a count, as in 10s.
    letter, base = "m" if kind == "duration" else "M", unit.lstrip("0123456789")
    coarse = _COARSE_DURATIONS if kind == "duration" else _COARSE_TIMES
    if base not in _UNITS and base not in coarse:
        return pa.array(values)
    target = coarse.get(base, base)
    counts = values.view(f"{letter}8[{unit}]").astype(f"{letter}8[{target}]").view(np.int64)
    if target == "D":
        return pa.array(counts).cast(pa.int32()).view(pa.date32())
    zone = info.get("timezone")
    return pa.array(counts).view(
        pa.duration(target) if kind == "duration" else pa.timestamp(target, zone)
    )


def _flat_array(feature: Feature, values: np.ndarray, large: bool) -> pa.Array:
    if feature.dtype is not DType.string:
        return _times(values, feature.info) if "unit" in feature.info else pa.array(values)
    binary, text = (pa.large_binary(), pa.large_string()) if large else (pa.binary(), pa.string())
    # Arrow would end each of NumPy's fixed-width strings at its first zero byte.
    strings = pa.array(values.astype(object, copy=False), text if feature.text else binary)
    return pa.ExtensionArray.from_storage(pa.json_(text), strings) if feature.is_json else strings


def in_lists(array: pa.Array, column: Column, large: bool) -> pa.Array:
    """Puts the array's items into the column's lists, and makes the missing rows null."""
    for level in reversed(column.offsets):
        if large:
            array = pa.LargeListArray.from_arrays(level, array)
        else:
            array = pa.ListArray.from_arrays(pa.array(level, pa.int32()), array)
    if column.present is None or column.present.all():
        return array
    if isinstance(array, pa.ExtensionArray):
        storage = in_lists(array.storage, Column(None, (), column.present), large)
        return pa.ExtensionArray.from_storage(array.type, storage)
    buffers = [pa.array(column.present).buffers()[1], *array.buffers()[1 : array.type.num_buffers]]
    children = [array.values] if pa.types.is_nested(array.type) else None
    return pa.Array.from_buffers(array.type, len(array), buffers, children=children)


def as_arrow(feature: Feature, column: Rebuilt, large: bool = False) -> pa.Array:
    """Converts a column to an Arrow array.

    Times must be given as counts. With `large`, lists and strings get 64-bit offsets.
    """
    if isinstance(column, dict):
        own = [feature if n == "sparse_values" else Feature(n, DType.int64) for n in column]
        present = column["sparse_values"].present
        mask = None if present is None else pa.array(~present)
        return pa.StructArray.from_arrays(
            list(map(as_arrow, own, column.values())), column, mask=mask
        )
    values = column.values
    # Arrow has neither of these types.
    if feature.dtype is DType.bfloat16:
        values = values.astype(np.float32)
    elif values.dtype.kind == "c":
        values = values[..., None].view(values.real.dtype)
    array = _flat_array(feature, values.ravel(), large)
    for axis in reversed(range(1, values.ndim)):
        kind, count = pa.list_(array.type, values.shape[axis]), math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return in_lists(array, column, large)


class _Arrays:
    """The nesting `Builder` that makes Arrow's lists of structs, and maps."""

    def values(self, feature: Feature, column: Column[np.ndarray]) -> pa.Array:
        return as_arrow(feature, column)

    def dicts(
        self, fields: Mapping[str, pa.Array], lacking: Collection[str], count: int
    ) -> pa.Array:
        arrays = [pa.nulls(count, a.type) if name in lacking else a for name, a in fields.items()]
        return pa.StructArray.from_arrays(arrays, list(fields))

    def lists(self, items: pa.Array, offsets: np.ndarray, is_map: bool) -> pa.Array:
        narrow = pa.array(offsets, pa.int32())
        if is_map:
            return pa.MapArray.from_arrays(narrow, *items.flatten())
        return pa.ListArray.from_arrays(narrow, items)

    def rows(self, runs: Sequence[pa.Array], present: np.ndarray) -> pa.Array:
        rows = pa.concat_arrays(runs) if len(runs) > 1 else runs[0]
        return rows if present.all() else rows.take(pa.array(present.cumsum() - 1, mask=~present))


def _nested(tree: Tree, arrays: Mapping[str, pa.Array], order: Mapping[str, int]) -> pa.Array:
    """Nests the arrays into structs as in `tree`. Fields are sorted by their keys' `order`."""
    if tree.kind == "feature":
        return arrays[tree.name]
    children = dict(tree.children)
    names = list(children)
    if tree.kind == "dict":
        names.sort(key=lambda name: min(flatten(children[name].pack(order))[0].values()))
    return pa.StructArray.from_arrays([_nested(children[n], arrays, order) for n in names], names)


def as_record_batch(record_type: RecordType, parts: Sequence[Column]) -> pa.RecordBatch:
    """Converts decoded columns to a record batch. A nested dict or tuple becomes a struct."""
    features = record_type.features
    columns = {f.key: rebuild(f, own) for f, own in by_feature(features.values(), parts)}
    order, arrays = {key: feature.position for key, feature in features.items()}, {}
    try:
        for key, own in lists_of_dicts(features.values()).items():
            fields = {f.key: as_column(columns.pop(f.key)) for f in own}
            arrays[key] = nested(_Arrays(), record_type.tree.at(key), key, own, fields)
            order[key] = min(feature.position for feature in own)
        for key, column in columns.items():
            arrays[key] = as_arrow(features[key], column)
    except pa.ArrowException as error:
        rows = count_rows(parts[0])
        raise ValueError(f"Arrow cannot hold {rows} rows of {key!r}: {error}") from error
    # `keep` drops the branches that hold no feature.
    tree = record_type.tree.with_leaves_at(arrays).keep(arrays)
    assert tree
    if tree.kind == "feature":
        return pa.record_batch(arrays)
    return pa.RecordBatch.from_struct_array(_nested(tree, arrays, order))
