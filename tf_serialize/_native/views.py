"""Records that C++ makes from those of others when they are read. See cc/view/view.h."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char_p, c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from tf_serialize._native.library import fallible, num_threads
from tf_serialize._native.passes import stretches
from tf_serialize._native.records import Records

_HANDLE = POINTER(c_int64)
_select = fallible("tfs_view_select", c_int64, c_void_p, c_int64, _HANDLE)
_slice = fallible("tfs_view_slice", *[c_int64] * 4, _HANDLE)
_repeat = fallible("tfs_view_repeat", c_int64, c_int64, _HANDLE)
_interleave = fallible("tfs_view_interleave", c_int64, c_int64, _HANDLE)
_segments = fallible(
    "tfs_view_segments", c_int64, c_void_p, c_int64, c_void_p, *[c_int64] * 3, _HANDLE
)
_lengths = fallible("tfs_view_lengths", c_int64, c_void_p, *[c_int64] * 3, c_void_p)

MAX_ROWS = 1 << 40
# The ways to make rows from segments, as cc/view/segments.h describes them.
WINDOWS, END_TO_END, BEST_FIT = range(3)
# A thread measures this much at a time, so that Ctrl-C is soon heard.
_MEASURED_BYTES = 32 << 20


class Key(NamedTuple):
    """A key that is cut into items of so many values or, with none, one that is kept as it is."""

    name: str
    stored_key: str
    is_list: bool
    is_exact: bool = False
    values_per_item: int = 0
    raw_width: int = 0


class Filler(NamedTuple):
    """What fills up a packed key, as CutKey in cc/view/stored_list.h has it."""

    stored: bytes = b""
    exact: bytes = b""


class _KeyStruct(ctypes.Structure):
    _fields_ = (("texts", c_char_p * 4), ("numbers", c_int64 * 8))


def _structs(keys: Sequence[Key], fillers: Sequence[Filler] = ()) -> ctypes.Array[_KeyStruct]:
    structs = (_KeyStruct * len(keys))()
    each = zip(structs, keys, fillers or [Filler()] * len(keys), strict=True)
    for struct, (name, stored_key, *numbers), filler in each:
        texts = name.encode(), stored_key.encode(), *filler
        struct.texts[:] = texts
        struct.numbers[:] = [*map(len, texts), *numbers]
    return structs


def measure_lengths(base: Records, keys: Sequence[Key]) -> np.ndarray:
    """Returns how many items the keys have in each row."""
    lengths, structs = np.empty(len(base), np.int32), _structs(keys)

    def measure(rows: range) -> None:
        own = lengths[rows.start : rows.stop]
        _lengths(base.handle, structs, len(keys), rows.start, len(own), own.ctypes.data)

    pool = ThreadPoolExecutor(num_threads(), "tf_serialize")
    try:
        list(pool.map(measure, stretches(base, _MEASURED_BYTES)))
    finally:
        pool.shutdown(cancel_futures=True)
    return lengths


class View(Records):
    """Records made from others. A pickle remakes them from `arguments`, and measures nothing."""

    def __init__(self, handle: c_int64, bases: Sequence[Records], *arguments: object) -> None:
        super().__init__(handle.value)
        self.bases, self.arguments = bases, arguments

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (*self.bases, *self.arguments)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for base in self.bases for path in base.paths))


def _picked(rows: range | np.ndarray, numbers: range | np.ndarray) -> range | np.ndarray:
    """Returns `rows[numbers]`, which stays a range if both are."""
    if isinstance(numbers, np.ndarray):
        return rows[numbers] if isinstance(rows, np.ndarray) else rows.start + rows.step * numbers
    # A negative stop would count from the end.
    chosen = rows[numbers.start : numbers.stop if numbers.stop >= 0 else None : numbers.step]
    chosen = chosen[: len(numbers)]
    return chosen if isinstance(chosen, range) else np.ascontiguousarray(chosen)


class Selected(View):
    rows: range | np.ndarray

    def __init__(self, base: Records, rows: range | np.ndarray) -> None:
        """Selects `rows`: a range, which takes no memory, or an int64 vector that never changes."""
        if isinstance(base, Selected):
            rows = _picked(base.rows, rows)
            base = base.bases[0]
        handle = c_int64()
        if isinstance(rows, range):
            # The step of a single row can be past 64 bits.
            rows = rows if len(rows) > 1 else range(sum(rows), sum(rows) + len(rows))
            _slice(base.handle, rows.start, rows.step, len(rows), handle)
        else:
            _select(base.handle, rows.ctypes.data, len(rows), handle)
        super().__init__(handle, [base], rows)
        self.rows = rows

    @functools.cached_property
    def _sorted(self) -> Records | None:
        if isinstance(self.rows, range):
            return None if self.rows.step > 0 else Selected(self.bases[0], self.rows[::-1])
        is_sorted = (self.rows[:-1] <= self.rows[1:]).all()
        return None if is_sorted else Selected(self.bases[0], np.sort(self.rows))

    def for_shuffling(self) -> Records:
        return self if self._sorted is None else self._sorted

    def row_of_shuffled(self, row: int) -> int:
        if isinstance(self.rows, range):
            return row if self.rows.step > 0 else len(self) - 1 - row
        return int(np.argsort(self.rows, kind="stable")[row])


class Repeated(View):
    def __init__(self, base: Records, size: int) -> None:
        _repeat(base.handle, size, handle := c_int64())
        super().__init__(handle, [base], size)


class Interleaved(View):
    def __init__(self, first: Records, second: Records) -> None:
        _interleave(first.handle, second.handle, handle := c_int64())
        super().__init__(handle, [first, second])


class Segmented(View):
    def __init__(
        self,
        base: Records,
        keys: list[Key],
        lengths: np.ndarray,
        how: int,
        length: int,
        step: int,
        fillers: Sequence[Filler] = (),
    ) -> None:
        described = _structs(keys, fillers), len(keys), lengths.ctypes.data, how, length, step
        _segments(base.handle, *described, handle := c_int64())
        super().__init__(handle, [base], keys, lengths, how, length, step)
        self._fillers = fillers

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # The fillers move no row, so they are not among the arguments that a Loader's state checks.
        return Segmented, (*self.bases, *self.arguments, self._fillers)
