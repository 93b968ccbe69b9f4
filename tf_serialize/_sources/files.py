"""Opens files of any kind as a source."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tf_serialize._columns.options import DataOptions, only_for_rows
from tf_serialize._columns.source import Source
from tf_serialize._find import kinds
from tf_serialize._find.contents import Contents, suggesting_text
from tf_serialize._fs.paths import FilePath
from tf_serialize._sources.json_lines import json_source
from tf_serialize._sources.media import media_source
from tf_serialize._sources.numpy import npy_source, npz_source
from tf_serialize._sources.rows import Block, blocks_source
from tf_serialize._sources.text import lines_source
from tf_serialize._sources.tfrecords import tfrecord_sources
from tf_serialize._sources.webdataset import tar_blocks

if TYPE_CHECKING:
    from tf_serialize._sources.arrow.partitions import Partitions

_SPARK_PART = re.compile(r"part-\d+-.*c\d{3}\.csv\Z")


def _partitions(splits: Sequence[Contents]) -> list[Partitions]:
    """Returns the columns that each split's folders stand for, with one type for all."""
    from tf_serialize._sources.arrow.partitions import Partitions

    paths = [split.below_root() for split in splits]
    return [Partitions(own, itertools.chain(*paths)) for own in paths]


def _rows_sources(
    splits: Sequence[Contents],
    blocks_of: Callable[[FilePath], Iterator[Block]],
    options: DataOptions,
) -> list[Source]:
    def read(files: Sequence[FilePath], added: Partitions) -> Iterator[Block]:
        for number, path in enumerate(files):
            for rows, name in blocks_of(path):
                if added.columns:
                    rows = [added.added_to_row(number, row) for row in rows]
                yield Block(rows, name)

    return [
        blocks_source(functools.partial(read, split.files, added), split.files[0].text, options)
        for split, added in zip(splits, _partitions(splits), strict=True)
    ]


def _without_empty_parts(contents: Contents) -> Contents:
    """Drops the CSV files with no header that Spark writes for partitions with no rows."""
    kept = [e for e in contents.entries if not _SPARK_PART.match(e.path.name) or e.path.size()]
    return replace(contents, entries=kept or contents.entries)


def _table_sources(kind: str, splits: Sequence[Contents], options: DataOptions) -> list[Source]:
    from tf_serialize._sources.arrow.files import ipc_source, parquet_source

    if kind == kinds.CSV:
        from tf_serialize._sources.csv.source import csv_sources

        splits = list(map(_without_empty_parts, splits))
        with suggesting_text(splits[0]):
            sources = csv_sources([split.files for split in splits], _partitions(splits), options)
        return [each._replace(write=suggesting_text(splits[0])(each.write)) for each in sources]
    pairs = zip(splits, _partitions(splits), strict=True)
    if kind == kinds.PARQUET:
        return [parquet_source(split.files, added, options) for split, added in pairs]
    return [ipc_source(split.entries, added, options) for split, added in pairs]


def files_sources(splits: Sequence[Contents], options: DataOptions) -> list[Source]:
    """Returns a source for each split. Where types are found from the values, all splits count."""
    kind, splits = splits[0].kind, [split.chosen(None) for split in splits]
    if any(split.kind != kind for split in splits):
        return [files_sources([split], options)[0] for split in splits]
    if kind not in kinds.FOR_TEXT.values():
        options.refuse(f"{kind} files", "text")
    if kind == kinds.JSON:
        pairs = zip(splits, _partitions(splits), strict=True)
        return [json_source(split.files, added, options) for split, added in pairs]
    if options.batched is False:
        raise only_for_rows()
    if kind in kinds.ROW_FILES:
        return [media_source(split, options) for split in splits]
    if kind != kinds.CSV:
        options.refuse(f"{kind} files", "csv_options")
    if kind == kinds.LINES:
        return [lines_source(split.files, options) for split in splits]
    if kind == kinds.RECORDS:
        return tfrecord_sources([split.shards() for split in splits], options)
    if kind in (kinds.NPY, kinds.NPZ):
        return [(npy_source if kind == kinds.NPY else npz_source)(s.files, options) for s in splits]
    if kind == kinds.TAR:
        return _rows_sources(splits, lambda path: tar_blocks(path, options), options)
    return _table_sources(kind, splits, options)
