"""Writes a Spark DataFrame from its executors. Needs the `spark` extra."""

from __future__ import annotations

import dataclasses
import functools
import json
import uuid
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tf_serialize._columns.options import DataOptions
from tf_serialize._model.optional import require
from tf_serialize._model.structure import Value
from tf_serialize._native.writer import ShardSummary
from tf_serialize._store.options import FileOptions
from tf_serialize._store.output import Source, Staged, open_output
from tf_serialize._store.paths import AnyPath, FilePath, to_path
from tf_serialize._store.workspace import CLAIM
from tf_serialize._verbs.schema import Manifest, declared_in, public_manifest
from tf_serialize._verbs.write import drain

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

require("pyarrow", "tf_serialize.spark", "spark")
require("pyspark", "tf_serialize.spark", "spark")

import pyarrow as _pa  # noqa: E402

from tf_serialize._sources.arrow.source import Stream, streams_source  # noqa: E402

__all__ = ["write"]

_DATA_OPTIONS = ("encodings", "sequences", "columns", "fill_nulls")


def _write_partition(
    folder: FilePath,
    names: list[str],
    files: FileOptions,
    options: DataOptions,
    batches: Iterable[_pa.RecordBatch],
) -> Iterator[_pa.RecordBatch]:
    """Runs on an executor. Each attempt has files of its own, and reports them only if it ends."""
    from pyspark import TaskContext

    task = TaskContext.get()
    assert task
    remaining = (batch.rename_columns(names) for batch in batches)
    first = next((batch for batch in remaining if batch.num_rows), None)
    if first is None:
        return
    if not (folder / CLAIM).exists():
        raise FileNotFoundError(f"this executor cannot see {folder}; the path must be shared")

    def read(_: list[str]) -> Iterator[_pa.RecordBatch]:
        yield first
        yield from remaining

    with warnings.catch_warnings():
        # The driver has warned already.
        warnings.simplefilter("ignore", UserWarning)
        source = streams_source([Stream("the partition", first.schema, read)], options, None)
    prefix = f"{task.partitionId()}-{uuid.uuid4().hex}-"
    writer = files.open_writer(folder, prefix, max_threads=task.cpus())
    staged, record_type = drain(source, folder, files, False, prefix, writer)
    assert record_type
    missing = [key for key, feature in record_type.features.items() if feature.masked]
    yield _pa.record_batch({"report": [json.dumps([task.partitionId(), staged, missing])]})


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _arrow_schema(dataframe: DataFrame) -> _pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_schema

    try:
        return to_arrow_schema(dataframe.schema, timezone="UTC")
    except TypeError:
        # Older versions have no such argument, and always use UTC.
        return to_arrow_schema(dataframe.schema)


def write(dataframe: DataFrame, path: AnyPath, **options: Value) -> Manifest:
    """Writes a DataFrame as TFRecord shards, all or nothing, in the order of its partitions.

    Args:
      dataframe: a `pyspark.sql.DataFrame`.
      path: a folder that the driver and all executors reach by the same name.
      **options: those of `tf_serialize.write`. Each partition gives one shard, or more if it
        passes `shard_bytes`. `num_shards` repartitions first, which changes the order.

    Returns:
      The manifest.
    """
    declared = declared_in(options.pop("schema", None))
    data_options = DataOptions(
        schema=declared, **{n: options.pop(n) for n in _DATA_OPTIONS if n in options}
    )
    options.pop("progress", None)  # Spark shows its own.
    names = data_options.top_level(dataframe.columns)
    dataframe = dataframe.select(*map(_quoted, names))
    no_rows = Stream("the DataFrame", _arrow_schema(dataframe), lambda _: ())
    record_type = streams_source([no_rows], data_options, 0).record_type
    assert record_type
    # Spark would take a dot in a name for a step into a struct, so the columns travel by number.
    dataframe = dataframe.toDF(*(f"c{i}" for i in range(len(names))))

    with open_output(to_path(path), FileOptions(**options)) as output:
        if output.options.num_shards:
            dataframe = dataframe.repartition(output.options.num_shards)
            output.options = dataclasses.replace(output.options, num_shards=1)
        folder = output.transaction.folder
        task = functools.partial(_write_partition, folder, names, output.options, data_options)
        # Spark returns one attempt's result for each partition. The files of any other attempt
        # are never committed, and go with the hidden folder.
        rows = dataframe.mapInArrow(task, "report string").collect()
        written, missing = [], set()
        for _, (prefix, shards, size), keys in sorted(json.loads(row.report) for row in rows):
            written.append(Staged(prefix, [ShardSummary(*shard) for shard in shards], size))
            missing.update(keys)
        # Even an output with no records has a shard.
        written = written or [drain(Source(lambda _: None), folder, output.options, False)[0]]
        return public_manifest(output.commit(written, record_type.with_masks(missing)))
