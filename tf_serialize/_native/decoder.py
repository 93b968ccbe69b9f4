"""Decodes records into NumPy columns, in C++."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_int64, c_uint64, c_void_p
from typing import NamedTuple

import numpy as np

from tf_serialize._native.columns import BYTES_HEADER, FeatureStruct
from tf_serialize._native.library import declare, fallible, owned_pointer
from tf_serialize._native.records import Records
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import CODECS, RECORD, Feature

_create_pass = fallible(
    "tfs_pass_create", c_int64, c_int64, c_uint64, c_uint64, *[c_int64] * 3, POINTER(c_void_p)
)
_delete_pass = declare("tfs_pass_delete", None, c_void_p)
_create = fallible("tfs_decoder_create", c_void_p, c_int64, POINTER(c_void_p))
_delete = declare("tfs_decoder_delete", None, c_void_p)
_decode = fallible("tfs_decode", *[c_void_p] * 3, c_int64, c_int64, c_void_p, c_void_p)
_make_bytes = declare("tfs_decoder_make_bytes", None, *[c_void_p] * 4, keeps_gil=True)
_finish = declare("tfs_decoder_finish", None, c_void_p, c_void_p, c_int64)
_BYTES_FUNCTIONS = (ctypes.pythonapi.PyBytes_FromStringAndSize, ctypes.pythonapi.Py_DecRef)
_NOT_PACKED = (0, 0, 0, 0, 0)


class Order(NamedTuple):
    """Which rows a pass gives, and in which order. cc/read/order.h describes the shuffle."""

    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    part: int = 0
    num_parts: int = 1

    def count_rows(self, total: int) -> int:
        return total * (self.part + 1) // self.num_parts - total * self.part // self.num_parts


class Pass:
    """One part of one epoch. Any number of threads may read from it."""

    def __init__(self, records: Records, order: Order, reads_ahead: bool) -> None:
        self.pointer = owned_pointer(self, _delete_pass)
        _create_pass(records.handle, *order, reads_ahead, self.pointer)


class Request(NamedTuple):
    """How one stored part is decoded. cc/example/column_builder.h has the same."""

    part: Feature
    shape: tuple[int, ...] | None  # Of a row, if that is fixed.
    optional: bool
    has_steps: bool
    packing: tuple[int, ...] = _NOT_PACKED  # As Packing::Take in cc/example/packing.h reads it.

    @property
    def num_offsets(self) -> int:
        return (self.shape is None) + self.has_steps


def _packing(feature: Feature) -> tuple[int, ...]:
    if feature.packing is None:
        return _NOT_PACKED
    codec, shape, shape_key = feature.packing
    is_single = feature.item_depth == 0 and codec != RECORD
    dims = (-1 if size is None else size for size in shape)
    flags = map(int, (is_single, feature.items_vary, shape_key is not None))
    return (CODECS.index(codec), *flags, len(shape), *dims)


def requests_for(features: Sequence[Feature]) -> list[Request]:
    requests = []
    for feature in features:
        shape = tuple(size or 0 for size in feature.shape) if feature.is_flat else None
        for place, part in enumerate(feature.parts):
            if place == feature.values_part:
                has_steps = part.sequence or feature.items_vary
                requests.append(Request(part, shape, feature.masked, has_steps, _packing(feature)))
            else:
                requests.append(Request(part, shape, False, part.sequence))
    return requests


class _RequestStruct(ctypes.Structure):
    _fields_ = (
        ("feature", FeatureStruct),
        ("size", c_int64),
        ("optional", c_int64),
        ("packing", POINTER(c_int64)),
        ("packing_size", c_int64),
    )


def _address(array: np.ndarray | None) -> int | None:
    """A decode asks this for each column, and `array.ctypes.data` takes twice as long."""
    if array is None:
        return None
    # Only plain numbers can be seen as a buffer.
    if array.size and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


class Decoder:
    """Only one thread at a time may use it."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._requests = requests = requests_for(features)
        self._dtypes = [request.part.dtype.numpy for request in requests]
        # These go straight into their arrays, and need nothing more unless they are optional.
        self._direct = [
            r.shape is not None and d != np.dtype(object)
            for r, d in zip(requests, self._dtypes, strict=True)
        ]
        self._unfinished = [i for i, r in enumerate(requests) if r.optional or not self._direct[i]]
        structs = [
            _RequestStruct(
                FeatureStruct.of(part),
                -1 if shape is None else min(math.prod(shape), 2**62),
                optional,
                (c_int64 * len(packing))(*packing),
                len(packing),
            )
            for part, shape, optional, _, packing in requests
        ]
        self._pointer = owned_pointer(self, _delete)
        _create((_RequestStruct * len(structs))(*structs), len(structs), self._pointer)

    def decode(self, source: Pass, rows: range | np.ndarray) -> list[Column[np.ndarray]]:
        """Returns a column for each part of each feature.

        A range gives positions in the pass. A vector of int64 gives rows of the whole set.
        """
        count, size = len(rows), len(self._requests)
        values = [
            np.empty((count, *(request.shape or ())), dtype) if direct else None
            for request, dtype, direct in zip(
                self._requests, self._dtypes, self._direct, strict=True
            )
        ]
        chosen = (None, rows.start) if isinstance(rows, range) else (rows.ctypes.data, 0)
        counts = (c_int64 * (2 * size))()
        direct = (c_void_p * size)(*map(_address, values))
        _decode(self._pointer, source.pointer, *chosen, count, direct, counts)

        columns: list[Column] = list(map(Column, values))
        arrays = (c_void_p * (4 * size))()
        for i in self._unfinished:
            request, own = self._requests[i], values[i]
            if own is None:
                shape = counts[2 * i] if request.shape is None else (count, *request.shape)
                own = np.empty(shape, self._dtypes[i])
            sizes = (count + 1, counts[2 * i + 1])[: request.num_offsets]
            offsets = tuple(np.empty(n, np.int64) for n in sizes)
            present = np.empty(count, bool) if request.optional else None
            columns[i] = Column(own, offsets, present)
            row_offsets, step_offsets, *_ = *offsets, None, None
            targets = (own, row_offsets, step_offsets, present)
            arrays[4 * i : 4 * i + 4] = list(map(_address, targets))
        if self._unfinished:
            _make_bytes(self._pointer, arrays, *_BYTES_FUNCTIONS)
            _finish(self._pointer, arrays, BYTES_HEADER)
        return columns
