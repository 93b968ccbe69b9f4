"""Counts the cells that each reading fits, and chooses a reading for each column."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping

from tf_serialize._base.text import option
from tf_serialize._schema.dtypes import DType
from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.reader import CsvFile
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

_CASTABLE = r"-?\d+(\.\d+)?([eE][+-]?\d+)?"


class Column:
    """Gathers what all the files hold in one column."""

    def __init__(self, readings: dict[str, str], declared: DType | None) -> None:
        self._kind = declared.numpy.kind if declared else None
        self.readings = (declared_integers() if self._kind in ("i", "u") else {}) | readings
        self.counts: Counter[str] = Counter()
        self.example = ""  # This cell has a mark that may be read in two ways.
        self.odd_cell: str | None = None  # This cell is not a number.
        self.rounded_cell: str | None = None  # This cell is a number that float64 would change.

    @property
    def aggregates(self) -> str:
        """SQL for the arguments of `add`, over cells that each stand for `weight` others."""
        cell, value = "cell", "value"
        tallied = {name: apply(sql, value) for name, sql in self.readings.items()}
        number = f"coalesce({', '.join(tallied[n] for n in (POINT, COMMA) if n in tallied)})"
        decorated = f"regexp_full_match({value}, '{_DECORATED}')"
        tests = {
            "decorated": f"NOT starts_with({cell}, '0') AND {decorated}",
            "plus": f"starts_with({value}, '+')",
            "minus": f"starts_with({value}, '-')",
            "uncast": f"NOT regexp_full_match({cell}, '{_CASTABLE}')",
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
        return f"row(MAP {{{counts}}}, {example}, {odd_cell}, {rounded_cell})"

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

    def choose(self, where: str, delimiter: str, mark: str | None, is_plain: bool) -> str | None:
        """Returns the best reading that fits every value, or None if the column is text."""
        fitting, example = self.fitting(), self.example
        as_text = flag("types", "COLUMN:VARCHAR")
        if not fitting:
            most = max(self.counts[name] for name in [*self.readings, "decorated"])
            if 2 * most >= self.counts["values"] > 0:
                warnings.warn(
                    f"{where} is stored as text: much of it looks like numbers or dates, but not "
                    f"all of it reads as such (one cell is {self.odd_cell!r}). "
                    f"{flag('nullstr', 'TEXT')} makes a cell missing, and {as_text} accepts text",
                    stacklevel=2,
                )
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
                f"{where} has dates such as {example}, in which the order of day and month is open",
                *(flag(name, repr(text)) for text in formats),
                f"{as_text} for text",
            )
        exact = apply(self.readings[best], VALUE)
        # Once every cell is known to fit, a plain cast gives the same wherever it gives anything.
        to = {POINT: "DOUBLE", **{name: name for name in INTEGERS}}.get(best)
        if not (to and is_plain):
            return exact
        cast = f"TRY_CAST({{v}} AS {to})"
        # DuckDB may move a lone cast into its reader, where it fails on a cell such as NA.
        return f"coalesce({cast}, {exact})" if self.counts["uncast"] else cast


def start_columns(
    file: CsvFile, names: list[str], readings: dict[str, str], declared: Mapping[str, DType]
) -> dict[str, Column]:
    """To save time, a column keeps only the float readings and those that fit its first value."""
    null = file.arguments.get("nullstr", [])
    blank = (*MISSING, *map(str.upper, [null] if isinstance(null, str) else null))
    firsts: dict[str, str] = {}
    for row in reversed(file.sample):
        cells = zip(file.cells, map(str.strip, row), strict=False)
        firsts |= {name: cell for name, cell in cells if cell.upper() not in blank}
    tests = ", ".join(f"v IS NULL OR ({apply(sql, 'v')}) IS NOT NULL" for sql in readings.values())
    query = f"SELECT {tests} FROM unnest($1::VARCHAR[]) t(v)"
    with file.query(query, [firsts.get(name) for name in names]) as result:
        fits = [dict(zip(readings, row, strict=True)) for row in result.fetchall()]
    return {
        name: Column(
            {r: sql for r, sql in readings.items() if fit[r] or r in (POINT, COMMA)},
            declared.get(name),
        )
        for name, fit in zip(names, fits, strict=True)
    }


def choose_readings(file: CsvFile, columns: Mapping[str, Column]) -> dict[str, str | None]:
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
