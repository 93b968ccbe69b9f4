"""JSON files whose objects are rows, whether those stand on lines or in one array."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from tf_serialize._base.ahead import ahead
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.library import num_threads
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Value
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.json_text import Objects, Piece, pieces_of
from tf_serialize._sources.rows import Block, Row, append_rows, finish_rows, naming_rows
from tf_serialize._sources.sink import Sink

if TYPE_CHECKING:
    from tf_serialize._sources.arrow.json_blocks import KnownTypes
    from tf_serialize._sources.arrow.partitions import Partitions

    _Begun = tuple[KnownTypes, Future[Value]]

_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?\Z", re.IGNORECASE)
# As Python objects, the rows of a block take about ten times as much.
_BLOCK_BYTES = 1 << 20
# The first piece is parsed by Python, which finds the types that pyarrow needs for the others.
_FIRST_PIECE_BYTES = 64 << 10
# Each thread takes memory for its piece.
_MOST_THREADS = 8
# A first object that is longer is taken for a whole table, before it fills the memory.
_MAX_FIRST_BYTES = 16 << 20
_TABLE_KEYS = ("data", "rows", "records", "items", "results", "value")


def _as_table(only: Row, is_only_file: bool) -> str | None:
    """Returns advice if a file's only object looks like a table of many rows, or else None."""
    values = list(only.values())
    lists = {key: value for key, value in only.items() if type(value) is list and value}
    if only.keys() in ({"columns", "data"}, {"columns", "index", "data"}):
        return "a table. For that, pass pandas.read_json(path, orient='split')"
    for key, items in lists.items():
        # Where each of many files is a row, any of them may well have a list of objects.
        holds_rows = type(items[0]) is dict and (is_only_file or key in _TABLE_KEYS)
        if holds_rows or len(only) == 1 or (is_only_file and key in _TABLE_KEYS):
            return (
                f"a wrapper around the rows in {key!r}. For those, pass json.load(file)[{key!r}], "
                "or save that list alone"
            )
    are_columns = is_only_file and len(lists) == len(values)
    if values and (are_columns or all(type(value) is dict for value in values)):
        return (
            "a table, by columns or by ids. For that, pass pandas.read_json(path), with "
            "orient='index' for ids, or save it with to_json(orient='records')"
        )
    return None


def _ambiguous(path: FilePath, table: str) -> ValueError:
    return ValueError(
        f"{path} holds one object, which may be {table}. It may also be one row. For that, name "
        "the file .jsonl, or pass batched=False in Python"
    )


class _File:
    """Parses one file in Python, piece by piece. This is the exact route."""

    def __init__(self, path: FilePath, objects_are_rows: bool, is_only_file: bool) -> None:
        """With `objects_are_rows`, the only object is a row even if it looks like a table."""
        self._path, self._is_only_file = path, is_only_file
        self.is_sure = objects_are_rows or bool(_LINES_NAME.search(path.name))
        self.objects: Objects | None = None
        self._held: list[Block] = []

    def pieces(self) -> Iterator[Piece]:
        """Yields the file's content in pieces, and then an empty one to mark the end."""
        with self._path.open("rb") as raw, decompressed(raw, self._path.text) as file:
            yield from pieces_of(file, min(_FIRST_PIECE_BYTES, _BLOCK_BYTES), 2 * _BLOCK_BYTES)
        yield Piece(np.zeros(0, np.uint8))

    def blocks(self, piece: Piece) -> Iterator[Block]:
        content, path = piece.content, self._path
        objects = self.objects = self.objects or Objects(path.text, content[:4].tobytes())
        for part in np.array_split(content, len(content) // _BLOCK_BYTES + 1):
            block = objects.take(part.tobytes(), is_last=not len(content))
            self._held += [block] if block.rows else []
            count = sum(len(block.rows) for block in self._held)
            # The first object waits until it is known whether it is the only one.
            self.is_sure = self.is_sure or objects.is_array or count > 1
            if not self.is_sure and not count and objects.unfinished > _MAX_FIRST_BYTES:
                raise _ambiguous(
                    path, "a whole table. For that, pass its rows, or save them as one array"
                )
            if not self.is_sure and count and not len(content):
                if table := _as_table(self._held[0].rows[0], self._is_only_file):
                    raise _ambiguous(path, table)
                self.is_sure = True
            while self.is_sure and self._held:
                yield self._held.pop(0)


def json_blocks(path: FilePath) -> Iterator[Block]:
    file = _File(path, objects_are_rows=False, is_only_file=True)
    return itertools.chain.from_iterable(map(file.blocks, file.pieces()))


class _FastRoute:
    """Has pyarrow parse pieces ahead, on threads."""

    def __init__(self, sink: Sink, pool: ThreadPoolExecutor) -> None:
        self._sink, self._pool = sink, pool
        self._known: KnownTypes | None = None

    def _current(self) -> KnownTypes:
        from tf_serialize._sources.arrow.json_blocks import KnownTypes

        if self._known is None or self._known.state != self._sink.state:
            self._known = KnownTypes(self._sink)
        return self._known

    def begin(self, piece: Piece) -> _Begun | None:
        if not piece.is_whole:
            return None
        known = self._current()
        return known, self._pool.submit(known.parse, piece)

    def finish(self, writer: NativeWriter, file: _File, piece: Piece, begun: _Begun) -> bool:
        """Writes the piece that pyarrow parsed. Returns False if it must take the exact route."""
        known, coming = begun
        parsed = coming.result()
        if known is not self._current():
            parsed = self._current().parse(piece)
        objects = file.objects
        if not (parsed and file.is_sure and objects and objects.is_before(piece)):
            return False
        with naming_rows(self._sink, lambda: objects.take(piece.content.tobytes())):
            self._current().write(writer, parsed[0])
        objects.pass_over(piece, parsed[1])
        return True


def json_source(paths: Sequence[FilePath], added: Partitions, options: DataOptions) -> Source:
    def write(writer: NativeWriter) -> Outcome:
        sink = Sink(options, functools.partial(json_source, paths, added))
        # Here, `batched=False` says that a file's only object is a row.
        files = (_File(path, options.batched is False, len(paths) == 1) for path in paths)
        pieces = ((n, file, piece) for n, file in enumerate(files) for piece in file.pieces())
        with ThreadPoolExecutor(threads := min(num_threads(), _MOST_THREADS)) as pool:
            fast = _FastRoute(sink, pool)
            tasks = ((*each, None if added.columns else fast.begin(each[2])) for each in pieces)
            for number, file, piece, begun in ahead(tasks, threads + 1):
                if begun and fast.finish(writer, file, piece, begun):
                    continue
                for rows, name in file.blocks(piece):
                    if added.columns:
                        rows = [added.added_to_row(number, row) for row in rows]
                    append_rows(sink, writer, rows, name)
        return finish_rows(sink, paths[0].text)

    return Source(write)
