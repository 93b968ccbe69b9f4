"""The columns that metadata.csv or metadata.jsonl gives the files of a media folder."""

from __future__ import annotations

import abc
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tf_serialize._base.optional import require
from tf_serialize._base.text import option
from tf_serialize._columns.options import DataOptions
from tf_serialize._find import kinds
from tf_serialize._find.contents import Contents
from tf_serialize._find.search import Entry
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources.batch import Batch
from tf_serialize._sources.json_lines import json_blocks
from tf_serialize._sources.rows import Block, Row, naming_rows
from tf_serialize._sources.sink import Columns, Sink

_KEY = "file_name"


def is_metadata(entry: Entry) -> bool:
    return kinds.is_metadata(entry.path.name)


class Metadata(abc.ABC):
    """The rows of one or more tables.

    Attributes:
      origins: for each row, its table, and what messages call the row.
      order: for each image or sound, the number of its row.
    """

    def __init__(self) -> None:
        self.origins: list[tuple[Entry, str]] = []
        self.order: list[int] = []

    @abc.abstractmethod
    def pop(self, column: str) -> list[Value]:
        """Removes a column, and returns its values. A row that lacks it has None."""

    @abc.abstractmethod
    def append(
        self,
        sink: Sink,
        writer: NativeWriter,
        files: slice,
        features: Mapping[str, Feature],
        columns: Columns,
    ) -> None:
        """Writes the rows of these files, together with the files' own columns."""

    def yield_label(self, labels: Sequence[int], names: Sequence[str]) -> None:
        """Lets the class folders give the label, which a column of that name must agree with."""
        own = self.pop("label")
        for row, label in zip(self.order, labels, strict=True):
            name = names[label] if label >= 0 else None
            # Beside folders that are named by numbers, a number is a name and not a position.
            number = int(name) if name and name.isdecimal() else label
            if own[row] not in (None, name, number):
                raise ValueError(
                    f"{self.origins[row][1]}: the label is {own[row]!r}, but the file's folder "
                    f"gives the class {name!r}. Either may be meant. Rename the column to keep both"
                )


class _JsonMetadata(Metadata):
    def __init__(self, tables: Sequence[Entry]) -> None:
        super().__init__()
        self._rows: list[Row] = []
        for table in tables:
            first = len(self._rows)
            for block in json_blocks(table.path):
                self._rows += block.rows
            count = len(self._rows) - first
            self.origins += [(table, f"{table.path}, row {n + 1}") for n in range(count)]

    def pop(self, column: str) -> list[Value]:
        return [row.pop(column, None) for row in self._rows]

    def append(
        self,
        sink: Sink,
        writer: NativeWriter,
        files: slice,
        features: Mapping[str, Feature],
        columns: Columns,
    ) -> None:
        order = self.order[files]
        rows = [self._rows[number] for number in order]
        with naming_rows(sink, lambda: Block(rows, lambda row: self.origins[order[row]][1])):
            batch = Batch.observed(rows, sink, "the metadata", are_rows=True)
            own = batch.columns(range(len(rows)))
            sink.append(writer, {**features, **batch.seen.features}, {**columns, **own}, len(rows))


class _CsvMetadata(Metadata):
    def __init__(
        self, tables: Sequence[Entry], beside: Sequence[Entry], options: DataOptions
    ) -> None:
        """The tables `beside` these, of other splits, have a say in the columns' types."""
        super().__init__()
        require("pyarrow", "reading metadata.csv")
        require("duckdb", "reading metadata.csv")
        import pyarrow as pa

        from tf_serialize._sources.csv.source import csv_tables

        if options.columns is not None:
            options = replace(options, columns=(*options.columns, _KEY))
        read = csv_tables([t.path for t in tables], [t.path for t in beside], options)
        for table, own in zip(tables, read, strict=True):
            self.origins += [(table, f"{table.path}, row {n + 1}") for n in range(len(own))]
        self._table = pa.concat_tables(read).combine_chunks()

    def pop(self, column: str) -> list[Value]:
        if column not in self._table.column_names:
            return [None] * len(self.origins)
        values: list[Value] = self._table[column].to_pylist()
        self._table = self._table.drop_columns(column)
        return values

    def append(
        self,
        sink: Sink,
        writer: NativeWriter,
        files: slice,
        features: Mapping[str, Feature],
        columns: Columns,
    ) -> None:
        from tf_serialize._sources.arrow.source import observed_columns

        order = self.order[files]
        if self._table.num_columns:
            (batch,) = self._table.take(order).combine_chunks().to_batches()
            own_features, own = observed_columns(sink, "metadata.csv", batch)
            features, columns = {**features, **own_features}, {**columns, **own}
        sink.append(writer, features, columns, len(order))


