"""Describes NumPy columns to C++, which reads their memory in place."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int64, c_void_p

import numpy as np

from tf_serialize._native.library import declare, fallible, owned_pointer
from tf_serialize._schema.column import Column, offsets_of
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import check_exact_keys

_create_plan = fallible("tfs_plan_create", c_void_p, c_int64, c_int64, POINTER(c_void_p))
_delete_plan = declare("tfs_plan_delete", None, c_void_p)
_make_views = declare("tfs_make_views", None, c_void_p, c_void_p, c_int64, c_void_p)

_SAMPLE = b"sample"
# How far into a bytes object its content starts.
BYTES_HEADER = (ctypes.cast(c_char_p(_SAMPLE), c_void_p).value or 0) - id(_SAMPLE)


class FeatureStruct(ctypes.Structure):
    _fields_ = (("key", c_char_p), ("numbers", c_int64 * 5))

    @classmethod
    def of(cls, part: Feature) -> FeatureStruct:
        key = part.key.encode()
        flags = (part.encoding == "raw", part.sequence, part.is_exact_float64)
        return cls(key, (len(key), part.dtype.value, *flags))


class Plan:
    """The keys and types of the columns that a series of batches will have."""

    def __init__(self, features: Sequence[Feature], is_sequence: bool) -> None:
        self.parts = [part for feature in features for part in feature.parts]
        check_exact_keys(self.parts, self.parts)
        structs = (FeatureStruct * len(self.parts))(*map(FeatureStruct.of, self.parts))
        self.pointer = owned_pointer(self, _delete_plan)
        _create_plan(structs, len(structs), is_sequence, self.pointer)


class _Offsets(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64), ("width", c_int64))


def _offsets(array: np.ndarray | None) -> _Offsets:
    return _Offsets() if array is None else _Offsets(array.ctypes.data, array.size, array.itemsize)


class ColumnStruct(ctypes.Structure):
    """One column as C++ takes it. cc/example/column.h describes the fields."""

    _fields_ = (
        ("values", c_void_p),
        ("num_items", c_int64),
        ("item_size", c_int64),
        ("byte_offsets", _Offsets),
        ("num_bytes", c_int64),
        ("row_offsets", _Offsets),
        ("row_size", c_int64),
        ("step_offsets", _Offsets),
        ("present", c_void_p),
    )

    @classmethod
    def of(cls, part: Feature, column: Column[np.ndarray], owners: list[object]) -> ColumnStruct:
        """Describes a column, copying only what it must. The struct lasts as long as `owners`."""
        shape = column.values.shape
        # The steps of a dense sequence are its second dimension.
        leading = 2 if part.sequence and not column.offsets else 1
        try:
            values, byte_offsets = _flat_memory(part.key, column.values, owners)
        except UnicodeError as error:
            raise ValueError(
                f"feature {part.key!r} holds text that UTF-8 cannot: {error}"
            ) from None
        rows, steps, *_ = *map(np.ascontiguousarray, column.offsets), None, None
        present = None if column.present is None else np.ascontiguousarray(column.present)
        owners += [values, byte_offsets, rows, steps, present]
        return cls(
            values.ctypes.data,
            math.prod(shape[:leading]),
            math.prod(shape[leading:]),
            _offsets(byte_offsets),
            values.nbytes,
            _offsets(rows),
            math.prod(shape[1:leading]),
            _offsets(steps),
            None if present is None else present.ctypes.data,
        )


def _flat_memory(
    key: str, values: np.ndarray, owners: list[object]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns numbers, views of strings, or strings end to end with the offset of each."""
    if values.dtype.kind not in "OT":
        dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
        values = np.ascontiguousarray(values, dtype)
        is_text = values.dtype.type in (np.str_, np.bytes_, np.void)
        return _pack_text(values.ravel()) if is_text else (values, None)
    strings = values.ravel().tolist()
    kinds = set(map(type, strings))
    for kind in kinds:
        if not issubclass(kind, str | bytes):
            raise TypeError(f"feature {key!r} holds a {kind.__name__} among its strings")
    if kinds == {str} and (text := "".join(strings)).isascii():
        sizes = np.fromiter(map(len, strings), np.int64, len(strings))
        return np.frombuffer(text.encode(), np.uint8), offsets_of(sizes)
    if kinds != {bytes}:
        strings = [s.encode() if isinstance(s, str) else bytes(s) for s in strings]
    owners.append(strings)
    starts = np.fromiter(map(id, strings), np.int64, len(strings)) + BYTES_HEADER
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    views = np.empty((len(strings), 2), np.int64)
    _make_views(starts.ctypes.data, sizes.ctypes.data, len(strings), views.ctypes.data)
    return views, None


def _pack_text(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays fixed-width strings end to end as bytes, without a Python object for each."""
    if values.dtype.kind == "V":
        return values.view(np.uint8), np.arange(values.size + 1) * values.itemsize
    lengths = np.char.str_len(values)
    unit = np.dtype(np.uint32 if values.dtype.kind == "U" else np.uint8)
    grid = values.view(unit).reshape(values.size, values.itemsize // unit.itemsize)
    units = grid[np.arange(grid.shape[1]) < lengths[:, None]]
    offsets = offsets_of(lengths)
    if values.dtype.kind == "S" or units.max(initial=0) < 0x80:
        return units.astype(np.uint8, copy=False), offsets
    widths = 1 + sum((units >= limit).view(np.uint8) for limit in (0x80, 0x800, 0x10000))
    encoded = units.tobytes().decode("utf-32-le").encode()
    return np.frombuffer(encoded, np.uint8), offsets_of(np.asarray(widths))[offsets]
