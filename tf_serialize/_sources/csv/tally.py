"""Counts, for each column, the cells that each reading fits.

The readings are slow. So one cell stands for all that must get the same verdict from them: all
plain integers, all long texts, and so on. Only the other cells are each tried, once.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_serialize._native.library import num_threads
from tf_serialize._native.screening import CELL_KINDS, sort_cells
from tf_serialize._sources.csv.columns import Column
from tf_serialize._sources.csv.database import Database, explaining
from tf_serialize._sources.csv.file import CsvFile

# So many bytes of cells are gathered for each query.
_GATHERED_BYTES = 8 << 20
# A column's number, some of its cells, and how many each of those stands for.
_Weighted = tuple[int, pa.Array, np.ndarray]


class Sorted(NamedTuple):
    """A batch's cells, by kind."""

    columns: list[pa.Array]
    counts: np.ndarray  # By column and kind.
    firsts: np.ndarray  # By column and kind, the index of a representative cell.
    others: list[_Weighted]  # The cells of no kind.


class Tally:
    def __init__(self, file: CsvFile, columns: Mapping[str, Column], database: Database) -> None:
        self._file, self._columns, self._database = file, columns, database
        self._counts = np.zeros((len(columns), CELL_KINDS), np.int64)
        self._standing: dict[tuple[int, int], str] = {}
        self._others: list[_Weighted] = []
        self._size = 0
        # The columns may count other splits too. These are the counts of this one alone.
        self.own = {name: Counter[str]() for name in columns}

    def sort(self, batch: pa.RecordBatch) -> Sorted:
        """Classifies a batch's cells by kind. Any thread may call this."""
        columns = [c.drop_null() if c.null_count else c for c in batch.select(list(self._columns))]
        counts, firsts = np.zeros((2, *self._counts.shape), np.int64)
        others = []
        for number, cells in enumerate(columns):
            if self._file.is_plain and len(cells):
                _, offsets, text = cells.buffers()
                bounds = offsets.address + 4 * cells.offset
                address = text.address if text else 0
                odd = sort_cells(address, bounds, len(cells), counts[number], firsts[number])
                cells = cells.take(odd) if len(odd) else ()
            if len(cells):
                distinct, weights = pc.value_counts(cells).flatten()
                others.append((number, distinct, weights.to_numpy()))
        return Sorted(columns, counts, firsts, others)

    def add(self, found: Sorted) -> None:
        for number, kind in np.argwhere((found.counts > 0) & (self._counts == 0)).tolist():
            cell = found.columns[number][found.firsts[number, kind]]
            self._standing[number, kind] = cell.as_py()
        self._counts += found.counts
        self._others += found.others
        self._size += sum(cells.nbytes + 512 for _, cells, _ in found.others)
        if self._size > _GATHERED_BYTES:
            self.flush()

    def _tried(self, query: str, gathered: list[_Weighted]) -> list[tuple[Any, ...]]:
        numbers, cells, weights = zip(*gathered, strict=True)
        table = {
            "number": np.repeat(numbers, list(map(len, cells))),
            "cell": pa.concat_arrays(cells),
            "weight": np.concatenate(weights),
        }
        with explaining(self._file.path), self._database.connection(pa.table(table)) as db:
            return db.execute(query).fetchall()

    def flush(self) -> None:
        """Has DuckDB try the readings on what is gathered, and adds that to the columns."""
        names, columns = list(self._columns), list(self._columns.values())
        for number, counts in enumerate(self._counts):
            if len(kinds := np.flatnonzero(counts)):
                cells = [self._standing[number, kind] for kind in kinds.tolist()]
                self._others.append((number, pa.array(cells, pa.string()), counts[kinds]))
        # Columns that have the same readings share a query.
        queries: dict[str, list[_Weighted]] = {}
        for each in self._others:
            queries.setdefault(columns[each[0]].query, []).append(each)
        with ThreadPoolExecutor(num_threads()) as pool:
            results = list(pool.map(self._tried, queries, queries.values()))
        for number, counts, *examples in itertools.chain(*results):
            columns[number].add(counts, *examples)
            self.own[names[number]].update(counts)
        self._counts[:], self._standing, self._others, self._size = 0, {}, [], 0
