"""Decodes the records of a set of files into columns, with several threads if there are many."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tf_serialize._base.ahead import across_forks, ahead
from tf_serialize._native.decoder import Decoder, Decoding
from tf_serialize._native.library import num_threads
from tf_serialize._native.passes import Crew, Order, Pass, stretches
from tf_serialize._native.records import Records
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import SPARSE, VARYING, ZLIB, Feature, known_size
from tf_serialize._schema.structure import Value

_Result = TypeVar("_Result")
# Takes the columns of several batches and the rows of each, and returns a result for each.
_Finish = Callable[[list[Column], list[range]], Sequence[_Result]]

# A thread decodes about this much at a time, so that Python's own share stays small.
TASK_BYTES = 2 << 20
# A batch in Python can take far more memory than its records.
_MAX_TASK_BATCHES = 1024
_GUESSED_DEFLATE_RATIO = 16
# `rows_in` samples at most this many stretches of this size.
_PROBES, _PROBE_BYTES = 1024, 16 << 20


class _Room(NamedTuple):
    """Limits on how much is decoded at once."""

    record_bytes: int
    rows: int


def _room(size: int, features: Iterable[Feature]) -> _Room:
    """Returns the limits under which rows take about `size` bytes, stored or decoded."""
    # These can take far more memory than their records do.
    growing = [f for f in features if f.packing or f.masked or f.kind == VARYING]
    growing = [f for f in growing if f.kind != SPARSE]
    known = sum(known_size(f.shape) * f.dtype.numpy.itemsize for f in growing)
    deflated = [f for f in growing if f.packing and f.packing.codec == ZLIB]
    ratio = 1 if all(f.is_fixed for f in deflated) else _GUESSED_DEFLATE_RATIO
    return _Room(size // ratio, max(size // max(known, 1), 1))


def rows_in(size: int, records: Records, features: Iterable[Feature]) -> int:
    """Returns a fixed number of rows that usually take about `size` bytes.

    The number is lower if some stretch of the data has far larger records.
    """
    room = _room(size, features)
    probed = itertools.islice(stretches(records, _PROBE_BYTES), _PROBES)
    heavy = (len(rows) for rows in probed if rows.stop < len(records))
    return min(records.rows_in(room.record_bytes), room.rows, *heavy)


class Cuts(NamedTuple):
    """Batch boundaries, as indexes into this worker's rows ("turns"). The last ends at `end`."""

    starts: range
    end: int

    @classmethod
    def of(cls, turns: range, size: int) -> Cuts:
        return cls(turns[::size], turns.stop)

    def part(self, first: int, count: int | None = None) -> Cuts:
        rest = self.starts[first:]
        if count is None or count >= len(rest):
            return Cuts(rest, self.end)
        return Cuts(rest[:count], rest[count])

    def turns_of(self, number: int) -> range:
        return self.part(number, 1).turns

    @property
    def turns(self) -> range:
        return range(self.starts.start, self.end)

    def bounds(self) -> list[range]:
        """Returns the rows of each batch, relative to the start of the first batch."""
        edges = [turn - self.starts.start for turn in (*self.starts, self.end)]
        return list(itertools.starmap(range, itertools.pairwise(edges)))


# Takes the pass and the number of results already yielded, and cuts the rest into tasks.
_Tasks = Callable[[Pass, int], Iterator[Cuts]]


class ColumnReader:
    """Reads some features from a set of files. It is safe from any thread, and after a fork."""

    def __init__(self, records: Records, features: Sequence[Feature]) -> None:
        self._records, self._features = records, features
        # A thread takes a pair out while it uses it, so a fork never finds an idle one locked.
        self._idle: list[tuple[Decoder, Pass]] = []

    def read(self, rows: range | np.ndarray, source: Pass | None = None) -> list[Column]:
        """Decodes rows into a column for each stored part, in `source`'s order or as written."""
        try:
            decoder, in_order = self._idle.pop()
        except IndexError:
            decoder, in_order = Decoder(self._features), Pass(self._records, Order())
        # A Pass caches the window where a range ends. No later call needs that, so use a new one.
        if source is None and isinstance(rows, range):
            source = Pass(self._records, Order())
        columns = Decoding(decoder, source or in_order, rows).result()
        self._idle.append((decoder, in_order))
        return columns

    def chunks(
        self,
        size: int,
        finish: Callable[[list[Column], int], Value] = lambda *chunk: chunk,
        most_rows: int = sys.maxsize,
    ) -> Generator[Value, None, None]:
        """Yields `finish(columns, num_rows)` for chunks of about `size` bytes, in written order.

        It gets the columns and their number of rows. By default, that pair is yielded.
        """
        room, done = _room(size, self._features), 0

        def tasks(source: Pass, _: int) -> Iterator[Cuts]:
            rest, most = range(done, len(self._records)), min(room.rows, most_rows)
            return (Cuts.of(r, len(r)) for r in source.stretches(rest, room.record_bytes, most))

        def finish_one(columns: list[Column], bounds: list[range]) -> list[Value]:
            nonlocal done
            result = finish(columns, len(bounds[0]))
            done += len(bounds[0])
            return [result]

        return self._results(Order(), tasks, finish_one)

    def batches(
        self, order: Order, cuts: Cuts, finish: _Finish[_Result]
    ) -> Generator[_Result, None, None]:
        """Yields `finish` of each batch. An error is raised at the batch that has it."""
        room, step = _room(TASK_BYTES, self._features), cuts.starts.step
        most = min(max(room.rows // step, 1), _MAX_TASK_BATCHES)

        def tasks(source: Pass, done: int) -> Iterator[Cuts]:
            while done < len(cuts.starts):
                turns = cuts.part(done, most).turns
                count = max(source.fitting(turns, room.record_bytes) // step, 1) if turns else 1
                yield cuts.part(done, count)
                done += count

        return self._results(order, tasks, finish)

    def _results(
        self, order: Order, tasks: _Tasks, finish: _Finish[_Result]
    ) -> Generator[_Result, None, None]:
        return across_forks(lambda done: self._work(order, tasks, done, finish))

    def _work(
        self, order: Order, tasks: _Tasks, done: int, finish: _Finish[_Result]
    ) -> Generator[_Result, None, None]:
        """Yields the results after the first `done`, while C++ threads decode later tasks."""
        source, crew = Pass(self._records, order, reads_ahead=True), Crew(num_threads())
        idle: list[Decoder] = []

        def begin(task: Cuts) -> tuple[Cuts, Decoding]:
            decoder = idle.pop() if idle else None
            return task, Decoding(decoder or Decoder(self._features), source, task.turns, crew)

        def begin_rest(begun: tuple[Cuts, Decoding]) -> tuple[Cuts, Decoding]:
            # `result()` raises the same error later, in order.
            with contextlib.suppress(OSError, ValueError):
                begun[1].begin_rest()
            return begun

        try:
            begun = ahead(map(begin, tasks(source, done)), num_threads() + 1)
            for task, decoding in ahead(map(begin_rest, begun), 1):
                yield from self._finished(task, decoding, source, finish)
                idle.append(decoding.decoder)
        finally:
            crew.stop()

    def _finished(
        self, task: Cuts, decoding: Decoding, source: Pass, finish: _Finish[_Result]
    ) -> Iterable[_Result]:
        try:
            return finish(decoding.result(), task.bounds())
        except (OSError, ValueError):
            if len(task.starts) == 1:
                raise
        # Read each batch alone, so that those before the faulty one are still yielded.
        each = map(task.turns_of, range(len(task.starts)))
        return (finish(self.read(turns, source), [range(len(turns))])[0] for turns in each)
