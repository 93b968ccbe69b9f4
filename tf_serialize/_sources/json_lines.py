"""JSON Lines files: an object on each line, which is a row."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.optional import require
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Value
from tf_serialize._native.writer import NativeWriter
from tf_serialize._sources.rows import append_rows
from tf_serialize._sources.sink import Sink
from tf_serialize._store.paths import FilePath
from tf_serialize._store.staging import Source

JSON_LINES_NAME = re.compile(
    r".*\.(jsonl|ndjson)(\.gz|\.bz2|\.xz|\.zst)?", re.IGNORECASE | re.DOTALL
)
# As Python objects, the rows of a block take about ten times as much.
_BLOCK_BYTES = 1 << 20


def _open_zstd(file: IO[bytes]) -> IO[bytes]:
    require("pyarrow", "reading a .zst file")
    import pyarrow as pa

    return io.BufferedReader(pa.input_stream(file, "zstd"))


_OPENERS: dict[str, Callable[[IO[bytes]], Value]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": _open_zstd,
}


def _blocks(path: FilePath) -> Iterator[tuple[list[int], list[dict[str, Value]]]]:
    """Yields rows, with the number of each one's line."""
    opener = _OPENERS.get(path.name.rpartition(".")[2].lower(), contextlib.nullcontext)
    numbers, rows, size, number = [], [], 0, 0
    with path.open("rb") as raw, opener(raw) as file:
        try:
            for number, line in enumerate(file, 1):
                line = line.removeprefix(codecs.BOM_UTF8)
                if not line.strip():
                    continue
                row = json.loads(line.decode())
                if type(row) is not dict:
                    raise ValueError("it is not a JSON object")
                numbers.append(number)
                rows.append(row)
                size += len(line)
                if size >= _BLOCK_BYTES:
                    yield numbers, rows
                    numbers, rows, size = [], [], 0
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{path}, line {number}: it is not JSON: {error.msg} at column {error.pos + 1}"
            ) from None
        except UnicodeDecodeError:
            raise ValueError(
                f"{path}, line {number}: it is not UTF-8; save the file as that"
            ) from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path} cannot be read past line {number}: {error}") from None
    if rows:
        yield numbers, rows


def json_lines_source(
    paths: Sequence[FilePath], partitions: Sequence[Mapping[str, Value]], options: DataOptions
) -> Source:
    """`partitions` has, for each file, the columns that its folders stand for."""

    def write(writer: NativeWriter) -> RecordType:
        sink = Sink(options, lambda final: json_lines_source(paths, partitions, final))
        for path, added in zip(paths, partitions, strict=True):
            for numbers, rows in _blocks(path):
                rows = [{**added, **row} for row in rows] if added else rows
                append_rows(sink, writer, rows, _namer(path, numbers))
        if not sink.num_rows and not options.schema.tree:
            raise ValueError(f"{paths[0]} has no rows, so there is no schema to write")
        return sink.finish()

    return Source(write)


def _namer(path: FilePath, numbers: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"{path}, line {numbers[row]}"
