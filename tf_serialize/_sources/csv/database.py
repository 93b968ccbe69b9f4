"""Runs DuckDB's queries, and explains their errors."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
import pyarrow as pa

from tf_serialize._base.text import option
from tf_serialize._sources.csv import flag, not_utf8, settle

# The readings find these options in the SQL variable `csv`.
READING_OPTIONS = ("thousands", "dateformat", "timestampformat")


class Database:
    """An in-memory DuckDB database, on which any thread may run queries."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._db = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": ""}
        )
        self._db.execute("SET GLOBAL TimeZone = 'UTC'")
        # That optimizer makes a join of `NOT IN`, and after a join the rows come in any order.
        self._db.execute("SET disabled_optimizers = 'in_clause'")
        self._options = {name: given[name] for name in READING_OPTIONS if name in given}

    @contextlib.contextmanager
    def connection(self, cells: pa.Table | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
        """Gives a connection on which the given table is registered as `cells`."""
        with self._db.cursor() as connection:
            connection.execute("SET enable_progress_bar = false")
            if self._options:
                connection.execute("SET VARIABLE csv = $1", [self._options])
            if cells is not None:
                connection.register("cells", cells)
            yield connection


@contextlib.contextmanager
def explaining(path: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise explained(path, error, str(error)) from None


def explained(path: str, error: duckdb.Error, message: str) -> ValueError:
    """Keeps the cause from DuckDB's message, and replaces its advice with our options."""
    lines = re.split(r"\n\s*(?:Possible|Candidates|LINE |  file =)", message)[0].splitlines()
    cause = " ".join(line.strip()[:200] for line in lines if line.strip())
    flags = [flag("delim", "C"), flag("skip", "N"), flag("quote", "C")]
    if re.search("unicode|utf-8|encod(ed|ing)", cause, re.I):
        return not_utf8(f"{path}: {cause.rstrip('.')}")
    if isinstance(error, duckdb.BinderException):
        return ValueError(f"{path}: {option('csv_options')} is wrong: {cause}")
    if "Expected Number of Columns" in cause:
        flags.insert(0, f"{flag('null_padding', 'true')} for short lines")
    return settle(f"{path}: {cause.rstrip('.')}", *flags)
