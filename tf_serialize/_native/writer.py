"""The C++ record writer."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int64, c_uint64, c_void_p
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tf_serialize._native.columns import ColumnStruct, Plan
from tf_serialize._native.deflate import require_deflate
from tf_serialize._native.library import ClosedError, fallible
from tf_serialize._native.urls import WrittenFiles, end_writes, serve_writes
from tf_serialize._schema.column import Column

if TYPE_CHECKING:
    import pyarrow as pa

COMPRESSIONS = (None, "GZIP", "ZLIB")  # C++ knows each by its place here.
MAX_SHARDS = 99_999
# A call with less to do than this returns soon enough for Ctrl-C.
_QUICK_BYTES = 4 << 20


class Options(ctypes.Structure):
    _fields_ = (
        ("prefix", c_char_p),
        ("storage", c_int64),
        *((name, c_int64) for name in ("num_shards", "shard_bytes", "compression")),
        *((name, c_int64) for name in ("level", "index", "sync", "max_threads")),
        *((name, c_int64) for name in ("seed", "first_row", "shuffle_bytes")),
        ("scratch", c_char_p),
        ("num_splits", c_int64),
        ("split_prefixes", POINTER(c_char_p)),
        ("fractions", POINTER(c_double)),
        ("split_by", c_char_p),
        ("split_by_size", c_int64),
    )

    def set_splits(self, prefixes: list[bytes], fractions: list[float], key: str | None) -> None:
        self.num_splits = len(prefixes)
        self.split_prefixes = (c_char_p * len(prefixes))(*prefixes)
        self.fractions = (c_double * len(prefixes))(*fractions)
        if key is not None:
            self.split_by, self.split_by_size = key.encode(), len(key.encode())


_open = fallible("tfs_writer_open", POINTER(Options), POINTER(c_int64))
_append_columns = fallible(
    "tfs_writer_append_columns", c_int64, c_void_p, c_void_p, c_int64, c_int64
)
_append_arrow = fallible("tfs_writer_append_arrow", c_int64, *[c_void_p] * 4, c_int64)
_progress = fallible("tfs_writer_progress", c_int64, c_void_p)
_close = fallible("tfs_writer_close", c_int64, c_int64)
_shards = fallible("tfs_writer_shards", c_int64, c_int64, c_void_p, *[POINTER(c_int64)] * 2)
_release = fallible("tfs_writer_release", c_int64)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ShardSummary(NamedTuple):
    records: int
    size: int
    crc32c: int
    # The same two of its seek index. The size is 0 if it has none.
    seek_size: int = 0
    seek_crc32c: int = 0


class NativeWriter:
    """Writes `<prefix><n>.shard`, `.seek` and, if asked, `.index`. It must be released."""

    def __init__(self, options: Options, files: WrittenFiles | None = None) -> None:
        """Opens the writer. If the prefix is a URL, the files are written through `files`."""
        if options.compression:
            require_deflate()
        handle, self.files = c_int64(), files
        self._storage = options.storage = serve_writes(files) if files else 0
        _open(options, handle)
        self.handle = handle.value
        self._thread: threading.Thread | None = None
        self._totals: tuple[int, ...] | None = None
        self._most_copied_bytes = options.shuffle_bytes // 2
        self._room_for_copies = 0
        self._held: list[object] = []

    def expect_lasting_batches(self) -> None:
        """Says that no batch will change before the end. A shuffle then need not copy them."""
        self._room_for_copies = self._most_copied_bytes

    def note_copies(self, size: int) -> None:
        """Says how much of the next batch's memory is there only for this write."""
        self._room_for_copies -= size

    def _append(self, append: Callable[..., None], *arguments: object, owners: object) -> None:
        """Appends a batch. It holds a lasting one's `owners` until one comes that does not last."""
        is_lasting = self._room_for_copies > 0
        if is_lasting:
            self._held.append(owners)
        append(self.handle, *arguments, is_lasting)
        if not is_lasting:
            self._held.clear()

    def interruptibly(self, call: Callable[[], object]) -> None:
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

    def append_columns(self, plan: Plan, columns: Sequence[Column], num_rows: int) -> None:
        """Appends a batch that has a column for each of the plan's parts."""

        def call() -> None:
            owners: list[object] = []
            structs = [
                ColumnStruct.of(*pair, owners) for pair in zip(plan.parts, columns, strict=True)
            ]
            array = (ColumnStruct * len(structs))(*structs)
            self._append(_append_columns, plan.pointer, array, num_rows, owners=(plan, owners))

        # An array of objects does not tell how large its strings are.
        sizes = (_QUICK_BYTES if c.values.dtype == object else c.values.nbytes for c in columns)
        self._run(sum(sizes) + num_rows * len(columns), call)

    def append_arrow(self, plan: Plan, batch: pa.RecordBatch, missing: np.ndarray) -> None:
        """Appends a batch of flat columns, and marks in `missing` those that have a null row."""

        def call() -> None:
            schema, array = batch.__arrow_c_array__()
            pointers = (
                _capsule_pointer(schema, b"arrow_schema"),
                _capsule_pointer(array, b"arrow_array"),
            )
            arguments = plan.pointer, *pointers, missing.ctypes.data
            self._append(_append_arrow, *arguments, owners=(plan, schema, array))

        self._run(batch.get_total_buffer_size(), call)

    def progress(self) -> tuple[int, ...]:
        """Returns the records so far, their uncompressed bytes, and how many are shuffled."""
        if self._totals:
            return self._totals
        counts = (c_uint64 * 3)()
        _progress(self.handle, counts)
        return tuple(counts)

    def close(self, unshuffled: bool = False) -> None:
        """Finishes the shards. With `unshuffled`, held records go to the first split in order."""
        self.interruptibly(lambda: _close(self.handle, unshuffled))
        self._held.clear()
        # A progress bar may still ask once the writer has been released.
        self._totals = self.progress()

    def shards(self, split: int) -> tuple[list[ShardSummary], int]:
        """Returns the shards of a closed writer, and their bytes before compression."""
        shards = np.empty((MAX_SHARDS, len(ShardSummary._fields)), np.uint64)
        count, size = c_int64(), c_int64()
        _shards(self.handle, split, shards.ctypes.data, count, size)
        return [ShardSummary(*row) for row in shards[: count.value].tolist()], size.value

    def release(self) -> Exception | None:
        """Stops the writer for good. Returns the error that had stopped it before, if any."""
        try:
            if self.files:
                self.files.interrupt()
            _release(self.handle)
        except ClosedError:
            pass
        except Exception as error:
            return error
        finally:
            end_writes(self._storage)
            if self._thread and self._thread is not threading.current_thread():
                # The thread ends at its next write, unless its source is slow to deliver.
                self._thread.join(0.3)
        return None
