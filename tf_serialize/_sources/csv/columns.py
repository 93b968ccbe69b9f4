"""Counts the cells that each reading fits, and chooses a reading for each column."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping

from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.reader import CsvFile
from tf_serialize._sources.csv.readings import COMMA, MISSING, POINT, SHORT_YEAR, VALUE, apply

# Numbers such as (12.5), 12.5-, $12, 12 % and 12 000 stay text, and a warning says so.
_DECORATED = r"[-+(\pS\x{2212}]*\pN[\pN\pZ.,\x{FF0E}]*[-)%\pS]?"


class Column:
    """Gathers what all the files hold in one column."""

    def __init__(self, readings: dict[str, str]) -> None:
        self.readings = readings
        self.counts: Counter[str] = Counter()
        self.example = ""  # This cell has a mark that may be read in two ways.
        self.odd_cell: str | None = None  # This cell is not a number.

    def aggregates(self, cell: str) -> str:
        """Returns SQL for the arguments of `add`."""
        value = apply(VALUE, cell)
        counted = {name: apply(sql, value) for name, sql in self.readings.items()}
        number = counted.get(POINT) or counted[COMMA]
        decorated = f"NOT starts_with({cell}, '0') AND regexp_full_match({value}, '{_DECORATED}')"
        counted |= {"cells": cell, "values": value, "decorated": f"nullif({decorated}, false)"}
        counts = ", ".join(f"'{name}': count({sql})" for name, sql in counted.items())
        example = f"min(CASE WHEN regexp_matches({cell}, '[.,/]|[0-9]-') THEN {value} END)"
        odd_cell = f"min(CASE WHEN ({number}) IS NULL THEN left({value}, 40) END)"
        return f"row(MAP {{{counts}}}, {example}, {odd_cell})"

    def add(self, counts: dict[str, int], example: str | None, odd_cell: str | None) -> None:
        self.counts.update(counts)
        self.example, self.odd_cell = example or self.example, odd_cell or self.odd_cell

    def fitting(self) -> list[str]:
        return [name for name in self.readings if self.counts[name] == self.counts["values"] > 0]

    def choose(self, where: str, delimiter: str, mark: str | None) -> str | None:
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
        if best == POINT and COMMA in others:
            if not mark and ("," in example or ("." in example and delimiter == ";")):
                raise settle(
                    f"{where} has numbers such as {example}, "
                    "whose mark may be a decimal one or may group thousands",
                    *(flag("decimal_separator", character) for character in ".,"),
                )
            best = mark or POINT
        month_first = re.sub("%d(.)%m", r"%m\1%d", best)
        if best == SHORT_YEAR or (month_first != best and month_first in others):
            formats = ["%d/%m/%y", "%m/%d/%y"] if best == SHORT_YEAR else [best, month_first]
            option = "timestampformat" if " " in formats[0] else "dateformat"
            raise settle(
                f"{where} has dates such as {example}, in which the order of day and month is open",
                *(flag(option, repr(text)) for text in formats),
                f"{as_text} for text",
            )
        return apply(self.readings[best], VALUE)


def start_columns(file: CsvFile, names: list[str], readings: dict[str, str]) -> dict[str, Column]:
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
        name: Column({r: sql for r, sql in readings.items() if fit[r] or r in (POINT, COMMA)})
        for name, fit in zip(names, fits, strict=True)
    }


def survey(file: CsvFile, columns: Mapping[str, Column]) -> int:
    """Adds the whole file to `columns`, and returns its number of rows."""
    select = "".join(f", {column.aggregates(file.cells[name])}" for name, column in columns.items())
    query = f"SELECT count(*), count(*) FILTER ({file.filled}){select} FROM {file.table}"
    with file.query(query) as result:
        [(lines, rows, *found)] = result.fetchall()
    for column, aggregates in zip(columns.values(), found, strict=True):
        column.add(*aggregates)
    if lines > rows:
        message = f"{file.path}: rows with no value at all are left out: {lines - rows}"
        warnings.warn(message, stacklevel=2)
    return int(rows)


def choose_readings(file: CsvFile, columns: Mapping[str, Column]) -> dict[str, str | None]:
    # Columns that fit only one decimal mark settle it for the others, provided that they agree.
    fitting = [{POINT, COMMA}.intersection(column.fitting()) for column in columns.values()]
    marks = [mark for mark in (POINT, COMMA) if {mark} in fitting]
    mark = marks[0] if len(marks) == 1 else None
    return {
        name: column.choose(f"{file.path}: the column {name!r}", file.delimiter, mark)
        for name, column in columns.items()
    }
