"""Columns that have a file in each row, and the threads that read those files ahead."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tf_serialize._find.kinds import DOCUMENTS, MEDIA
from tf_serialize._find.search import Entry
from tf_serialize._fs.paths import REQUESTS_AT_ONCE
from tf_serialize._native.library import num_threads
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._sources.text import MAX_ROW_BYTES, TEXT, whole_text

# The threads share this. The writer needs long batches to keep its own threads busy.
_AHEAD_BYTES = 24 << 20
_MAX_THREADS = 8
_MAX_TASK_ROWS = 256

Files = Sequence[Entry | None]  # For each row, its file, or None if it has none.


class FileColumn(NamedTuple):
    """A feature whose value in each row is what `read` makes of that row's file."""

    feature: Feature
    files: Files
    read: Callable[[Entry], bytes]


def _name(entry: Entry) -> bytes:
    return os.fsencode("/".join(entry.parts))


def _content(entry: Entry) -> bytes:
    path, size = entry.path, entry.path.size()
    if not 0 < size <= MAX_ROW_BYTES:
        raise ValueError(f"{path} is {'past the 2 GiB that a record holds' if size else 'empty'}")
    return path.read_range(0, size)


def content_and_path(key: str, kind: str | None, files: Files) -> list[FileColumn]:
    """Returns the columns KEY/bytes and KEY/path, or for documents `text` and `path`."""
    names = (name for entry in files if entry for name in entry.parts if not name.isascii())
    is_text = not any("\udc80" <= c <= "\udcff" for name in names for c in name)
    if kind == DOCUMENTS:
        content, path_key = FileColumn(TEXT, files, lambda entry: whole_text(entry.path)), "path"
    else:
        info = {"media": kind.title()} if kind and kind in MEDIA else {}
        content = FileColumn(Feature(f"{key}/bytes", DType.string, info=info), files, _content)
        path_key = f"{key}/path"
    return [content, FileColumn(Feature(path_key, DType.string, text=is_text), files, _name)]


def _read(columns: Collection[FileColumn], rows: slice) -> tuple[dict[str, Column], int]:
    """Returns these rows of each column, and their size in bytes."""
    batch, size = {}, 0
    for feature, all_files, read in columns:
        files = all_files[rows]
        values = [read(entry) if entry else b"" for entry in files]
        present = np.fromiter(map(bool, files), bool, len(files))
        batch[feature.key] = Column(np.fromiter(values, object, len(values)), (), present)
        size += sum(map(len, values))
    return batch, size


def read_in_batches(
    columns: Collection[FileColumn], num_rows: int, is_local: bool
) -> Iterator[tuple[slice, Mapping[str, Column]]]:
    """Yields batches in order, read on threads. Each is sized by the bytes of the last."""
    # The writer needs the other half of the CPUs.
    threads = min((num_threads() + 1) // 2, _MAX_THREADS) if is_local else REQUESTS_AT_ONCE
    ahead: collections.deque[tuple[slice, Future[tuple[dict[str, Column], int]]]]
    ahead, taken, count = collections.deque(), 0, 1
    pool = ThreadPoolExecutor(threads, "tf_serialize")
    try:
        while taken < num_rows or ahead:
            while taken < num_rows and len(ahead) <= threads:
                rows = slice(taken, min(taken + count, num_rows))
                ahead.append((rows, pool.submit(_read, columns, rows)))
                taken = rows.stop
            rows, task = ahead.popleft()
            batch, size = task.result()
            fitting = (rows.stop - rows.start) * _AHEAD_BYTES // (threads + 1) // max(size, 1)
            count = max(min(fitting, 2 * count, _MAX_TASK_ROWS), 1)
            yield rows, batch
    finally:
        pool.shutdown(cancel_futures=True)
