"""Counts the cells that each reading fits, and chooses a reading for each column."""

import functools
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tf_serialize._base.text import option
from tf_serialize._schema.dtypes import DType
from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.database import Database, explaining
from tf_serialize._sources.csv.file import CsvFile
from tf_serialize._sources.csv.readings import (
    COMMA,
    INTEGERS,
    MISSING,
    POINT,
    SHORT_YEAR,
    VALUE,
    apply,
    declared_integers,
    is_rounded,
)

# Numbers such as (12.5), 12.5-, $12 and 12 % stay text, and a warning says so.
_DECORATED = r"[-+(\pS\x{2212}]*\pN[\pN\pZ.,\x{FF0E}]*[-)%\pS]?"

_CASTS = {POINT: "float64", "BIGINT": "int64", "UBIGINT": "uint64"}

_AS_TEXT = flag("types", "COLUMN:VARCHAR")


class Choice(NamedTuple):
    """How a column's cells are read."""

    sql: str
    cast: str | None  # An Arrow type whose cast, if it succeeds, equals the SQL.


class Column:
    """Gathers what all the files hold in one column."""

    def __init__(self, readings: dict[str, str], declared: DType | None) -> None:
        self._kind = declared.numpy.kind if declared else None
        self.readings = (declared_integers() if self._kind in ("i", "u") else {}) | readings
        self.counts: Counter[str] = Counter()
        self.example = ""  # A cell with a separator that may be ambiguous.
        self.odd_cell: str | None = None  # A cell that is not a number.
        self.rounded_cell: str | None = None  # A cell whose number float64 would change.

    @functools.cached_property
    def query(self) -> str:
        """SQL that computes the arguments of `add` for each column `number` in the table `cells`.

        Each `cell` there represents `weight` cells. Query planning takes most of the time, so each
        reading appears only once.
        """
        cell, value, number = "cell", "value", "as_float"
        tallied = {name: f"r{n}" for n, name in enumerate(self.readings)}
        read = ", ".join(f"{apply(sql, value)} AS {tallied[n]}" for n, sql in self.readings.items())
        floats = ", ".join(tallied[name] for name in (POINT, COMMA) if name in tallied)
        table = f"SELECT *, {apply(VALUE, cell)} AS {value} FROM cells"
        table = f"SELECT *, {read} FROM ({table})"
        table = f"SELECT *, coalesce({floats}) AS {number} FROM ({table})"
        decorated = f"regexp_full_match({value}, '{_DECORATED}')"
        tests = {
            "decorated": f"NOT starts_with({cell}, '0') AND {decorated}",
            "plus": f"starts_with({value}, '+')",
            "minus": f"starts_with({value}, '-')",
            "has comma": f"contains({cell}, ',')",
        }
        tallied |= {name: f"nullif({test}, false)" for name, test in tests.items()}
        tallied |= {"cells": cell, "values": value}
        counts = ", ".join(
            f"'{name}': sum(CASE WHEN ({sql}) IS NULL THEN 0 ELSE weight END)::BIGINT"
            for name, sql in tallied.items()
        )
        example = f"min(CASE WHEN regexp_matches({cell}, '[.,/]|[0-9]-') THEN {value} END)"
        odd_cell = f"min(CASE WHEN {number} IS NULL THEN left({value}, 40) END)"
        rounded = is_rounded(value, number)
        if self._kind in ("i", "u"):
            rounded = f"({rounded}) OR abs({number}) > {2**53}"
        rounded_cell = f"min(CASE WHEN {rounded} THEN left({value}, 60) END)"
        found = f"MAP {{{counts}}}, {example}, {odd_cell}, {rounded_cell}"
        return f"SELECT number, {found} FROM ({table}) GROUP BY 1"

    def add(self, counts: dict[str, int], example: str, odd_cell: str, rounded_cell: str) -> None:
        self.counts.update(counts)
        self.example, self.odd_cell = example or self.example, odd_cell or self.odd_cell
        self.rounded_cell = rounded_cell or self.rounded_cell

    def _holds_codes(self, best: str) -> bool:
        """Whether it has whole numbers like +4915112345678, or ids that are too long for a type."""
        if self._kind or self.example or best not in (*INTEGERS, POINT, COMMA):
            return False
        is_too_long = best not in INTEGERS and (self.rounded_cell or "").lstrip("-").isdigit()
        # Beside a minus, a plus is only a sign.
        return is_too_long or (self.counts["plus"] > 0 and not self.counts["minus"])

    def fitting(self) -> list[str]:
        return [name for name in self.readings if self.counts[name] == self.counts["values"] > 0]

    @property
    def looks_typed(self) -> bool:
        """Whether no reading fits every value, though one fits at least half."""
        most = max(self.counts[name] for name in [*self.readings, "decorated"])
        return not self.fitting() and 2 * most >= self.counts["values"] > 0

    def choose(self, where: str, delimiter: str, mark: str | None, is_plain: bool) -> Choice | None:
        """Returns the best reading that fits every value, or None if the column is text."""
        fitting, example = self.fitting(), self.example
        if not fitting:
            return None
        best, *others = fitting
        if self._holds_codes(best):
            return None
        if best in (POINT, COMMA) and self.rounded_cell and self._kind != "f":
            raise ValueError(
                f"{where} has the number {self.rounded_cell}, which float64 would change. With "
                f"{option('schema')}, make the column string to keep it, or float64 to round it"
            )
        if best == POINT and COMMA in others:
            is_open = self.counts["has comma"] > 0 or ("." in example and delimiter == ";")
            if is_open and not mark:
                raise settle(
                    f"{where} has numbers such as {example}, "
                    "whose mark may be a decimal one or may group thousands",
                    *(flag("decimal_separator", character) for character in ".,"),
                )
            best = mark or POINT
        month_first = re.sub("%d(.)%m", r"%m\1%d", best)
        if best == SHORT_YEAR or (month_first != best and month_first in others):
            formats = ["%d/%m/%y", "%m/%d/%y"] if best == SHORT_YEAR else [best, month_first]
            name = "timestampformat" if " " in formats[0] else "dateformat"
            raise settle(
                f"{where} has dates such as {example}, in which either day or month may be first",
                *(flag(name, repr(text)) for text in formats),
                f"{_AS_TEXT} for text",
            )
        return Choice(apply(self.readings[best], VALUE), _CASTS.get(best) if is_plain else None)


