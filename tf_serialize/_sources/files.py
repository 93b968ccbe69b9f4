"""Opens files of any kind as a source."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tf_serialize._base.optional import require
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._find import kinds
from tf_serialize._find.contents import Contents
from tf_serialize._fs.paths import FilePath
from tf_serialize._sources.json_lines import json_blocks
from tf_serialize._sources.media import media_source
from tf_serialize._sources.numpy import npy_source, npz_source
from tf_serialize._sources.rows import Block, blocks_source
from tf_serialize._sources.tfrecords import tfrecord_source
from tf_serialize._sources.webdataset import tar_blocks

_SPARK_PART = re.compile(r"part-\d+-.*c\d{3}\.csv\Z")


def _rows_source(
    contents: Contents, blocks_of: Callable[[FilePath], Iterator[Block]], options: DataOptions
) -> Source:
    """Adds the columns that the files' folders stand for."""
    below, partitions = contents.below_root(), None
    if any("=" in path.rpartition("/")[0] for path in below):
        require("pyarrow", "reading folders named key=value")
        from tf_serialize._sources.arrow.partitions import Partitions

        partitions = Partitions(below)

    def read() -> Iterator[Block]:
        for number, path in enumerate(contents.files):
            for rows, name in blocks_of(path):
                if partitions:
                    rows = [partitions.added_to_row(number, row) for row in rows]
                yield Block(rows, name)

    return blocks_source(read, contents.files[0].text, options)


def _without_empty_parts(contents: Contents) -> Contents:
    """For a partition with no rows, Spark may write a CSV file that has not even a header."""
    kept = [e for e in contents.entries if not _SPARK_PART.match(e.path.name) or e.path.size()]
    return replace(contents, entries=kept or contents.entries)


def files_source(contents: Contents, options: DataOptions) -> Source:
    kind, contents = contents.kind, contents.chosen(None)
    if kind == kinds.CSV:
        contents = _without_empty_parts(contents)
    paths = contents.files
    if kind in kinds.MEDIA:
        return media_source(contents, options)
    if kind != kinds.CSV:
        options.refuse(f"{kind} files", "csv_options")
    if kind == kinds.RECORDS:
        return tfrecord_source(contents.shards(), options)
    if kind in (kinds.NPY, kinds.NPZ):
        return (npy_source if kind == kinds.NPY else npz_source)(paths, options)
    if kind == kinds.JSON:
        blocks_of = functools.partial(
            json_blocks, objects_are_rows=options.batched is False, is_only_file=len(paths) == 1
        )
        return _rows_source(contents, blocks_of, options)
    if kind == kinds.TAR:
        return _rows_source(contents, lambda path: tar_blocks(path, options), options)
    require("pyarrow", f"reading {kind}")
    from tf_serialize._sources.arrow.files import ipc_source, parquet_source
    from tf_serialize._sources.arrow.partitions import Partitions

    partitions = Partitions(contents.below_root())
    if kind == kinds.PARQUET:
        return parquet_source(paths, partitions, options)
    if kind == kinds.ARROW:
        return ipc_source(contents.entries, partitions, options)
    require("duckdb", "reading CSV")
    from tf_serialize._sources.csv.source import csv_source

    return csv_source(paths, partitions, options)
