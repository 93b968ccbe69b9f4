"""Reads CSV files as text, settles each column's type over all their rows, and streams them."""

from __future__ import annotations

import contextlib
import functools
import glob
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb
import pyarrow as pa

from tf_serialize._sources.arrow.partitions import Partitions
from tf_serialize._sources.arrow.source import Stream, naming, streams_source
from tf_serialize._sources.csv import flag, not_utf8, readings, settle
from tf_serialize._sources.csv.head import MISSING_NUMBERS, compression_of, read_head
from tf_serialize._sources.csv.readings import COMMA, DECORATED, POINT, Reading
from tf_serialize._sources.source import DataOptions, Source

_BATCH_ROWS = 1 << 15
_ALIASES = {
    **dict.fromkeys(("sep", "separator", "delimiter"), "delim"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "column_names": "names",
    "date_format": "dateformat",
    "timestamp_format": "timestampformat",
}
_VARIABLES = ("thousands", "dateformat", "timestampformat")
# The reader gets the columns by position, so these reach it through `columns`.
_BY_NAME = ("names", "types", "columns", "all_varchar")


def _normalize(options: Mapping[str, Any] | None) -> dict[str, Any]:
    given = {_ALIASES.get(name, name): value for name, value in (options or {}).items()}
    for name in given:
        if not re.fullmatch(r"[a-z_]+", name):
            raise ValueError(f"{name!r} is not an option of DuckDB's read_csv")
    if given.get("delim") == r"\t":
        given["delim"] = "\t"
    if "columns" in given:
        given = {"names": list(given["columns"]), "types": given["columns"]} | given
    return given


def _value(cell: str) -> str:
    """SQL for a cell of a column that is not text: trimmed, and NULL if it says so."""
    missing = ", ".join(f"'{text}'" for text in ("", *MISSING_NUMBERS))
    return f"CASE WHEN upper(trim({cell})) NOT IN ({missing}) THEN trim({cell}) END"


class _File:
    """The one call to the reader for a file. In SQL its columns are c0, c1 and so on."""

    def __init__(self, connection: Any, path: str, given: dict[str, Any]) -> None:
        self.connection, self.path = connection, path
        with naming(path):
            self.head = head = read_head(path, given)
        stated = list(given.get("names", ()))
        self.names = [
            stated[i] if i < len(stated) else name or f"column{i}"
            for i, name in enumerate(head.names)
        ]
        self.unnamed = {
            n
            for n, name in zip(self.names[len(stated) :], head.names[len(stated) :], strict=True)
            if not name and head.header
        }
        for name, count in Counter(self.names).items():
            if count > 1:
                raise settle(f"{path} has {count} columns named {name!r}", flag("names", "a,b,..."))
        types = given.get("types", {})
        self.types = dict(
            types if isinstance(types, Mapping) else zip(self.names, types, strict=False)
        )
        for name in self.types.keys() - self.names:
            raise ValueError(f"`types` names {name!r}, which is not a column of {path}")
        self.arguments = {
            "quote": '"',
            "escape": given.get("quote", '"'),
            "comment": "",
            "compression": compression_of(path) or "none",
            "hive_partitioning": False,
            **{name: value for name, value in given.items() if name not in _BY_NAME},
            "auto_detect": False,
            "delim": head.delimiter,
            "skip": head.skip,
            "header": head.header,
            "columns": {f"c{i}": self.types.get(n, "VARCHAR") for i, n in enumerate(self.names)},
        }
        # A row of bare delimiters is as blank as an empty line, unless there is only one column.
        cells = ", ".join(f"c{i}" for i in range(len(self.names)))
        self.filled = f"trim(concat({cells})) != ''" if len(self.names) > 1 else "true"

    def cell(self, name: str) -> str:
        return f"c{self.names.index(name)}"

    def query(self, select: str, where: str = "true") -> Any:
        named = "".join(f', "{name}" = ${name}' for name in self.arguments)
        return self.connection.sql(
            f"SELECT {select} FROM read_csv($path{named}) WHERE {where}",
            params={"path": glob.escape(self.path), **self.arguments},
        )

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            lines = re.split(r"\n\s*(?:Possible|Candidates|LINE |  file =)", str(error))[
                0
            ].splitlines()
            cause = " ".join(line.strip()[:200] for line in lines if line.strip())
            flags = [flag("delim", "C"), flag("skip", "N"), flag("quote", "C")]
            if re.search("unicode|utf-8|encod(ed|ing)", cause, re.I):
                raise not_utf8(f"{self.path}: {cause.rstrip('.')}") from None
            if isinstance(error, duckdb.BinderException):
                raise ValueError(f"{self.path}: `csv_options` is wrong: {cause}") from None
            if "Expected Number of Columns" in cause:
                flags.insert(0, f"{flag('null_padding', 'true')} for short lines")
            elif "state machine" in cause or "new line" in cause.lower():
                cause += " The file may mix kinds of line end"
                flags = [flag("strict_mode", "false")]
            raise settle(f"{self.path}: {cause.rstrip('.')}", *flags) from None


@dataclass
class _Column:
    """What the files hold in one column."""

    candidates: list[Reading]
    cells: int = 0  # Those that are not empty.
    values: int = 0  # Those that do not say "missing" either.
    fits: Counter[Reading] = field(default_factory=Counter)
    number_like: int = 0
    example: str = ""
    odd_cell: str | None = None

    @property
    def fitting(self) -> list[Reading]:
        return [r for r in self.candidates if self.values and self.fits[r] == self.values]


def _candidates(file: _File, names: list[str], possible: list[Reading]) -> dict[str, list[Reading]]:
    """Spares the whole-file pass the readings that a column's first value rules out."""
    firsts = []
    for index in map(file.names.index, names):
        cells = (row[index].strip() for row in file.head.sample if index < len(row))
        null = file.arguments.get("nullstr", [])
        blank = ("", *MISSING_NUMBERS, *map(str.upper, [null] if isinstance(null, str) else null))
        firsts.append(next((cell for cell in cells if cell.upper() not in blank), None))
    tests = ", ".join(f"v IS NULL OR ({reading.of('v')}) IS NOT NULL" for reading in possible)
    rows = file.connection.execute(f"SELECT {tests} FROM unnest($1::VARCHAR[]) t(v)", [firsts])
    return {
        name: [r for r, fits in zip(possible, row, strict=True) if fits or r.name in (POINT, COMMA)]
        for name, row in zip(names, rows.fetchall(), strict=True)
    }


def _survey(file: _File, columns: dict[str, _Column]) -> int:
    """Adds the file's counts to `columns`, and returns its number of rows."""
    parts = ["count(*)", f"count(*) FILTER ({file.filled})"]
    for name, column in columns.items():
        cell = file.cell(name)
        value = _value(cell)
        number = next(r for r in column.candidates if r.name in (POINT, COMMA)).of(value)
        marked = f"CASE WHEN regexp_matches({cell}, '[.,/-]') THEN {value} END"
        parts += [f"count({cell})", f"count({value})", f"min({marked})"]
        parts.append(f"min(CASE WHEN ({number}) IS NULL THEN left({value}, 40) END)")
        parts.append(
            f"count(CASE WHEN NOT starts_with({cell}, '0') THEN {DECORATED.of(value)} END)"
        )
        parts += [f"count({reading.of(value)})" for reading in column.candidates]
    with file.explaining():
        results = iter(file.query(", ".join(parts)).fetchall()[0])
    lines, rows = next(results), next(results)
    for column in columns.values():
        column.cells += next(results)
        column.values += next(results)
        column.example = next(results) or column.example
        column.odd_cell = next(results) or column.odd_cell
        column.number_like += next(results)
        column.fits.update({reading: next(results) for reading in column.candidates})
    if lines > rows:
        warnings.warn(
            f"{file.path}: rows with no value at all are left out: {lines - rows}", stacklevel=2
        )
    return int(rows)


def _choose(file: _File, columns: dict[str, _Column]) -> dict[str, Reading | None]:
    mark = readings.decimal_mark([[r.name for r in c.fitting] for c in columns.values()])
    chosen = {}
    for name, column in columns.items():
        where = f"{file.path}: the column {name!r}"
        chosen[name] = readings.choose(
            where, column.fitting, column.example, file.head.delimiter, mark
        )
        if (
            chosen[name] is None
            and 2 * max(column.number_like, *column.fits.values()) >= column.values > 0
        ):
            warnings.warn(
                f"{where} is stored as text: much of it looks like numbers or dates, but not all "
                f"of it reads as such (one cell is {column.odd_cell!r}). {flag('nullstr', 'TEXT')} "
                f"makes a cell missing, and {flag('types', 'COLUMN:VARCHAR')} accepts text",
                stacklevel=2,
            )
    return chosen


def _stream(file: _File, names: list[str], chosen: Mapping[str, Reading | None]) -> Stream:
    def expression(name: str) -> str:
        cell, reading = file.cell(name), chosen.get(name)
        if reading:
            return reading.of(_value(cell))
        if file.types.get(name, "VARCHAR").upper() != "VARCHAR":
            return cell
        return f"nullif({f'ltrim({cell})' if file.head.spaced else cell}, '')"

    select = ", ".join(f"{expression(name)} AS r{i}" for i, name in enumerate(names))

    def read(where: str, _: list[str]) -> Iterator[pa.RecordBatch]:
        with file.explaining():
            for batch in file.query(select, where).to_arrow_reader(_BATCH_ROWS):
                yield batch.rename_columns(names)

    with file.explaining():
        types = file.query(select, "false").to_arrow_table().schema.types
    return Stream(
        file.path, pa.schema(zip(names, types, strict=True)), functools.partial(read, file.filled)
    )


def csv_source(paths: Sequence[str], partitions: Partitions, options: DataOptions) -> Source:
    given = _normalize(options.csv_options)
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": ""}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    for name in given.keys() & _VARIABLES:
        connection.execute(f"SET VARIABLE {name} = $1", [given[name]])
    first, *_ = files = [_File(connection, path, given) for path in paths]
    options.check_columns([*first.names, *partitions.columns])
    names = options.top_level(first.names)
    for file in files:
        for name in set(names).symmetric_difference(options.top_level(file.names)):
            raise ValueError(
                f"only one of {first.path} and {file.path} has the column {name!r}; choose the "
                "ones that they share with `columns`"
            )
    untyped = (
        [] if given.get("all_varchar") else [name for name in names if name not in first.types]
    )
    with first.explaining():
        found = _candidates(first, untyped, readings.all_readings(first.head.delimiter, given))
    columns = {name: _Column(candidates) for name, candidates in found.items()}
    count = sum(_survey(file, columns) for file in files)
    chosen = _choose(first, columns)
    # A delimiter at the end of each line makes a column with neither name nor values.
    names = [n for n in names if n not in first.unnamed or n not in columns or columns[n].cells]
    streams = [_stream(file, names, chosen) for file in files]
    return streams_source(partitions.added_to(streams), options, count)