def _folders_above(entries: Sequence[Entry]) -> set[tuple[str, ...]]:
    folders = {entry.parts[:-1] for entry in entries}
    return {folder[:depth] for folder in folders for depth in range(len(folder) + 1)}


def _files_named(
    metadata: Metadata, folder: Contents, advice: str
) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yields each row's file and number. A name is only looked up, and never opened."""
    found = {entry.parts for entry in folder.whole or folder.entries}
    for row, name in enumerate(metadata.pop(_KEY)):
        table, where = metadata.origins[row]
        if not isinstance(name, str) or not name:
            raise ValueError(f"{where}: it has no {_KEY} to say which file it is for. {advice}")
        parts = (*table.parts[:-1], *name.split("/"))
        if parts not in found:
            tidy = posixpath.normpath(name.replace("\\", "/"))
            if re.match(r"/|[A-Za-z]:/|\.\.(/|\Z)", tidy):
                raise ValueError(
                    f"{where}: the {_KEY} {name!r} must be a path from the table's folder, and "
                    "cannot leave it"
                )
            parts = (*table.parts[:-1], *tidy.split("/"))
        if parts not in found:
            raise ValueError(
                f"{where}: there is no {folder.kind} file {name!r} in {table.path.parent}. Add "
                f"the file, or remove the row. {advice}"
            )
        yield parts, row


def _read(tables: Sequence[Entry], beside: Sequence[Entry], options: DataOptions) -> Metadata:
    by_kind = {kinds.kind_by_name(table.path.name): table.path for table in tables}
    if len(by_kind) > 1:
        raise ValueError(
            f"either {by_kind[kinds.CSV]} or {by_kind[kinds.JSON]} may give the columns. Keep "
            "tables of one kind"
        )
    if kinds.JSON in by_kind:
        return _JsonMetadata(tables)
    beside = [table for table in beside if kinds.kind_by_name(table.path.name) == kinds.CSV]
    return _CsvMetadata(tables, beside, options)


def metadata_of(folder: Contents, options: DataOptions) -> Metadata | None:
    """Returns a row for each of the files, or None if no table describes any of them."""
    medium, tables = folder.kind, list(filter(is_metadata, folder.others))
    if not any(kinds.kind_by_name(table.path.name) == kinds.CSV for table in tables):
        options.refuse(f"{medium} files", "csv_options")
    if not tables or {c.partition("/")[0] for c in options.columns or ()} == {medium}:
        return None
    # The tables of other splits may have other columns. One that is in no split is still checked.
    of_others = _folders_above(folder.whole) - _folders_above(folder.entries)
    beside = [table for table in tables if table.parts[:-1] in of_others]
    tables = [table for table in tables if table.parts[:-1] not in of_others]
    if not tables:
        return None
    metadata = _read(tables, beside, options)
    advice = f"To leave the metadata out, ask for only {medium!r} with {option('columns')}"
    rows: dict[tuple[str, ...], int] = {}
    for parts, row in _files_named(metadata, folder, advice):
        if rows.setdefault(parts, row) != row:
            raise ValueError(
                f"{'/'.join(parts)} has two rows: {metadata.origins[rows[parts]][1]} and "
                f"{metadata.origins[row][1]}. Make them one, with lists in a metadata.jsonl"
            )
    for key in (medium, "path") if medium == kinds.DOCUMENTS else (medium,):
        if any(value is not None for value in metadata.pop(key)):
            raise ValueError(f"{tables[0].path} has a column {key!r}, as the files do. Rename it")
    lacking = [entry for entry in folder.entries if entry.parts not in rows]
    # A table at the top may leave out a whole split, whose answers are not known.
    if rows and len(lacking) == len(folder.entries):
        return None
    if lacking:
        raise ValueError(
            f"{lacking[0].path} has no row in {tables[0].path.name}. Add one, which needs only "
            f"the {_KEY}, or remove the file. {advice}"
        )
    metadata.order = [rows[entry.parts] for entry in folder.entries]
    return metadata
