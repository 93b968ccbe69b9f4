"""Streams a file's text as UTF-8, and cuts it into pieces of whole rows."""

import codecs
import re
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tf_serialize._fs.paths import FilePath
from tf_serialize._native.screening import Marks, count_lines, row_ends
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.csv import flag, not_utf8, settle


def _transcoded(blocks: Iterable[bytes], codec: str, path: FilePath) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(codec)()
    try:
        for block in blocks:
            text = decoder.decode(block)
            # These bytes are control characters in Latin-1, so the file is most likely cp1252.
            if codec == "iso8859-1" and (control := re.search("[\x80-\x9f]", text)):
                raise UnicodeError(f"it has the byte {ord(control[0]):#x}")
            yield text.encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise not_utf8(f"{path} is not {codec} text: {error}") from None


def utf8_blocks(path: FilePath, encoding: str | None, size: int) -> Generator[bytes, None, None]:
    """Reads about `size` bytes at a time. Text that claims to be UTF-8 is not checked here."""
    with path.open("rb") as raw, decompressed(raw, path.text) as file:

        def blocks(block: bytes) -> Iterator[bytes]:
            while block:
                yield block
                block = file.read(size)

        first = file.read(size)
        # Excel's "Unicode text" and PowerShell's files say by their BOM that they are UTF-16.
        has_mark = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            codec = codecs.lookup(encoding or ("utf-16" if has_mark else "utf-8")).name
        except LookupError:
            raise settle(f"{encoding!r} is no encoding", flag("encoding", "cp1252")) from None
        yield from blocks(first) if codec == "utf-8" else _transcoded(blocks(first), codec, path)


class Piece(NamedTuple):
    """Whole rows of a file."""

    content: np.ndarray
    ends: np.ndarray  # Where each row ends. A blank line counts as a row.
    line: int  # The number of its first line in the file.
    num_lines: int
    is_regular: bool  # Each quote that opens or closes a cell stands at the cell's very edge.

    def line_of(self, row: int) -> int:
        return self.line + count_lines(self.content[: self.ends[row - 1] if row else 0])[0]

    def without_first_row(self) -> "Piece":
        start, line = self.ends[0], self.line_of(1)
        num_lines = self.line + self.num_lines - line
        return Piece(self.content[start:], self.ends[1:] - start, line, num_lines, self.is_regular)


def pieces_of(
    blocks: Iterable[bytes],
    marks: Marks,
    line: int,
    most_row_bytes: int,
    path: FilePath,
    ignores_errors: bool,
) -> Iterator[Piece]:
    """Cuts text, which starts with a row on `line`, into pieces of whole rows.

    DuckDB's own threads guess where rows begin, and fail on many line ends inside quotes.
    """
    rest = b""

    def cut(text: bytes) -> Iterator[Piece]:
        nonlocal rest, line
        content = np.frombuffer(text, np.uint8)
        ends, is_regular = row_ends(content, marks)
        rest = text[ends[-1] :] if len(ends) else text
        if len(ends):
            num_lines, _ = count_lines(content := content[: ends[-1]])
            yield Piece(content, ends, line, num_lines, is_regular)
            line += num_lines

    for block in blocks:
        yield from cut(rest + block)
        if len(rest) > most_row_bytes:
            raise settle(
                f"{path}: the row in line {line} is longer than {most_row_bytes:,} bytes, or has a "
                "quote that is never closed",
                flag("max_line_size", "N"),
                flag("quote", "C"),
            )
    if rest:
        yield from cut(rest + b"\n")
    if rest and ignores_errors:
        content = np.frombuffer(rest, np.uint8)
        yield Piece(content, np.array([len(rest)]), line, count_lines(content)[0], is_regular=False)
    elif rest:
        problem = f"{path}: the row in line {line} has a quote that is never closed"
        raise settle(problem, flag("quote", "C"), f"{flag('quote', '')} if quotes are text")
