"""Opens files of any kind as a source."""

from __future__ import annotations

from tf_serialize._base.optional import require
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._format import kinds
from tf_serialize._format.contents import Contents
from tf_serialize._sources.json_lines import json_lines_source
from tf_serialize._sources.media import media_source
from tf_serialize._sources.numpy import npy_source, npz_source
from tf_serialize._sources.tfrecords import tfrecord_source


def files_source(contents: Contents, options: DataOptions) -> Source:
    kind, paths = contents.kind, contents.chosen(None).files
    if kind != kinds.CSV:
        options.refuse(f"{kind} files", "csv_options")
    if kind in kinds.MEDIA:
        return media_source(contents, options)
    if kind == kinds.RECORDS:
        return tfrecord_source(contents.shards(), options)
    if kind in (kinds.NPY, kinds.NPZ):
        return (npy_source if kind == kinds.NPY else npz_source)(paths, options)
    below = contents.below_root()
    if kind == kinds.JSON and not any("=" in path.rpartition("/")[0] for path in below):
        return json_lines_source(paths, None, options)
    require("pyarrow", f"reading {kind}")
    from tf_serialize._sources.arrow.files import ipc_source, parquet_source
    from tf_serialize._sources.arrow.partitions import Partitions

    partitions = Partitions(below)
    if kind == kinds.JSON:
        return json_lines_source(paths, partitions.added_to_row, options)
    if kind != kinds.CSV:
        return (parquet_source if kind == kinds.PARQUET else ipc_source)(paths, partitions, options)
    require("duckdb", "reading CSV")
    from tf_serialize._sources.csv.source import csv_source

    return csv_source(paths, partitions, options)
