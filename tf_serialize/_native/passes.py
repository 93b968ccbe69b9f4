"""Passes over records: their order, a worker's share of them, and the threads that read them."""

from __future__ import annotations

from collections.abc import Iterator
from ctypes import POINTER, c_int64, c_uint64, c_void_p
from typing import ClassVar, NamedTuple

import numpy as np

from tf_serialize._native.library import declare, fallible, owned_pointer
from tf_serialize._native.records import Records

_OUT = POINTER(c_void_p)
_create = fallible(
    "tfs_pass_create",
    *[c_int64] * 2,
    *[c_uint64] * 2,
    *[c_int64] * 2,
    *[c_void_p] * 2,
    c_int64,
    _OUT,
)
_create_lengths = fallible("tfs_lengths_create", c_void_p, c_int64, _OUT)
_delete_lengths = declare("tfs_lengths_delete", None, c_void_p)
_delete = declare("tfs_pass_delete", None, c_void_p)
_signature = declare("tfs_pass_signature", c_uint64, c_void_p)
_positions = fallible("tfs_pass_positions", c_void_p, c_int64, c_int64, c_void_p)
_fitting = fallible("tfs_pass_fitting", c_void_p, *[c_int64] * 3, POINTER(c_int64))
_row = fallible("tfs_pass_row", c_void_p, c_int64, POINTER(c_int64))
_create_crew = fallible("tfs_crew_create", c_int64, _OUT)
_stop_crew = declare("tfs_crew_stop", None, c_void_p)
_delete_crew = declare("tfs_crew_delete", None, c_void_p)


def part_size(total: int, part: int, num_parts: int) -> int:
    """Returns the size of one of `num_parts` nearly equal parts, as PartOf in cc/base/range.h."""
    return total * (part + 1) // num_parts - total * part // num_parts


class Steps(NamedTuple):
    """How workers share the rows step by step. cc/read/turns.h has the same."""

    start: int = 0
    batch_size: int = 1
    num_steps: int = 1
    worker: int = 0
    num_workers: int = 1


class Lengths:
    """A length for each row, by which a shuffle groups the rows."""

    def __init__(self, lengths: np.ndarray) -> None:
        self._lengths = np.ascontiguousarray(lengths, np.int32)
        self.pointer = owned_pointer(self, _delete_lengths)
        _create_lengths(self._lengths.ctypes.data, len(lengths), self.pointer)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Lengths, (self._lengths,)


class Order(NamedTuple):
    """Which rows a pass gives, and in which order. cc/read/order.h describes the shuffle."""

    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    part: int = 0
    num_parts: int = 1
    steps: Steps = Steps()
    lengths: Lengths | None = None


class Pass:
    """What one worker reads of an epoch, counted in its turns. Any thread may read from it."""

    def __init__(self, records: Records, order: Order, reads_ahead: bool = False) -> None:
        self.pointer = owned_pointer(self, _delete)
        *options, steps, lengths = order
        arrays = (c_int64 * len(steps))(*steps), lengths and lengths.pointer
        _create(records.handle, *options, *arrays, reads_ahead, self.pointer)

    def signature(self) -> int:
        """Returns a number for the way of shuffling, which differs in an object store."""
        return int(_signature(self.pointer))

    def positions(self, turns: range) -> list[int]:
        """Returns where these turns, of which there is at least one, lie in the epoch."""
        positions = np.empty(len(turns), np.int64)
        _positions(self.pointer, turns.start, len(turns), positions.ctypes.data)
        return positions.tolist()

    def fitting(self, turns: range, size: int) -> int:
        """Returns how many of the first of these turns have about `size` bytes, and at least 1."""
        _fitting(self.pointer, turns.start, turns.stop, size, count := c_int64())
        return count.value

    def stretches(self, turns: range, size: int, most: int | None = None) -> Iterator[range]:
        """Cuts the turns into stretches of about `size` bytes of records, and up to `most` rows."""
        while turns:
            count = self.fitting(turns[:most], size)
            yield turns[:count]
            turns = turns[count:]

    def row_at(self, turn: int) -> int:
        _row(self.pointer, turn, row := c_int64())
        return row.value


def stretches(records: Records, size: int, rows: range | None = None) -> Iterator[range]:
    """Cuts the rows, by default all, into stretches of about `size` bytes of records."""
    return Pass(records, Order()).stretches(range(len(records)) if rows is None else rows, size)


class Crew:
    """C++ threads that decode without the GIL. See cc/base/crew.h."""

    # The garbage collector frees the parts of a cycle in any order. This keeps a crew, and what its
    # threads use, out of that until `stop`.
    _running: ClassVar[set[Crew]] = set()

    def __init__(self, num_threads: int) -> None:
        # What the threads write into must live until they have been stopped.
        self.in_use: set[object] = set()
        self.pointer = owned_pointer(self, _delete_crew)
        # An iterator may be closed at exit, when this module has been cleared.
        self._stop = _stop_crew
        _create_crew(num_threads, self.pointer)
        self._running.add(self)

    def stop(self) -> None:
        self._stop(self.pointer)
        self.in_use.clear()
        self._running.discard(self)
