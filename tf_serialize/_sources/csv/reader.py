"""Runs queries over one file with DuckDB's read_csv, and explains their errors."""

import contextlib
import copy
import glob
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from tf_serialize._base.ahead import read_ahead
from tf_serialize._base.text import counted, option
from tf_serialize._sources.csv import flag, not_utf8, settle
from tf_serialize._sources.csv.head import HEAD_BYTES, find_table
from tf_serialize._sources.csv.rows import is_spaced
from tf_serialize._sources.csv.text import LocalText, tidy_lines, with_first_emptied

# DuckDB knows the columns only by position, so these options reach it through `columns`.
_BY_NAME = ("names", "types", "columns", "all_varchar")
_OUR_OPTIONS = ("empty_rows",)
_BATCH_BYTES, _MAX_BATCH_ROWS = 8 << 20, 1 << 15


class LinesError(ValueError):
    """DuckDB cannot cut the file into rows of equal width."""


def configured(db: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    # That optimizer makes a join of `NOT IN`, and after a join the rows come in any order.
    db.execute("SET disabled_optimizers = 'in_clause'")
    return db


class CsvFile:
    """In SQL the columns are c0, c1 and so on, which keeps the header's text out of queries."""

    def __init__(
        self, db: duckdb.DuckDBPyConnection, text: LocalText, given: Mapping[str, Any]
    ) -> None:
        self.db, self._texts, self._given = db, [text], given
        self.path = path = text.name
        given = {**given, "encoding": text.encoding}
        with text.open() as file:
            head = find_table(path, file.read(HEAD_BYTES), given)
        self.delimiter, rows, self.passed_over, has_quote_above = head
        skip, first = rows[0]
        if has_quote_above:
            # DuckDB would take a quoted line end for no line, and so skip rows of the table.
            text.rewrite(lambda lines: with_first_emptied(lines, skip))
            given["encoding"] = text.encoding
        header = bool(given.get("header", True))
        self.sample = [row.cells for row in (rows[1:] if header else rows)]
        self.spaced = is_spaced(first)

        stated = dict(enumerate(given.get("names", ())))
        names = [stated.get(i, (header and c.strip()) or f"column{i}") for i, c in enumerate(first)]
        self.unnamed = {
            names[i] for i, c in enumerate(first) if header and not c.strip() and i not in stated
        }
        self.cells = {name: f"c{i}" for i, name in enumerate(names)}
        for name, count in Counter(names).items():
            if count > 1:
                raise settle(f"{path} has {count} columns named {name!r}", flag("names", "a,b,..."))
        types = given.get("types", {})
        self.types = dict(types if isinstance(types, Mapping) else zip(names, types, strict=False))
        if unknown := self.types.keys() - names:
            raise settle(f"{path} has no column {min(unknown)!r}", flag("types", "COLUMN:TYPE"))

        self.arguments = {
            "quote": '"',
            "escape": given.get("quote", '"'),
            "comment": "",
            "compression": text.compression or "none",
            "hive_partitioning": False,
            **{name: value for name, value in given.items() if name not in _BY_NAME + _OUR_OPTIONS},
            "auto_detect": False,
            "delim": self.delimiter,
            "skip": skip,
            "header": header,
            "columns": {cell: self.types.get(name, "VARCHAR") for name, cell in self.cells.items()},
        }
        named = "".join(f""", "{name}" = getvariable('csv')['{name}']""" for name in self.arguments)
        self.table = f"read_csv(getvariable('csv')['file path']{named})"
        # This is the condition for a row to be written. With one column, a blank line is a row.
        self.empty_rows = given.get("empty_rows", "keep" if len(names) == 1 else None)
        slow = f"trim(concat({', '.join(self.cells.values())})) != ''"
        filled = f"CASE WHEN ascii(c0::VARCHAR) BETWEEN 33 AND 126 THEN true ELSE {slow} END"
        self.filled = "true" if self.empty_rows == "keep" else filled
        # These options change what even the plainest cell may mean.
        self.is_plain = not given.keys() & {"thousands", "dateformat", "timestampformat"}

    @property
    def form(self) -> tuple[object, ...]:
        """One query can read files that have the same form. Their folder gives their partition."""
        return self.path.rpartition("/")[0], self.arguments, self.cells, self.spaced

    def followed_by(self, others: Sequence["CsvFile"]) -> "CsvFile":
        joined = copy.copy(self)
        joined._texts = [text for file in (self, *others) for text in file._texts]
        joined.path += f" and {counted(len(others), 'other file')}" if others else ""
        return joined

    def beside(self) -> "CsvFile":
        """Returns the file on another connection, for queries while one of its own is streamed."""
        other = copy.copy(self)
        other.db = configured(self.db.cursor())
        return other

    def batches(self, result: duckdb.DuckDBPyRelation) -> Iterator[pa.RecordBatch]:
        """Streams the result of a query, whose next batch is read while one is worked on."""
        sizes = [sum(map(len, row)) + 8 * len(row) for row in self.sample] or [1]
        rows = min(_BATCH_BYTES * len(sizes) // max(sum(sizes), 1) + 1, _MAX_BATCH_ROWS)
        return read_ahead(iter(result.to_arrow_reader(rows)))

    def tidied(self) -> "CsvFile":
        """Returns the file as it would be with one kind of line end, and regular empty lines."""
        marks = self.delimiter, self.arguments["quote"], self.arguments["escape"]
        (text,) = self._texts
        text.rewrite(lambda lines: tidy_lines(lines, *marks, len(self.cells)))
        given = {name: value for name, value in self._given.items() if name != "new_line"}
        return CsvFile(self.db, text, given)

    @contextlib.contextmanager
    def query(self, sql: str, *parameters: object) -> Iterator[duckdb.DuckDBPyRelation]:
        """The result must be fetched inside the `with` block, so that its errors are explained."""
        # The options travel in a variable, as DuckDB 1.5 does not stream a query with parameters.
        variable = {"file path": [glob.escape(text.path) for text in self._texts], **self.arguments}
        try:
            self.db.execute("SET VARIABLE csv = $1", [variable])
            yield self.db.sql(sql, params=parameters)
        # While a result is streamed, DuckDB's errors come through Arrow.
        except (duckdb.Error, OSError) as error:
            raise _explain(self.path, error) from None


def _explain(path: str, error: Exception) -> ValueError:
    """Keeps the cause from DuckDB's message, and replaces its advice with our options."""
    lines = re.split(r"\n\s*(?:Possible|Candidates|LINE |  file =)", str(error))[0].splitlines()
    cause = " ".join(line.strip()[:200] for line in lines if line.strip())
    flags = [flag("delim", "C"), flag("skip", "N"), flag("quote", "C")]
    if re.search("unicode|utf-8|encod(ed|ing)", cause, re.I):
        return not_utf8(f"{path}: {cause.rstrip('.')}")
    if isinstance(error, duckdb.BinderException):
        return ValueError(f"{path}: {option('csv_options')} is wrong: {cause}")
    if "Expected Number of Columns" in cause:
        flags.insert(0, f"{flag('null_padding', 'true')} for short lines")
    return LinesError(*settle(f"{path}: {cause.rstrip('.')}", *flags).args)
