"""Decodes the records of a set of files into columns, with several threads if there are many."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from tf_serialize._native.decoder import Decoder, Order, Pass
from tf_serialize._native.library import num_threads
from tf_serialize._native.records import Records
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import SPARSE, VARYING, ZLIB, Feature, known_size

_Result = TypeVar("_Result")

# A thread decodes about this much at a time, so that Python's own share stays small.
TASK_BYTES = 2 << 20
_GUESSED_DEFLATE_RATIO = 16


def rows_in(size: int, records: Records, features: Iterable[Feature]) -> int:
    """Returns about how many rows take `size` bytes, stored or decoded, and at least 1."""
    # These can take far more memory than their records do.
    growing = [f for f in features if f.packing or f.masked or f.kind == VARYING]
    growing = [f for f in growing if f.kind != SPARSE]
    known = sum(known_size(f.shape) * f.dtype.numpy.itemsize for f in growing)
    deflated = [f for f in growing if f.packing and f.packing.codec == ZLIB]
    ratio = 1 if all(f.is_fixed for f in deflated) else _GUESSED_DEFLATE_RATIO
    return max(min(records.rows_in(size // ratio), size // max(known, 1)), 1)


class ColumnReader:
    """Reads some features from a set of files. It is safe from any thread, and after a fork."""

    def __init__(self, records: Records, features: Sequence[Feature]) -> None:
        self._records, self._features = records, features
        # Each is used by one thread at a time. So a fork can leave none of the idle ones locked.
        self._idle: list[tuple[Decoder, Pass]] = []

    def read(self, rows: range | np.ndarray, source: Pass | None = None) -> list[Column]:
        """Returns a column for each stored part. Without `source`, the order is the written one."""
        try:
            decoder, in_order = self._idle.pop()
        except IndexError:
            decoder, in_order = Decoder(self._features), Pass(self._records, Order(), False)
        # A pass keeps the window in which a range ends, and no later call would make use of it.
        if source is None and isinstance(rows, range):
            source = Pass(self._records, Order(), False)
        columns = decoder.decode(source or in_order, rows)
        self._idle.append((decoder, in_order))
        return columns

    def stream(
        self, order: Order, positions: range, finish: Callable[[list[Column]], _Result]
    ) -> Iterator[_Result]:
        """Yields what `finish` makes of each `positions.step` rows. Threads work ahead of it."""

        def work(source: Pass, first: int) -> _Result:
            rows = range(first, min(first + positions.step, positions.stop))
            return finish(self.read(rows, source))

        threads, left = num_threads(), positions
        while left:
            # A forked child has none of the threads, so it starts over from where it is.
            process, source = os.getpid(), Pass(self._records, order, True)
            pool = ThreadPoolExecutor(threads, "tf_serialize")
            ahead: collections.deque[Future[_Result]] = collections.deque()
            try:
                while left and os.getpid() == process:
                    ahead.extend(
                        pool.submit(work, source, n) for n in left[len(ahead) : threads + 2]
                    )
                    left = left[1:]
                    yield ahead.popleft().result()
            finally:
                if os.getpid() == process:
                    pool.shutdown(wait=False, cancel_futures=True)
