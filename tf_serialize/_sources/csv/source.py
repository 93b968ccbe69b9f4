"""Settles the type of each column of CSV files, and streams their rows."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tf_serialize._base.text import counted, option
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Redo, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.dtypes import DType
from tf_serialize._sources.arrow.partitions import Partitions
from tf_serialize._sources.arrow.source import Stream, streams_source
from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.cells import no_cells
from tf_serialize._sources.csv.columns import Column, choose_readings, start_columns, warn_of_text
from tf_serialize._sources.csv.conversion import Conversion, Plan
from tf_serialize._sources.csv.database import Database
from tf_serialize._sources.csv.file import CsvFile
from tf_serialize._sources.csv.readings import all_readings
from tf_serialize._sources.csv.survey import Survey

_ALIASES = {
    **dict.fromkeys(("sep", "separator", "delimiter"), "delim"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "column_names": "names",
    "maximum_line_size": "max_line_size",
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
    given |= {name: "" for name in ("quote", "escape", "comment") if given.get(name, "") is None}
    if given.get("delim") == r"\t":
        given["delim"] = "\t"
    if given.get("thousands") in (".", ","):
        given.setdefault("decimal_separator", "," if given["thousands"] == "." else ".")
    if "columns" in given:
        given = {"names": list(given["columns"]), "types": given["columns"]} | given
    return given


def _warn_of_passed_over(files: Sequence[CsvFile], num_empty: Mapping[CsvFile, int]) -> None:
    """Warns of skipped title lines and empty rows, once for each kind across all the files."""
    if titled := [file for file in files if file.passed_over]:
        first, *others = titled
        more = f", and likewise in {counted(len(others), 'other file')}" if others else ""
        warnings.warn(
            f"{first.path}: passed over {counted(len(first.passed_over), 'line')} above the header "
            f"in line {first.skip + 1}, beginning with {first.passed_over[0][:60]!r}"
            f"{more}. {flag('skip', 'N')} says how many lines are above the header",
            stacklevel=2,
        )
    if holed := [file for file in num_empty if not file.empty_rows]:
        count = sum(num_empty[file] for file in holed)
        warnings.warn(
            f"{holed[0].path}{' and others' if holed[1:] else ''}: passed over "
            f"{counted(count, 'row')} with delimiters but no value. {flag('empty_rows', 'keep')} "
            f"writes such rows with every value missing, and {flag('empty_rows', 'skip')} leaves "
            "them out without this warning",
            stacklevel=2,
        )


def _shared_names(files: Sequence[CsvFile], options: DataOptions) -> list[str]:
    first, names = files[0], options.top_level(files[0].cells)
    for file in files:
        if odd := set(names).symmetric_difference(options.top_level(file.cells)):
            raise ValueError(
                f"only one of {first.path} and {file.path} has the column {min(odd)!r}; choose the "
                f"ones that they share with {option('columns')}"
            )
    return names


class _Tables:
    """The files of all the splits. A column has one type in them all."""

    def __init__(
        self,
        splits: Sequence[Sequence[FilePath]],
        options: DataOptions,
        partitions: Sequence[Partitions] = (),
    ) -> None:
        self._options, self._partitions, given = (
            options,
            partitions,
            _normalize(options.csv_options),
        )
        self._splits = [[CsvFile(path, given) for path in paths] for paths in splits]
        for files, added in zip(self._splits, partitions, strict=False):
            options.check_columns([*files[0].cells, *added.columns])
        self._files, self._database = list(itertools.chain(*self._splits)), Database(given)
        self._known = {**options.results, **options.earlier, **options.schema.features}
        self._columns: dict[str, Column] = {}
        self._names = [_shared_names(files, options) for files in self._splits]
        readings = all_readings({file.delimiter for file in self._files}, given)
        self.surveys = [
            Survey(files, self._untyped(files[0], names, readings), self._database)
            for files, names in zip(self._splits, self._names, strict=True)
        ]

    def _untyped(
        self, file: CsvFile, names: list[str], readings: dict[str, str]
    ) -> dict[str, Column]:
        """Returns the columns of a split whose types must be found."""
        options = self._options
        # What is declared or stored as text must keep its spelling, such as the 0 of 1.50.
        typed = {*file.types, *(key for key, f in self._known.items() if f.dtype is DType.string)}
        untyped = [] if file.given.get("all_varchar") else [n for n in names if n not in typed]
        floats = {key: f for key, f in options.results.items() if f.dtype is DType.float64}
        declared = {key: f.dtype for key, f in {**floats, **options.schema.features}.items()}
        new = [name for name in untyped if name not in self._columns]
        self._columns |= start_columns(file, new, readings, declared, self._database)
        return {name: self._columns[name] for name in untyped}

    def plans(self) -> list[Plan]:
        """Returns each split's plan, from what the surveys have seen so far."""
        chosen, options, plans = choose_readings(self._files[0], self._columns), self._options, []
        as_json = {
            k for k, f in {**options.earlier, **options.schema.features}.items() if f.is_json
        }
        for files, names, survey in zip(self._splits, self._names, self.surveys, strict=True):
            counts = survey.tally.own
            # A delimiter at the end of each line makes a column with no name and no cells.
            empty = {name for name in files[0].unnamed & counts.keys() if not counts[name]["cells"]}
            vacant = {name for name in self._known.keys() & counts if not counts[name]["values"]}
            own = {name: chosen.get(name) for name in names if name not in empty}
            plans.append(Plan(own, vacant, as_json))
        return plans

    def final_plans(self) -> list[Plan]:
        for survey in self.surveys:
            survey.finish()
        empty = {file: count for each in self.surveys for file, count in each.num_empty.items()}
        _warn_of_passed_over(self._files, empty)
        warn_of_text(self._files[0], self._columns)
        return self.plans()

    def streams(self, split: int, plan: Plan) -> list[Stream]:
        survey = self.surveys[split]

        def stream(group: int, files: list[CsvFile]) -> Stream:
            first, *others = files
            name = first.path + (f" and {counted(len(others), 'other file')}" if others else "")
            convert = Conversion(first, plan, self._database)
            schema = convert(no_cells(first, self._database)).schema
            return Stream(name, schema, lambda _: survey.read(group, convert))

        return list(itertools.starmap(stream, enumerate(survey.groups)))

    def source(self, split: int, plan: Plan) -> Source:
        survey = self.surveys[split]
        firsts = list(itertools.accumulate(map(len, survey.groups[:-1]), initial=0))
        streams = self._partitions[split].added_to(self.streams(split, plan), firsts)
        return streams_source(streams, self._options, survey.num_rows)


