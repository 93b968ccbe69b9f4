"""Splits a piece of a file into cells. Any thread may do so."""

import codecs
import contextlib
import glob
import re
import tempfile
from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tf_serialize._sources.csv.database import READING_OPTIONS, Database, explained
from tf_serialize._sources.csv.file import CsvFile
from tf_serialize._sources.csv.text import Piece

# These options are applied before or after a piece is split.
_APPLIED = {
    *("names", "types", "columns", "all_varchar", "empty_rows", "header", "skip", "encoding"),
    *("compression", "new_line", "max_line_size", "buffer_size", "parallel"),
    *("filename", "file_row_number", "union_by_name", "hive_partitioning"),
}
# pyarrow follows these too, or they concern only what the cells mean.
_SIMPLE = {"delim", "quote", "nullstr", "decimal_separator", *READING_OPTIONS}
_BLOCK_BYTES = 256 << 10
# DuckDB's `trim` takes these for spaces.
SPACES = " \xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"


def _is_simple(file: CsvFile) -> bool:
    """Whether pyarrow can follow all of the file's options."""
    marks = file.marks.delimiter, file.marks.quote
    return (
        file.given.keys() <= _APPLIED | _SIMPLE
        and all(map(file.is_text, file.types))
        and all(len(mark.encode()) <= 1 for mark in marks)
    )


def _block_size(piece: Piece) -> int:
    """Returns a block size for pyarrow. It splits long cells twice as fast after one block."""
    size = max(_BLOCK_BYTES, int(np.diff(piece.ends, prepend=0).max()))
    # It drops a "\n" after a block's last "\r", even inside quotes.
    while (piece.content[size - 1 :: size] == ord("\r")).any():
        size += 1 + size // 64
    return size


def _by_pyarrow(file: CsvFile, piece: Piece) -> pa.Table | None:
    """Splits a piece with pyarrow. Returns None wherever DuckDB may give another result."""
    marks = file.marks
    # pyarrow drops a BOM at the start.
    if (
        not (_is_simple(file) and piece.is_regular)
        or piece.content[:3].tobytes() == codecs.BOM_UTF8
    ):
        return None
    names = list(file.cells.values())
    with contextlib.suppress(pa.ArrowInvalid):
        # One check for UTF-8 takes less time than one for each cell.
        bounds = pa.py_buffer(np.array([0, len(piece.content)], np.int32))
        pa.StringArray.from_buffers(1, bounds, pa.py_buffer(piece.content)).validate(full=True)
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(piece.content)),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_block_size(piece), column_names=names
            ),
            pyarrow.csv.ParseOptions(
                newlines_in_values=piece.num_lines > len(piece.ends),
                delimiter=marks.delimiter,
                quote_char=marks.quote or False,
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=file.nulls,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    return None


def _tidy_rows(file: CsvFile, piece: Piece) -> Iterator[bytes]:
    """Yields the rows, each ending in a line feed, since DuckDB needs one kind of line end.

    A line of spaces becomes empty, and a line of delimiters gets as many cells as the header.
    """
    text, delimiter, width = piece.content.tobytes(), file.delimiter.encode(), len(file.cells)
    for start, end in zip([0, *piece.ends[:-1].tolist()], piece.ends.tolist(), strict=False):
        row = text[start:end].rstrip(b"\r\n")
        if width > 1 and not row.replace(delimiter, b"").strip():
            row = delimiter * (width - 1) if row.strip() else b""
        yield row + b"\n"


def _by_duckdb(file: CsvFile, piece: Piece, database: Database) -> pa.Table:
    # The first line shows DuckDB the kind of line end, which it might else take from a cell.
    text = b"".join([b"header\n", *_tidy_rows(file, piece)])
    arguments = {
        "hive_partitioning": False,
        **{name: value for name, value in file.given.items() if name not in _APPLIED},
        **dict(zip(("delim", "quote", "escape", "comment"), file.marks, strict=True)),
        "auto_detect": False,
        "header": False,
        "skip": 1,
        # With one buffer for the whole piece, DuckDB need not guess where rows start.
        "max_line_size": len(text) + 16,
        "buffer_size": len(text) + 16,
        "parallel": not file.given.get("null_padding"),
        "columns": {cell: file.types.get(name, "VARCHAR") for name, cell in file.cells.items()},
    }
    if len(file.cells) == 1:
        # DuckDB takes a blank line for a row only if that is a missing value.
        arguments["nullstr"] = ["", *file.nulls]
    named = "".join(f', "{name}" = ${n}' for n, name in enumerate(arguments, 2))
    with tempfile.NamedTemporaryFile(suffix=".csv") as copy, database.connection() as connection:
        copy.write(text)
        copy.flush()
        try:
            parameters = [glob.escape(copy.name), *arguments.values()]
            return connection.sql(f"FROM read_csv($1{named})", params=parameters).to_arrow_table()
        except duckdb.Error as error:
            # DuckDB's line numbers count rows, starting at the added header.
            message = re.sub(
                r"(?<=Error on Line: )\d+",
                lambda row: str(piece.line_of(min(max(int(row[0]) - 2, 0), len(piece.ends)))),
                str(error),
                count=1,
            )
            raise explained(file.path, error, message.replace(copy.name, file.path)) from None


def _is_blank(column: pa.Array) -> np.ndarray:
    if not pa.types.is_string(column.type):
        return np.asarray(column.is_null())
    return np.asarray(pc.equal(pc.utf8_ltrim(column, SPACES), "").fill_null(True))


def _empty_rows(cells: pa.RecordBatch) -> np.ndarray:
    """Returns the numbers of the rows that have no value."""
    rows, first = np.arange(cells.num_rows), cells.column(0)
    if pa.types.is_string(first.type) and (text := first.buffers()[2]):
        # For nearly every row, the first byte shows that it has a value.
        bounds = np.frombuffer(first.buffers()[1], np.int32, len(first) + 1, 4 * first.offset)
        starts = np.frombuffer(text, np.int8).take(bounds[:-1], mode="clip")
        rows = rows[(starts <= ord(" ")) | (bounds[:-1] == bounds[1:]) | _is_null(first)]
    for column in cells.columns:
        if len(rows):
            rows = rows[_is_blank(column.take(rows))]
    return rows


def _is_null(column: pa.Array) -> np.ndarray | bool:
    return np.asarray(column.is_null()) if column.null_count else False


def cells_of(file: CsvFile, piece: Piece, database: Database) -> tuple[pa.RecordBatch, int]:
    """Returns the piece's rows as cells, and the number of empty rows that were left out."""
    table = _by_pyarrow(file, piece)
    if table is None:
        table = _by_duckdb(file, piece, database)
    columns = [
        column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
        for column in table.columns
    ]
    columns = [
        column.cast(pa.string()) if file.is_text(name) and column.type != pa.string() else column
        for name, column in zip(file.cells, columns, strict=True)
    ]
    cells = pa.RecordBatch.from_arrays(columns, list(file.cells))
    if file.empty_rows == "keep" or not len(empty := _empty_rows(cells)):
        return cells, 0
    return cells.take(np.delete(np.arange(cells.num_rows), empty)), len(empty)


def no_cells(file: CsvFile, database: Database) -> pa.RecordBatch:
    """Returns an empty batch with the columns' types. It raises for an invalid option."""
    if file.given.keys() <= _APPLIED and all(map(file.is_text, file.types)):
        return pa.record_batch(dict.fromkeys(file.cells, pa.array([], pa.string())))
    nothing = Piece(np.zeros(0, np.uint8), np.zeros(0, np.int32), 1, 0, is_regular=False)
    return cells_of(file, nothing, database)[0]