def start_columns(
    file: CsvFile,
    names: list[str],
    readings: dict[str, str],
    declared: Mapping[str, DType],
    database: Database,
) -> dict[str, Column]:
    """Returns a Column for each name, with the float readings and those its first value fits."""
    blank = (*MISSING, *map(str.upper, file.nulls))
    firsts: dict[str, str] = {}
    for row in reversed(file.sample):
        cells = zip(file.cells, map(str.strip, row), strict=False)
        firsts |= {name: cell for name, cell in cells if cell.upper() not in blank}
    tests = ", ".join(f"v IS NULL OR ({apply(sql, 'v')}) IS NOT NULL" for sql in readings.values())
    query = f"SELECT {tests} FROM unnest($1::VARCHAR[]) t(v)"
    with explaining(file.path), database.connection() as db:
        rows = db.execute(query, [[firsts.get(name) for name in names]]).fetchall()
    fits = [dict(zip(readings, row, strict=True)) for row in rows]
    return {
        name: Column(
            {r: sql for r, sql in readings.items() if fit[r] or r in (POINT, COMMA)},
            declared.get(name),
        )
        for name, fit in zip(names, fits, strict=True)
    }


def choose_readings(file: CsvFile, columns: Mapping[str, Column]) -> dict[str, Choice | None]:
    # Columns that fit only one decimal mark settle it for the others, provided that they agree.
    fitting = [{POINT, COMMA}.intersection(column.fitting()) for column in columns.values()]
    marks = [mark for mark in (POINT, COMMA) if {mark} in fitting]
    mark = marks[0] if len(marks) == 1 else None
    return {
        name: column.choose(
            f"{file.path}: the column {name!r}", file.delimiter, mark, file.is_plain
        )
        for name, column in columns.items()
    }


def warn_of_text(file: CsvFile, columns: Mapping[str, Column]) -> None:
    for name, column in columns.items():
        if column.looks_typed:
            warnings.warn(
                f"{file.path}: the column {name!r} is stored as text: much of it looks like "
                f"numbers or dates, but not all of it reads as such (one cell is "
                f"{column.odd_cell!r}). "
                f"{flag('nullstr', 'TEXT')} makes a cell missing, and {_AS_TEXT} accepts text",
                stacklevel=2,
            )
