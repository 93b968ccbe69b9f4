"""Quick looks at the text of JSON and CSV files. See cc/capi/screening.cc."""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import numpy as np

from tf_serialize._native.library import declare

_doubtful_numbers = declare("tfs_doubtful_numbers", c_int64, c_void_p, c_int64, c_void_p, c_int64)
_count_lines = declare("tfs_count_lines", None, c_void_p, c_int64, c_void_p)
_sort_cells = declare("tfs_sort_cells", None, c_void_p, c_void_p, c_int64, *[c_void_p] * 3)
_CELL_KINDS = 258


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


def sort_cells(text: int, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Takes the address of the cells' text, and their int64 offsets.

    Returns the number of one cell of each kind, how many cells each of those stands for, and the
    numbers of the cells that have no kind.
    """
    counts, smallest = np.empty((2, _CELL_KINDS), np.int64)
    is_other = np.empty(len(offsets) - 1, bool)
    results = (array.ctypes.data for array in (counts, smallest, is_other))
    _sort_cells(text, offsets.ctypes.data, len(is_other), *results)
    return smallest[counts > 0], counts[counts > 0], np.flatnonzero(is_other)
