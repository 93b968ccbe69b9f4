"""The C++ record writer, and the ways to hand it memory."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int64, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_serialize._columns import FEATURE_LIST, RAW
from tf_serialize._library import declare
from tf_serialize._native.status import ClosedError, fallible

MAX_SHARDS = 99_999
# A call with less to do than this returns soon enough for Ctrl-C.
_QUICK_BYTES = 4 << 20


class Options(ctypes.Structure):
    _fields_ = (
        ("prefix", c_char_p),
        *((name, c_int64) for name in ("local", "num_shards", "shard_bytes", "compression")),
        *((name, c_int64) for name in ("level", "index", "sync", "max_threads")),
    )


class _Feature(ctypes.Structure):
    _fields_ = (("key", c_char_p), ("key_size", c_int64), ("type", c_int64), ("layout", c_int64))


class _Offsets(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64), ("width", c_int64))


class _Column(ctypes.Structure):
    """cc/example/column.h describes the fields."""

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


_open = fallible("tfs_writer_open", POINTER(Options), POINTER(c_int64))
_append_columns = fallible("tfs_writer_append_columns", c_int64, c_void_p, c_void_p, c_int64)
_append_arrow = fallible("tfs_writer_append_arrow", c_int64, *[c_void_p] * 4)
_progress = fallible("tfs_writer_progress", c_int64, POINTER(c_uint64), POINTER(c_uint64))
_close = fallible("tfs_writer_close", c_int64, c_void_p, POINTER(c_int64))
_release = fallible("tfs_writer_release", c_int64)
_create_plan = fallible("tfs_plan_create", c_void_p, c_int64, c_int64, POINTER(c_void_p))
_delete_plan = declare("tfs_plan_delete", None, c_void_p)
_make_views = declare("tfs_make_views", None, c_void_p, c_void_p, c_int64, c_void_p)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class StoredKey(NamedTuple):
    key: str
    dtype: tf.DType
    raw: bool
    is_list: bool


class Plan:
    """The keys and types of the columns that a series of batches will have."""

    def __init__(self, keys: Sequence[StoredKey]) -> None:
        features = (_Feature * len(keys))()
        for index, (key, dtype, raw, is_list) in enumerate(keys):
            name, layout = key.encode(), RAW * raw | FEATURE_LIST * is_list
            features[index] = _Feature(name, len(name), dtype.as_datatype_enum, layout)
        self.size = len(keys)
        self.pointer = c_void_p()
        _create_plan(features, self.size, any(key.is_list for key in keys), self.pointer)
        # Not at exit: an interrupted call may still be using it.
        weakref.finalize(self, _delete_plan, self.pointer).atexit = False


class ArrayColumn(NamedTuple):
    """A column in contiguous NumPy arrays.

    Strings are either bytes in `values` with `byte_offsets`, or `views_of(owner)`.
    """

    values: np.ndarray
    num_items: int
    item_size: int = 1
    byte_offsets: np.ndarray | None = None
    row_offsets: np.ndarray | None = None
    row_size: int = 1
    step_offsets: np.ndarray | None = None
    present: np.ndarray | None = None
    owner: Sequence[bytes] = ()


def views_of(strings: Sequence[bytes]) -> np.ndarray:
    """Views of the strings' own memory, valid as long as the strings."""
    sample = b"sample"
    header = (ctypes.cast(c_char_p(sample), c_void_p).value or 0) - id(sample)
    starts = np.fromiter(map(id, strings), np.int64, len(strings)) + header
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    views = np.empty((len(strings), 2), np.int64)
    _make_views(starts.ctypes.data, sizes.ctypes.data, len(strings), views.ctypes.data)
    return views


def _offsets(array: np.ndarray | None) -> _Offsets:
    return _Offsets() if array is None else _Offsets(array.ctypes.data, array.size, array.itemsize)


def _struct(column: ArrayColumn) -> _Column:
    return _Column(
        column.values.ctypes.data,
        column.num_items,
        column.item_size,
        _offsets(column.byte_offsets),
        column.values.nbytes,
        _offsets(column.row_offsets),
        column.row_size,
        _offsets(column.step_offsets),
        None if column.present is None else column.present.ctypes.data,
    )


class ShardSummary(NamedTuple):
    records: int
    size: int
    crc32c: int


class NativeWriter:
    """Writes `<prefix><n>.shard`, and `<prefix><n>.index`. It must be released."""

    def __init__(self, options: Options) -> None:
        handle = c_int64()
        _open(options, handle)
        self.handle = handle.value
        self._thread: threading.Thread | None = None

    def interruptibly(self, call: Callable[[], Any]) -> None:
        """Runs a long native call on another thread, so that this one can receive Ctrl-C."""
        errors: list[BaseException] = []
        done = threading.Event()

        def run() -> None:
            try:
                call()
            except BaseException as error:
                errors.append(error)
            done.set()

        self._thread = threading.Thread(target=run, name="tf_serialize", daemon=True)
        self._thread.start()
        # A signal that another thread receives does not end a wait.
        while not done.wait(0.1):
            pass
        if errors:
            raise errors.pop()

    def _run(self, size: int, call: Callable[[], None]) -> None:
        if size < _QUICK_BYTES:
            call()
        else:
            self.interruptibly(call)

    def append_columns(self, plan: Plan, columns: Sequence[ArrayColumn], num_rows: int) -> None:
        def call() -> None:
            structs = (_Column * plan.size)(*map(_struct, columns))
            _append_columns(self.handle, plan.pointer, structs, num_rows)

        sizes = (_QUICK_BYTES if c.owner else c.values.nbytes + num_rows for c in columns)
        self._run(sum(sizes), call)

    def append_arrow(self, plan: Plan, batch: Any, missing: np.ndarray) -> None:
        """Appends a batch of flat columns, and marks in `missing` those that have a null row."""

        def call() -> None:
            schema, array = batch.__arrow_c_array__()
            pointers = (
                _capsule_pointer(schema, b"arrow_schema"),
                _capsule_pointer(array, b"arrow_array"),
            )
            _append_arrow(self.handle, plan.pointer, *pointers, missing.ctypes.data)

        self._run(batch.get_total_buffer_size(), call)

    def progress(self) -> tuple[int, int]:
        """The records so far, and their bytes before compression."""
        records, size = c_uint64(), c_uint64()
        _progress(self.handle, records, size)
        return records.value, size.value

    def close(self) -> list[ShardSummary]:
        shards = np.empty((MAX_SHARDS, 3), np.uint64)
        count = c_int64()
        self.interruptibly(lambda: _close(self.handle, shards.ctypes.data, count))
        return [ShardSummary(*row) for row in shards[: count.value].tolist()]

    def release(self) -> Exception | None:
        """Stops the writer for good. Returns the error that had stopped it before, if any."""
        try:
            _release(self.handle)
        except ClosedError:
            pass
        except Exception as error:
            return error
        finally:
            if self._thread and self._thread is not threading.current_thread():
                # It ends at its next write, unless its source is slow to deliver.
                self._thread.join(0.3)
        return None
