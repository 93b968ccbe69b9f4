"""Reads plain text, as a row of each line or of each file."""

from __future__ import annotations

import codecs
import functools
import io
from collections.abc import Iterator, Sequence

import numpy as np

from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import flatten
from tf_serialize._sources.compressed import decompressed
from tf_serialize._sources.sink import Sink

TEXT = Feature("text", DType.string, text=True)
MAX_ROW_BYTES = 2**31 - 1
_BLOCK_BYTES = 1 << 20
# The mark of UTF-32 starts as that of UTF-16 does, so it comes first.
_MARKS = {
    "\ufeff".encode(name): name
    for name in ("UTF-8", "UTF-32-LE", "UTF-32-BE", "UTF-16-LE", "UTF-16-BE")
}


def _blocks(path: FilePath) -> Iterator[bytes]:
    """Yields a file's text in UTF-8, with no BOM, and with \\n for each kind of line end."""
    with path.open("rb") as raw, decompressed(raw, path.text) as file:
        block = file.read(_BLOCK_BYTES)
        mark = next(filter(block.startswith, _MARKS), b"")
        encoding, block = _MARKS.get(mark, "UTF-8"), block[len(mark) :]
        # A tar, or UTF-16 with no BOM, can be valid UTF-8.
        if "\0" in block[:256].decode(encoding, "ignore"):
            raise ValueError(f"{path} holds binary data, or UTF-16 with no BOM. Save it as UTF-8")
        decoder = codecs.getincrementaldecoder(encoding)()
        ends, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        while block:
            following = file.read(_BLOCK_BYTES)
            try:
                text = ends.decode(decoder.decode(block, not following), not following).encode()
            except UnicodeDecodeError as error:
                line += ends.decode(error.object[: error.start].decode(encoding), True).count("\n")
                raise ValueError(
                    f"{path}, line {line}: it is not {encoding} text ({error.reason}). Save the "
                    "file as UTF-8"
                ) from None
            yield text
            block, line = following, line + text.count(b"\n")


def whole_text(path: FilePath) -> bytes:
    blocks, size = [], 0
    for block in _blocks(path):
        blocks.append(block)
        if (size := size + len(block)) > MAX_ROW_BYTES:
            raise ValueError(f"{path} is past the 2 GiB that a record holds")
    return b"".join(blocks)


def _batches_of_lines(paths: Sequence[FilePath]) -> Iterator[list[bytes]]:
    """Yields about a block of lines at a time. Small files share a batch."""
    batch, size = list[bytes](), 0
    for path in paths:
        unended = bytearray()
        for block in _blocks(path):
            *lines, rest = block.split(b"\n")
            if lines:
                lines[0], unended = b"".join((unended, lines[0])), bytearray()
            unended += rest
            if len(unended) > MAX_ROW_BYTES:
                raise ValueError(f"{path} has a line past the 2 GiB that a record holds")
            batch += lines
            size += len(block)
            if batch and 2 * size > _BLOCK_BYTES:
                yield batch
                batch, size = [], 0
        batch += [bytes(unended)] if unended else []
    if batch:
        yield batch


def lines_source(paths: Sequence[FilePath], options: DataOptions) -> Source:
    sink = Sink(options, functools.partial(lines_source, paths))
    options.check_columns([TEXT.key])
    features, tree = flatten({TEXT.key: TEXT})
    sink.observe(Seen(features, (), tree), paths[0].text)
    sink.growth.check_options()

    def write(writer: NativeWriter) -> Outcome:
        for lines in _batches_of_lines(paths):
            column = Column(np.fromiter(lines, object, len(lines)))
            sink.append(writer, features, {TEXT.key: column}, len(lines))
        return sink.finish()

    return Source(write, None, sink.growth.record_type())
