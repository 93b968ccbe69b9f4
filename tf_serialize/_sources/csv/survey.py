"""Reads a file to count, for each column, the cells that each reading fits.

The readings are slow. So one cell stands for all that must get the same verdict from them: all
plain integers, all long texts, and so on. Only the other cells are each tried, once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_serialize._native.screening import sort_cells
from tf_serialize._schema.structure import Value
from tf_serialize._sources.csv.columns import Column
from tf_serialize._sources.csv.reader import CsvFile
from tf_serialize._sources.csv.readings import VALUE, apply

# So many bytes of cells are gathered for each query.
_GATHERED_BYTES = 8 << 20


def _distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    values, counts = pc.value_counts(cells).flatten()
    return values, counts.to_numpy()


def _standing_for(cells: pa.Array, sorts: bool) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yields cells, and how many each of them stands for."""
    if cells.null_count:
        cells = cells.drop_null()
    if not sorts:
        yield _distinct(cells)
    elif len(cells):
        _, offsets, text = cells.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
        chosen, weights, others = sort_cells(text.address if text else 0, bounds)
        yield cells.take(chosen), weights
        if len(others):
            yield _distinct(cells.take(others))


class _Tally:
    """Gathers cells, and has DuckDB try the readings on them."""

    def __init__(self, file: CsvFile, columns: Sequence[Column]) -> None:
        self._file, self._size = file.beside(), 0
        self._aggregates = [column.aggregates for column in columns]
        # Columns that have the same readings share a query.
        self._gathered: dict[str, list[tuple[int, pa.Array, np.ndarray]]] = {}
        self.found: list[Value] = []

    def add(self, number: int, cells: pa.Array) -> None:
        for own, weights in _standing_for(cells.cast(pa.large_string()), self._file.is_plain):
            self._gathered.setdefault(self._aggregates[number], []).append((number, own, weights))
            self._size += own.nbytes + 512
        if self._size > _GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        for aggregates, gathered in self._gathered.items():
            numbers, cells, weights = zip(*gathered, strict=True)
            table = {
                "number": np.repeat(numbers, list(map(len, cells))),
                "cell": pa.concat_arrays(cells),
                "weight": np.concatenate(weights),
            }
            self._file.db.register("cells", pa.table(table))
            values = f"(SELECT *, {apply(VALUE, 'cell')} AS value FROM cells)"
            with self._file.query(f"SELECT number, {aggregates} FROM {values} GROUP BY 1") as found:
                self.found += found.fetchall()
        self._gathered, self._size = {}, 0


def survey(file: CsvFile, columns: Mapping[str, Column]) -> tuple[int, int]:
    """Adds the whole file to `columns`. Returns how many rows it has, and how many are left out."""
    own = list(columns.values())
    tally, lines, rows = _Tally(file, own), 0, 0
    select = ", ".join([*(file.cells[name] for name in columns), f"{file.filled} AS filled"])
    with file.query(f"SELECT {select} FROM {file.table}") as result:
        for batch in file.batches(result):
            *cells, filled = batch.columns
            lines, rows = lines + len(filled), rows + filled.true_count
            for number, column in enumerate(cells):
                tally.add(number, column)
    tally.flush()
    # A file that fails to be read has added nothing.
    for number, aggregates in tally.found:
        own[number].add(*aggregates)
    return rows, lines - rows
