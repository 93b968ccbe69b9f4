"""Quick looks at the text of JSON and CSV files. See cc/capi/screening.cc."""

from __future__ import annotations

from ctypes import byref, c_bool, c_char_p, c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from tf_serialize._native.library import declare

_doubtful_numbers = declare("tfs_doubtful_numbers", c_int64, c_void_p, c_int64, c_void_p, c_int64)
_count_lines = declare("tfs_count_lines", None, c_void_p, c_int64, c_void_p)
_row_ends = declare("tfs_row_ends", c_int64, c_void_p, c_int64, *[c_char_p] * 4, c_void_p, c_void_p)
_sort_cells = declare("tfs_sort_cells", c_int64, c_void_p, c_void_p, c_int64, *[c_void_p] * 3)
CELL_KINDS = 258


class Marks(NamedTuple):
    """What shapes a CSV file. Any but the delimiter may be empty."""

    delimiter: str
    quote: str
    escape: str
    comment: str


def doubtful_numbers(text: np.ndarray) -> list[str] | None:
    """Returns the numbers that a float64 may change, or None if they are very many."""
    bounds = np.empty((len(text) // 64 + 64, 2), np.int64)
    count = _doubtful_numbers(text.ctypes.data, len(text), bounds.ctypes.data, len(bounds))
    if count == len(bounds):
        return None
    return [text[start:end].tobytes().decode() for start, end in bounds[:count].tolist()]


def count_lines(text: np.ndarray) -> tuple[int, int]:
    """Returns how many line ends there are, and how many of them a brace follows."""
    _count_lines(text.ctypes.data, len(text), counts := (c_int64 * 2)())
    return counts[0], counts[1]


def row_ends(text: np.ndarray, marks: Marks) -> tuple[np.ndarray, bool]:
    """Returns where the whole rows of CSV text end, and whether its quotes are regular."""
    ends, is_regular = np.empty(len(text), np.int32), c_bool()
    own = (mark.encode() for mark in marks)
    count = _row_ends(text.ctypes.data, len(text), *own, ends.ctypes.data, byref(is_regular))
    return ends[:count].copy(), is_regular.value


def sort_cells(
    text: int, offsets: int, count: int, counts: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    """Sorts cells into kinds, given the addresses of their text and of their int32 offsets.

    For each kind, it adds to `counts`, and puts the number of one cell into `firsts`. Returns the
    numbers of the cells that have no kind.
    """
    others = np.empty(count, np.int32)
    results = (array.ctypes.data for array in (counts, firsts, others))
    return others[: _sort_cells(text, offsets, count, *results)]
