"""TFRecord files as a source. Their records are copied, unless only some columns are wanted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.declared import Declared
from tf_serialize._model.record_type import RecordType
from tf_serialize._native.columns import Plan
from tf_serialize._native.decoder import Order
from tf_serialize._native.writer import NativeWriter
from tf_serialize._store import infer
from tf_serialize._store.batches import TASK_BYTES, ColumnReader
from tf_serialize._store.locate import locate
from tf_serialize._store.paths import FilePath
from tf_serialize._store.shards import ShardFile, check_sizes, count_records, open_records
from tf_serialize._store.staging import Source


def _columns_source(files: Sequence[ShardFile], columns: Iterable[str]) -> Source:
    record_type, _ = infer.catalog_of(files, Declared(), False).for_reading(columns, None)
    features, records = list(record_type.features.values()), open_records(files)
    count = count_records(files) or 0
    plan = Plan(features, any(feature.sequence for feature in features))

    def write(writer: NativeWriter) -> RecordType:
        starts = range(0, count, records.rows_in(TASK_BYTES))
        batches = ColumnReader(records, features).stream(Order(), starts, lambda parts: parts)
        for start, parts in zip(starts, batches, strict=True):
            writer.append_columns(plan, parts, min(starts.step, count - start))
        return record_type

    return Source(write, count, record_type)


def tfrecord_source(paths: Sequence[FilePath], options: DataOptions) -> Source:
    options.refuse("TFRecord files, whose records are copied", "encodings", "sequences")
    options.refuse("TFRecord files", "fill_nulls", "schema")
    files = locate(paths)
    if options.columns:
        return _columns_source(files, options.columns)
    check_sizes(files)
    catalog, records = infer.stored_catalog(files), open_records(files)
    record_type = catalog.select() if catalog else None

    def write(writer: NativeWriter) -> RecordType | None:
        records.copy_to(writer)
        return record_type

    return Source(write, count_records(files), record_type)
