"""The columns that folders named `key=value` stand for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa

from tf_serialize._sources.arrow.source import Stream

_NULL = "__HIVE_DEFAULT_PARTITION__"
# A leading zero marks a code, as it does in CSV.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Partitions:
    def __init__(self, paths: Sequence[str]) -> None:
        found = [
            {unquote(key): unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", path)}
            for path in paths
        ]
        self.columns: dict[str, pa.Array] = {}  # With a value for each path.
        for name in dict.fromkeys(name for values in found for name in values):
            texts = [None if values.get(name) == _NULL else values.get(name) for values in found]
            numeric = all(text is None or _INTEGER.fullmatch(text) for text in texts)
            self.columns[name] = pa.array(texts, pa.string()).cast("int64" if numeric else "string")

    def added_to(self, streams: Sequence[Stream], paths: Sequence[int] = ()) -> list[Stream]:
        """Takes a stream for each path, or for those numbered. A file's own column stays."""
        return list(map(self._add, paths or range(len(streams)), streams))

    def _add(self, number: int, stream: Stream) -> Stream:
        own = stream.schema.names
        added = {name: values[number] for name, values in self.columns.items() if name not in own}

        def read(names: list[str]) -> Iterator[pa.RecordBatch]:
            for batch in stream.read([name for name in names if name not in added] or own[:1]):
                for name, value in added.items():
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
                yield batch

        fields = [*stream.schema, *(pa.field(name, value.type) for name, value in added.items())]
        return Stream(stream.name, pa.schema(fields, stream.schema.metadata), read)
