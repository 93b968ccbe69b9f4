"""What a file's first lines and the options say about its table."""

import codecs
import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tf_serialize._base.text import whole_number
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.screening import Marks
from tf_serialize._sources.csv import flag, settle
from tf_serialize._sources.csv.database import READING_OPTIONS
from tf_serialize._sources.csv.head import HEAD_BYTES, find_table
from tf_serialize._sources.csv.rows import is_spaced
from tf_serialize._sources.csv.text import Piece, pieces_of, utf8_blocks

PIECE_BYTES = 2 << 20
_MOST_ROW_BYTES = 64 << 20


class CsvFile:
    """One file's delimiter, header and columns.

    In SQL the columns are c0, c1 and so on, which keeps the header's text out of queries.
    """

    def __init__(self, source: FilePath, given: Mapping[str, Any]) -> None:
        self._source, self.given = source, given
        self.path = path = source.text
        head = b""
        with contextlib.closing(utf8_blocks(source, given.get("encoding"), HEAD_BYTES)) as blocks:
            while len(head) < HEAD_BYTES and (block := next(blocks, None)) is not None:
                head += block
        self.delimiter, rows, self.passed_over = find_table(path, head, given)
        self.skip, first = rows[0]
        above = head.splitlines(keepends=True)[: self.skip]
        has_mark = head.startswith(codecs.BOM_UTF8)
        self._start = sum(map(len, above)) or (len(codecs.BOM_UTF8) if has_mark else 0)
        self._has_header = header = bool(given.get("header", True))
        self.sample = [row.cells for row in (rows[1:] if header else rows)]
        self.spaced = is_spaced(first)
        quote = given.get("quote", '"')
        self.marks = Marks(
            self.delimiter, quote, given.get("escape", quote), given.get("comment", "")
        )

        null = given.get("nullstr", "")
        self.nulls: list[str] = [null] if isinstance(null, str) else null  # These mean "missing".

        stated = dict(enumerate(given.get("names", ())))
        names = [stated.get(i, (header and c.strip()) or f"column{i}") for i, c in enumerate(first)]
        self.unnamed = {
            names[i] for i, c in enumerate(first) if header and not c.strip() and i not in stated
        }
        self.cells = {name: f"c{i}" for i, name in enumerate(names)}
        for name, count in Counter(names).items():
            if count > 1:
                raise settle(f"{path} has {count} columns named {name!r}", flag("names", "a,b,..."))
        types = given.get("types", {})
        self.types = dict(types if isinstance(types, Mapping) else zip(names, types, strict=False))
        if unknown := self.types.keys() - names:
            raise settle(f"{path} has no column {min(unknown)!r}", flag("types", "COLUMN:TYPE"))
        # With one column, a blank line is a row.
        self.empty_rows = given.get("empty_rows", "keep" if len(names) == 1 else None)
        # These options change what even the plainest cell may mean.
        self.is_plain = not given.keys() & READING_OPTIONS

    @property
    def form(self) -> tuple[object, ...]:
        """What files must have in common to share a batch: folder, columns and spacing."""
        return self.path.rpartition("/")[0], list(self.cells), self.spaced

    def is_text(self, name: str) -> bool:
        """Whether DuckDB's reader leaves this column's cells as they are."""
        return bool(self.types.get(name, "VARCHAR").upper() == "VARCHAR")

    def pieces(self) -> Iterator[Piece]:
        """Yields the rows below the header."""
        given, start = self.given, self._start
        most = whole_number("max_line_size", given.get("max_line_size", _MOST_ROW_BYTES), 1, 2**30)
        ignores_errors = bool(given.get("ignore_errors"))
        blocks = utf8_blocks(self._source, given.get("encoding"), PIECE_BYTES)
        with contextlib.closing(blocks):
            while len(first := next(blocks, b"")) < start:
                start -= len(first)
            table = itertools.chain([first[start:]], blocks)
            pieces = pieces_of(table, self.marks, self.skip + 1, most, self._source, ignores_errors)
            for number, piece in enumerate(pieces):
                yield piece.without_first_row() if self._has_header and not number else piece