def _in_one_pass(tables: _Tables) -> Source:
    """Writes with the types that the first batch shows, and surveys the others on the way.

    If those show other types, all is written again.
    """
    tables.surveys[0].begin()
    (guess,) = tables.plans()
    source = tables.source(0, guess)

    def write(writer: NativeWriter) -> Outcome:
        outcome: Outcome = None
        # An error may come from a wrong guess. If not, the second try raises it again.
        with contextlib.suppress(ValueError, TypeError):
            outcome = source.write(writer)
        (plan,) = tables.final_plans()
        return outcome if outcome and plan == guess else Redo(lambda _: tables.source(0, plan))

    return Source(write)


def csv_tables(
    paths: Sequence[FilePath], beside: Sequence[FilePath], options: DataOptions
) -> list[pa.Table]:
    """Reads files whole, each of which lies in a folder of its own.

    The files `beside` them may have other columns, and only help to choose the types.
    """
    tables = _Tables([paths, *([path] for path in beside)], options)
    streams = tables.streams(0, tables.final_plans()[0])
    return [pa.Table.from_batches(s.read(s.schema.names), s.schema) for s in streams]


def csv_sources(
    splits: Sequence[Sequence[FilePath]], partitions: Sequence[Partitions], options: DataOptions
) -> list[Source]:
    """Returns a source for each split's files."""
    tables = _Tables(splits, options, partitions)
    # A wrong guess cannot be undone once `map` or a shared schema has seen it.
    if len(splits) == 1 and not (options.map or options.shared_growth):
        with contextlib.suppress(ValueError, TypeError):
            return [_in_one_pass(tables)]
    return list(itertools.starmap(tables.source, enumerate(tables.final_plans())))
