"""The columns that folders named `key=value` stand for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa

from tf_serialize._schema.structure import Value
from tf_serialize._sources.arrow.source import Stream

_NULL = "__HIVE_DEFAULT_PARTITION__"
# A leading zero marks a code, as it does in CSV.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def _named_in(path: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for key, text in re.findall(r"([^/=]+)=([^/]*)/", path):
        if texts.setdefault(unquote(key), unquote(text)) != unquote(text):
            raise ValueError(f"the folders of {path} give {key!r} two values; rename one of them")
    return texts


def _spells(text: str, value: Value) -> bool:
    """Whether a folder's text stands for this value, as 01 does for 1."""
    if str(value) == text:
        return True
    with contextlib.suppress(pa.ArrowException, OverflowError):
        return str(pa.scalar(text).cast(pa.scalar(value).type).as_py()) == str(value)
    return False


class Partitions:
    def __init__(self, paths: Sequence[str], of_all_splits: Iterable[str]) -> None:
        self._paths = paths
        self._texts = found = [_named_in(path) for path in paths]
        as_text = {
            name
            for path in of_all_splits
            for name, text in _named_in(path).items()
            if text != _NULL and not _INTEGER.fullmatch(text)
        }
        self.columns: dict[str, pa.Array] = {}  # With a value for each path.
        for name in dict.fromkeys(name for values in found for name in values):
            texts = [None if values.get(name) == _NULL else values.get(name) for values in found]
            numeric = name not in as_text
            self.columns[name] = pa.array(texts, pa.string()).cast("int64" if numeric else "string")

    def _check(self, number: int, name: str, value: Value) -> None:
        """Refuses a value in a file's own column that differs from what its folder's name says."""
        text = self._texts[number].get(name, _NULL)
        if text != _NULL and not _spells(text, value):
            raise ValueError(
                f"the column {name!r} of {self._paths[number]} holds {value!r}, but its folder "
                f"says {text!r}; rename the folder or the column"
            )

    def added_to_row(self, number: int, row: dict[str, Value]) -> dict[str, Value]:
        """Adds the partition columns to a row of the path with this number."""
        for name in self.columns.keys() & row.keys():
            self._check(number, name, row[name])
        added = self.columns.keys() - row.keys()
        return row | {n: values[number].as_py() for n, values in self.columns.items() if n in added}

    def added_to(self, streams: Sequence[Stream], paths: Sequence[int] = ()) -> list[Stream]:
        """Adds the partition columns to a stream for each path, or for the numbered `paths`."""
        return list(map(self._add, paths or range(len(streams)), streams))

    def _add(self, number: int, stream: Stream) -> Stream:
        own = stream.schema.names
        added = {name: values[number] for name, values in self.columns.items() if name not in own}

        def read(names: list[str]) -> Iterator[pa.RecordBatch]:
            for batch in stream.read([name for name in names if name not in added] or own[:1]):
                for name in self.columns.keys() & batch.schema.names:
                    for value in batch.column(name).unique().to_pylist():
                        self._check(number, name, value)
                for name, value in added.items():
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
                yield batch

        fields = [*stream.schema, *(pa.field(name, value.type) for name, value in added.items())]
        return Stream(stream.name, pa.schema(fields, stream.schema.metadata), read)
