"""JSON Lines files: an object on each line, which is a row."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Value
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.rows import append_rows
from tf_serialize._sources.sink import Sink

JSON_LINES_NAME = re.compile(
    r".*\.(jsonl|ndjson)(\.gz|\.bz2|\.xz|\.zst)?", re.IGNORECASE | re.DOTALL
)
# As Python objects, the rows of a block take about ten times as much.
_BLOCK_BYTES = 1 << 20

Row = dict[str, Value]


def _number(text: str) -> float | Decimal:
    """Returns a float if that prints back as these digits, and otherwise the exact number."""
    number = float(text)
    if (len(text) <= 15 and 1e-300 < abs(number) < 1e300) or repr(number) == text:
        return number
    exact = Decimal(text)
    digits = re.sub(r"[eE].*|\D", "", text).strip("0")
    printed = repr(number), f"{number:.{max(len(digits) - 1, 0)}e}"
    return number if exact in map(Decimal, printed) else exact


def _object(pairs: list[tuple[str, Value]]) -> Row:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, count)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"one object has the key {key!r} {count} times; rename or remove one")
    return members


_decode = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object).decode


def _blocks(path: FilePath) -> Iterator[tuple[list[int], list[Row]]]:
    """Yields rows, with the number of each one's line."""
    numbers, rows, size, number = [], [], 0, 0
    with path.open("rb") as raw, decompressed(raw, path.text) as file:
        try:
            for number, line in enumerate(file, 1):
                line = line.removeprefix(codecs.BOM_UTF8)
                if not line.strip():
                    continue
                row = _decode(line.decode())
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
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if rows:
        yield numbers, rows


def json_lines_source(
    paths: Sequence[FilePath], partitions: Callable[[int, Row], Row] | None, options: DataOptions
) -> Source:
    """`partitions` takes a file's number and a row, and adds what the file's folders stand for."""

    def write(writer: NativeWriter) -> Outcome:
        sink = Sink(options, lambda final: json_lines_source(paths, partitions, final))
        for index, path in enumerate(paths):
            for numbers, rows in _blocks(path):
                rows = [partitions(index, row) for row in rows] if partitions else rows
                append_rows(sink, writer, rows, _namer(path, numbers))
        if not sink.num_rows and not options.schema.tree:
            raise ValueError(f"{paths[0]} has no rows, so there is no schema to write")
        return sink.finish()

    return Source(write)


def _namer(path: FilePath, numbers: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"{path}, line {numbers[row]}"
