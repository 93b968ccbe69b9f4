"""Turns cells of text into values, by the readings that were chosen. Any thread may do so."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tf_serialize._sources.csv.cells import SPACES
from tf_serialize._sources.csv.columns import Choice
from tf_serialize._sources.csv.database import Database, explaining
from tf_serialize._sources.csv.file import CsvFile
from tf_serialize._sources.csv.readings import MISSING, apply


class Plan(NamedTuple):
    """How one split's columns are read."""

    chosen: Mapping[str, Choice | None]  # For each column to write. None means no conversion.
    vacant: set[str]  # These columns have no value, and so get no type.
    as_json: set[str]


def _text(cells: pa.Array, is_spaced: bool) -> pa.Array:
    cells = pc.utf8_ltrim(cells, SPACES) if is_spaced else cells
    is_empty = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(is_empty, None, cells) if is_empty.true_count else cells


class Conversion:
    def __init__(self, file: CsvFile, plan: Plan, database: Database) -> None:
        self._file, self._plan, self._database = file, plan, database
        # A cast that fails is slow, so each column's is tried only until it has failed twice.
        self._with_missing: set[str] = set()
        self._uncast: set[str] = set()

    def _cast(self, name: str, cells: pa.Array, to: str) -> pa.Array | None:
        """Casts cells with pyarrow, or returns None. If it succeeds, it agrees with the reading."""
        if name not in self._with_missing:
            with contextlib.suppress(pa.ArrowInvalid):
                return pc.cast(cells, to)
            self._with_missing.add(name)
        if name not in self._uncast:
            with contextlib.suppress(pa.ArrowInvalid):
                return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells).cast(to)
            self._uncast.add(name)
        return None

    def __call__(self, cells: pa.RecordBatch) -> pa.RecordBatch:
        file, plan, values, in_sql = self._file, self._plan, {}, {}
        for name, choice in plan.chosen.items():
            column = cells.column(name)
            if name in plan.vacant and name not in plan.as_json:
                values[name] = pa.nulls(len(column))
            elif choice is None:
                values[name] = _text(column, file.spaced) if file.is_text(name) else column
            else:
                values[name] = self._cast(name, column, choice.cast) if choice.cast else None
                if values[name] is None:
                    in_sql[name] = apply(choice.sql, file.cells[name])
        if in_sql:
            table = pa.table({file.cells[name]: cells.column(name) for name in in_sql})
            select = ", ".join(f"{sql} AS r{n}" for n, sql in enumerate(in_sql.values()))
            with explaining(file.path), self._database.connection(table) as db:
                read = db.sql(f"SELECT {select} FROM cells").to_arrow_table()
            values |= zip(in_sql, (column.combine_chunks() for column in read.columns), strict=True)
        for name in plan.as_json & values.keys():
            values[name] = values[name].cast(pa.string()).cast(pa.json_())
        return pa.record_batch(values)
