"""Decodes records into NumPy columns, in C++."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from tf_serialize._native.columns import BYTES_HEADER, FeatureStruct
from tf_serialize._native.library import declare, fallible, owned_pointer
from tf_serialize._native.passes import Crew, Pass
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import CODECS, RECORD, Feature

_create = fallible("tfs_decoder_create", c_void_p, c_int64, POINTER(c_void_p))
_delete = declare("tfs_decoder_delete", None, c_void_p)
_decode = fallible("tfs_decode", *[c_void_p] * 4, c_int64, c_int64, c_void_p, c_void_p)
_wait = fallible("tfs_decoder_wait", c_void_p, POINTER(c_int64))
_make_strings = declare("tfs_decoder_make_strings", c_int64, *[c_void_p] * 3, keeps_gil=True)
_finish = fallible("tfs_decoder_finish", *[c_void_p] * 4)
_MAKERS = ("PyBytes_FromStringAndSize", "PyUnicode_FromStringAndSize", "PyUnicode_New", "Py_DecRef")
# As PythonStrings in cc/capi/decode.cc. A str's characters, and a zero, are the end of its object.
_PYTHON_STRINGS = (c_void_p * 7)(
    *(ctypes.cast(ctypes.pythonapi[name], c_void_p) for name in _MAKERS),
    BYTES_HEADER,
    b"ab".decode().__sizeof__() - 3,
    b"\xe9\xe9".decode("latin-1").__sizeof__() - 3,
)
# Copying less than this takes less time than waiting for a thread of the crew.
_SMALL_COPY_BYTES = 256 << 10
_NOT_PACKED = (0, 0, 0, 0, 0)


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
        ("is_text", c_int64),
    )


def _address(array: np.ndarray | None) -> int | None:
    """Returns the address of an array's memory. `array.ctypes.data` takes twice as long."""
    if array is None:
        return None
    # Only plain numbers can be seen as a buffer.
    if array.size and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


class Decoder:
    """Decodes some features. It keeps its memory, and what it learns of the keys' order."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.requests = requests = requests_for(features)
        self.dtypes = [request.part.dtype.numpy for request in requests]
        # These go straight into their arrays, and need nothing more unless they are optional.
        self.direct = [
            r.shape is not None and d != np.dtype(object)
            for r, d in zip(requests, self.dtypes, strict=True)
        ]
        self.unfinished = [i for i, r in enumerate(requests) if r.optional or not self.direct[i]]
        structs = [
            _RequestStruct(
                FeatureStruct.of(part),
                -1 if shape is None else min(math.prod(shape), 2**62),
                optional,
                (c_int64 * len(packing))(*packing),
                len(packing),
                part.text,
            )
            for part, shape, optional, _, packing in requests
        ]
        self.pointer = owned_pointer(self, _delete)
        _create((_RequestStruct * len(structs))(*structs), len(structs), self.pointer)


class Decoding:
    """Some rows on their way into columns. It has its decoder to itself until then.

    With a crew, the work goes on there between the calls. Otherwise the calls do it.
    """

    def __init__(
        self, decoder: Decoder, source: Pass, rows: range | np.ndarray, crew: Crew | None = None
    ) -> None:
        """Starts to decode a range of the pass's turns or, with no crew, a vector of int64 rows."""
        self.decoder, self._crew, self._count = decoder, crew, len(rows)
        self._columns: list[Column] = [
            Column(np.empty((len(rows), *(request.shape or ())), dtype) if direct else None)
            for request, dtype, direct in zip(
                decoder.requests, decoder.dtypes, decoder.direct, strict=True
            )
        ]
        size = len(self._columns)
        self._counts, self._arrays = (c_int64 * (2 * size))(), (c_void_p * (4 * size))()
        direct = (c_void_p * size)(*(_address(column.values) for column in self._columns))
        chosen = (None, rows.start) if isinstance(rows, range) else (rows.ctypes.data, 0)
        self._is_running, self._has_rest = False, bool(decoder.unfinished)
        self._run(_decode, source.pointer, *chosen, len(rows), direct, self._counts)

    def _run(self, step: Callable[..., None], *arguments: object) -> None:
        if self._crew:
            self._crew.in_use.add(self)
        step(self.decoder.pointer, self._crew and self._crew.pointer, *arguments)
        self._is_running = self._crew is not None

    def _wait(self) -> None:
        while self._crew and self._is_running:
            _wait(self.decoder.pointer, has_ended := c_int64())
            if has_ended:
                self._is_running = False
                self._crew.in_use.remove(self)

    def begin_rest(self) -> None:
        """Makes the arrays whose sizes the decoding tells, and has them filled."""
        if not self._has_rest:
            return
        self._wait()
        for i in self.decoder.unfinished:
            self._columns[i] = column = self._whole_column(i)
            row_offsets, step_offsets, *_ = *column.offsets, None, None
            targets = (column.values, row_offsets, step_offsets, column.present)
            self._arrays[4 * i : 4 * i + 4] = list(map(_address, targets))
        if _make_strings(self.decoder.pointer, self._arrays, _PYTHON_STRINGS) < _SMALL_COPY_BYTES:
            self._crew = None
        self._run(_finish, self._arrays, _PYTHON_STRINGS)
        self._has_rest = False

    def _whole_column(self, i: int) -> Column[np.ndarray]:
        request, values = self.decoder.requests[i], self._columns[i].values
        num_values, num_step_offsets = self._counts[2 * i : 2 * i + 2]
        if values is None:
            shape = num_values if request.shape is None else (self._count, *request.shape)
            values = np.empty(shape, self.decoder.dtypes[i])
        sizes = (self._count + 1, num_step_offsets)[: request.num_offsets]
        offsets = tuple(np.empty(size, np.int64) for size in sizes)
        return Column(values, offsets, np.empty(self._count, bool) if request.optional else None)

    def result(self) -> list[Column[np.ndarray]]:
        """Returns a column for each part of each feature."""
        self.begin_rest()
        self._wait()
        return self._columns
