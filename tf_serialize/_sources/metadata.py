"""The columns that metadata.csv or metadata.jsonl gives the files of a media folder."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence

from tf_serialize._columns.options import DataOptions
from tf_serialize._find import kinds
from tf_serialize._find.search import Entry
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources.batch import Batch
from tf_serialize._sources.json_lines import json_blocks
from tf_serialize._sources.rows import Block, Row, naming_rows
from tf_serialize._sources.sink import Columns, Sink


def is_metadata(entry: Entry) -> bool:
    return kinds.is_metadata(entry.path.name)


class Metadata(abc.ABC):
    """The rows of one or more tables.

    Attributes:
      origins: for each row, its table, and what messages call the row.
      order: for each row that is written, its number among these.
    """

    def __init__(self) -> None:
        self.origins: list[tuple[Entry, str]] = []
        self.order: list[int] = []

    @abc.abstractmethod
    def names(self) -> list[str]:
        """Returns the columns that any row still has."""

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
        """Removes the column `label`, and checks that it agrees with the class folders."""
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

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self._rows for name in row))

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
        """Reads `tables`. Those of other splits, `beside`, also count for the columns' types."""
        super().__init__()
        import pyarrow as pa

        from tf_serialize._sources.csv.source import csv_tables

        read = csv_tables([t.path for t in tables], [t.path for t in beside], options)
        for table, own in zip(tables, read, strict=True):
            self.origins += [(table, f"{table.path}, row {n + 1}") for n in range(len(own))]
        self._table = pa.concat_tables(read).combine_chunks()

    def names(self) -> list[str]:
        return list(self._table.column_names)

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


def read_tables(tables: Sequence[Entry], beside: Sequence[Entry], options: DataOptions) -> Metadata:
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
