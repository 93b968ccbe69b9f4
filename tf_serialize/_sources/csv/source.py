"""Reads CSV files twice: once to settle the type of each column, and once to stream the rows."""

import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from tf_serialize._base.text import counted, option
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.dtypes import DType
from tf_serialize._sources.arrow.partitions import Partitions
from tf_serialize._sources.arrow.source import Stream, streams_source
from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.columns import Column, choose_readings, start_columns
from tf_serialize._sources.csv.reader import CsvFile, LinesError, configured
from tf_serialize._sources.csv.readings import all_readings, apply
from tf_serialize._sources.csv.survey import survey
from tf_serialize._sources.csv.text import LocalText

_ALIASES = {
    **dict.fromkeys(("sep", "separator", "delimiter"), "delim"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "column_names": "names",
    "date_format": "dateformat",
    "timestamp_format": "timestampformat",
}


def _normalize(options: Mapping[str, Any] | None) -> dict[str, Any]:
    given = {_ALIASES.get(name, name): value for name, value in (options or {}).items()}
    for name in given:
        if not re.fullmatch(r"[a-z_]+", name):  # The name of an option becomes part of the SQL.
            raise ValueError(f"{name!r} is not an option of DuckDB's read_csv")
    if given.get("empty_rows", "keep") not in ("keep", "skip"):
        choices = (flag("empty_rows", choice) for choice in ("keep", "skip"))
        raise settle(f"empty_rows cannot be {given['empty_rows']!r}", *choices)
    if given.get("delim") == r"\t":
        given["delim"] = "\t"
    if given.get("thousands") in (".", ","):
        given.setdefault("decimal_separator", "," if given["thousands"] == "." else ".")
    if "columns" in given:
        given = {"names": list(given["columns"]), "types": given["columns"]} | given
    return given


class _Group(NamedTuple):
    file: CsvFile
    num_files: int
    num_rows: int
    num_empty: int  # Rows with delimiters but no value, which are left out.


def _surveyed(files: Sequence[CsvFile], columns: Mapping[str, Column]) -> list[_Group]:
    """A query costs more than a small file does, so one reads them all unless that fails."""
    joined = files[0].followed_by(files[1:])
    try:
        return [_Group(joined, len(files), *survey(joined, columns))]
    except ValueError as error:
        if len(files) == 1 and not isinstance(error, LinesError):
            raise
    if len(files) == 1:
        tidy = joined.tidied()
        return [_Group(tidy, 1, *survey(tidy, columns))]
    half = len(files) // 2
    return _surveyed(files[:half], columns) + _surveyed(files[half:], columns)


def _warn_of_passed_over(files: Sequence[CsvFile], groups: Sequence[_Group]) -> None:
    """Gives one warning for each kind of line, however many files have it."""
    if titled := [file for file in files if file.passed_over]:
        first, *others = titled
        more = f", and likewise in {counted(len(others), 'other file')}" if others else ""
        warnings.warn(
            f"{first.path}: passed over {counted(len(first.passed_over), 'line')} above the header "
            f"in line {first.arguments['skip'] + 1}, beginning with {first.passed_over[0][:60]!r}"
            f"{more}. {flag('skip', 'N')} says how many lines are above the header",
            stacklevel=2,
        )
    if holed := [group for group in groups if group.num_empty and not group.file.empty_rows]:
        count = sum(group.num_empty for group in holed)
        warnings.warn(
            f"{holed[0].file.path}{' and others' if holed[1:] else ''}: passed over "
            f"{counted(count, 'row')} with delimiters but no value. {flag('empty_rows', 'keep')} "
            f"writes such rows with every value missing, and {flag('empty_rows', 'skip')} leaves "
            "them out without this warning",
            stacklevel=2,
        )


def _stream(
    group: _Group,
    names: list[str],
    chosen: Mapping[str, str | None],
    vacant: set[str],
    as_json: set[str],
) -> Stream:
    """The `vacant` columns have no value, and so get no type. The cells of some are JSON."""
    file, filled = group.file, group.file.filled if group.num_empty else "true"

    def typed(name: str, column: pa.Array) -> pa.Array:
        if name in as_json:
            return column.cast(pa.string()).cast(pa.json_())
        return pa.nulls(len(column)) if name in vacant else column

    def expression(name: str) -> str:
        if file.types.get(name, "VARCHAR").upper() != "VARCHAR" and not chosen.get(name):
            return file.cells[name]
        text = "nullif(ltrim({v}), '')" if file.spaced else "nullif({v}, '')"
        return apply(chosen.get(name) or text, file.cells[name])

    select = ", ".join(f"{expression(name)} AS r{i}" for i, name in enumerate(names))

    def named(batch: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
        columns = zip(names, batch.columns, strict=True)
        return batch.from_pydict({name: typed(name, column) for name, column in columns})

    def read(_: list[str]) -> Iterator[pa.RecordBatch]:
        with file.query(f"SELECT {select} FROM {file.table} WHERE {filled}") as result:
            yield from map(named, file.batches(result))

    with file.query(f"SELECT {select} FROM {file.table} WHERE false") as result:
        return Stream(file.path, named(result.to_arrow_table()).schema, read)


def _opened(splits: Sequence[Sequence[FilePath]], options: DataOptions) -> list[list[CsvFile]]:
    given = _normalize(options.csv_options)
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    configured(db)
    encoding = given.get("encoding")
    return [[CsvFile(db, LocalText(path, encoding), given) for path in paths] for paths in splits]


def _shared_names(files: Sequence[CsvFile], options: DataOptions) -> list[str]:
    first, names = files[0], options.top_level(files[0].cells)
    for file in files:
        if odd := set(names).symmetric_difference(options.top_level(file.cells)):
            raise ValueError(
                f"only one of {first.path} and {file.path} has the column {min(odd)!r}; choose the "
                f"ones that they share with {option('columns')}"
            )
    return names


class _Split(NamedTuple):
    """The surveyed files of one split. No group has files of two folders."""

    groups: list[_Group]
    names: list[str]
    vacant: set[str]  # These columns have no value here.


def _surveyed_split(
    files: Sequence[CsvFile],
    columns: dict[str, Column],
    readings: dict[str, str],
    options: DataOptions,
) -> _Split:
    """Adds what the files hold to `columns`, which all the splits share."""
    first, names = files[0], _shared_names(files, options)
    # What is declared or stored as text must keep its spelling, such as the 0 of 1.50.
    known = {**options.results, **options.earlier, **options.schema.features}
    typed = {*first.types, *(key for key, f in known.items() if f.dtype is DType.string)}
    is_all_text = _normalize(options.csv_options).get("all_varchar")
    untyped = [] if is_all_text else [name for name in names if name not in typed]
    floats = {key: f for key, f in options.results.items() if f.dtype is DType.float64}
    declared = {key: f.dtype for key, f in {**floats, **options.schema.features}.items()}
    columns |= start_columns(first, [n for n in untyped if n not in columns], readings, declared)
    own = {name: columns[name] for name in untyped}
    before = {name: column.counts.copy() for name, column in own.items()}
    alike = (list(group) for _, group in itertools.groupby(files, lambda file: file.form))
    groups = [group for each in alike for group in _surveyed(each, own)]
    added = {name: column.counts - before[name] for name, column in own.items()}
    # A delimiter at the end of each line makes a column with no name and no cells.
    empty = first.unnamed & {name for name, counts in added.items() if not counts["cells"]}
    vacant = {name for name, counts in added.items() if name in known and not counts["values"]}
    return _Split(groups, [name for name in names if name not in empty], vacant)


def _streams(
    splits: Sequence[Sequence[CsvFile]], options: DataOptions
) -> list[tuple[list[Stream], list[_Group]]]:
    """Returns a stream for each group of each split's files. A column has one type in them all."""
    files, columns = list(itertools.chain(*splits)), dict[str, Column]()
    readings = all_readings({file.delimiter for file in files}, _normalize(options.csv_options))
    surveyed = [_surveyed_split(own, columns, readings, options) for own in splits]
    _warn_of_passed_over(files, [group for split in surveyed for group in split.groups])
    chosen = choose_readings(files[0], columns)
    as_json = {
        key for key, f in {**options.earlier, **options.schema.features}.items() if f.is_json
    }
    return [
        ([_stream(group, names, chosen, vacant, as_json) for group in groups], groups)
        for groups, names, vacant in surveyed
    ]


def csv_tables(
    paths: Sequence[FilePath], beside: Sequence[FilePath], options: DataOptions
) -> list[pa.Table]:
    """Reads files whole, each of which lies in a folder of its own.

    The files `beside` them may have other columns, and only help to choose the types.
    """
    streams, _ = _streams(_opened([paths, *([path] for path in beside)], options), options)[0]
    return [pa.Table.from_batches(s.read(s.schema.names), s.schema) for s in streams]


def csv_sources(
    splits: Sequence[Sequence[FilePath]], partitions: Sequence[Partitions], options: DataOptions
) -> list[Source]:
    """Returns a source for each split's files."""
    opened, sources = _opened(splits, options), []
    for files, added in zip(opened, partitions, strict=True):
        options.check_columns([*files[0].cells, *added.columns])
    for (streams, groups), added in zip(_streams(opened, options), partitions, strict=True):
        firsts = list(itertools.accumulate((group.num_files for group in groups[:-1]), initial=0))
        count = sum(group.num_rows for group in groups)
        sources.append(streams_source(added.added_to(streams, firsts), options, count))
    return sources
