"""Gives DuckDB a local file that it can read."""

import codecs
import contextlib
import io
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from tf_serialize._fs.paths import FilePath
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.csv import flag, not_utf8, settle

# What Python and DuckDB call the encodings that DuckDB reads by itself.
_DUCKDB_ENCODINGS = {"utf-8": "utf-8", "iso8859-1": "latin-1"}
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2", "xz": "xz"}


def tidy_lines(
    lines: Iterable[str], delimiter: str, quote: str, escape: str, width: int
) -> Iterator[str]:
    """Gives all lines one kind of end. Quoted text stays as it is.

    A line of spaces becomes empty, and a line of delimiters gets `width` cells.
    """
    d, q, e = map(re.escape, (delimiter, quote, escape or quote))
    quoted = (
        re.compile(f"(?:^|(?<={d})) *{q}(?:[^{q}{e}]|{e}[{q}{e}]|(?!{q}){e})*({q}?)") if q else None
    )
    is_open = False
    for line in lines:
        if quoted and (is_open or quote in line):
            # A line that starts inside quotes is given an opening quote of its own.
            closing_quotes = quoted.findall(quote + line if is_open else line)
            is_open = bool(closing_quotes) and not closing_quotes[-1]
        if is_open:
            yield line
        elif width > 1 and line.strip() and not line.replace(delimiter, "").strip():
            yield delimiter * (width - 1) + "\n"
        else:
            yield "\n" if line.isspace() else line.rstrip("\r\n") + "\n"


def with_first_emptied(lines: Iterable[str], count: int) -> Iterator[str]:
    """Keeps only the ends of the first lines, so that the others keep their numbers."""
    for number, line in enumerate(lines):
        yield line if number >= count else line[len(line.rstrip("\r\n")) :]


class LocalText:
    """The file itself, or a temporary copy if it is remote or must be changed first."""

    def __init__(self, source: FilePath, encoding: str | None) -> None:
        self.name = self.path = source.text
        self.compression = _COMPRESSIONS.get(self.name.rpartition(".")[2].lower())
        if not source.is_local:
            with self._new_file() as copy, source.open("rb") as file:
                shutil.copyfileobj(file, copy, 8 << 20)
        if encoding is None:
            # Excel's "Unicode text" and PowerShell's files say by their BOM that they are UTF-16.
            with self.open() as file:
                has_mark = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            encoding = "utf-16" if has_mark else "utf-8"
        try:
            codec = codecs.lookup(encoding).name
        except LookupError:
            raise settle(f"{encoding!r} is no encoding", flag("encoding", "cp1252")) from None
        self.encoding = _DUCKDB_ENCODINGS.get(codec, codec)
        if codec not in _DUCKDB_ENCODINGS or self.compression in ("bz2", "xz"):
            self.rewrite(lambda lines: lines)
        elif self.compression:
            # DuckDB checks neither the end of a compressed file nor its checksum.
            with self.open() as file:
                while file.read(1 << 20):
                    pass

    def _new_file(self) -> IO[bytes]:
        descriptor, self.path = tempfile.mkstemp(".csv")
        weakref.finalize(self, os.remove, self.path)
        return open(descriptor, "wb")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        name = self.name if self.compression else ""
        with open(self.path, "rb") as file, decompressed(file, name) as content:
            yield content

    def rewrite(self, change: Callable[[Iterable[str]], Iterable[str]]) -> None:
        """Goes on with a copy in UTF-8, whose lines have passed through `change`."""
        try:
            with (
                self.open() as file,
                io.TextIOWrapper(file, self.encoding, newline="") as lines,
                io.TextIOWrapper(self._new_file(), "utf-8", newline="") as copy,
            ):
                copy.writelines(change(lines))
        except UnicodeError as error:
            raise not_utf8(f"{self.name} is not {self.encoding} text: {error}") from None
        self.encoding, self.compression = "utf-8", None
