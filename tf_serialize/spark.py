"""Writes a Spark DataFrame from its executors. Needs the `spark` extra."""

from __future__ import annotations

import dataclasses
import functools
import json
import uuid
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from tf_serialize._files import filesystem as fs
from tf_serialize._files.manifest import Manifest
from tf_serialize._files.options import FileOptions
from tf_serialize._files.output import Output, Part, releasing
from tf_serialize._native.writer import ShardSummary
from tf_serialize._sources.source import DataOptions, require
from tf_serialize._sources.stored import with_masks
from tf_serialize._write import drain

require("pyarrow", "tf_serialize.spark", "spark")
require("pyspark", "tf_serialize.spark", "spark")

import pyarrow as _pa  # noqa: E402

from tf_serialize._sources.arrow.source import Stream, schema_of, streams_source  # noqa: E402

__all__ = ["write"]

_DATA_OPTIONS = ("encodings", "sequences", "columns", "fill_nulls")


def _write_partition(
    folder: str, names: list[str], files: FileOptions, options: DataOptions, batches: Iterable[Any]
) -> Iterator[Any]:
    """Runs on an executor. Each attempt has files of its own, and reports them only if it ends."""
    from pyspark import TaskContext

    task = TaskContext.get()
    assert task
    remaining = (batch.rename_columns(names) for batch in batches)
    first = next((batch for batch in remaining if batch.num_rows), None)
    if first is None:
        return
    if not fs.exists(fs.join(folder, "job")):
        raise FileNotFoundError(f"this executor cannot see {folder}; the path must be shared")

    def read(_: list[str]) -> Iterator[Any]:
        yield first
        yield from remaining

    with warnings.catch_warnings():
        # The driver has warned already.
        warnings.simplefilter("ignore", UserWarning)
        source = streams_source([Stream("the partition", first.schema, read)], options, None)
    prefix = f"{task.partitionId()}-{uuid.uuid4().hex}-"
    writer = files.open_writer(f"{folder}/{prefix}", max_threads=task.cpus())
    part, schema = drain(source, writer, False, prefix)
    assert schema
    missing = [key for key, feature in schema._features.items() if feature.masked]
    yield _pa.record_batch({"report": [json.dumps([task.partitionId(), part, missing])]})


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _arrow_schema(dataframe: Any) -> Any:
    from pyspark.sql.pandas.types import to_arrow_schema

    try:
        return to_arrow_schema(dataframe.schema, timezone="UTC")
    except TypeError:
        # Older versions have no such argument, and always use UTC.
        return to_arrow_schema(dataframe.schema)


def write(dataframe: Any, path: fs.AnyPath, **options: Any) -> Manifest:
    """Writes a DataFrame as TFRecord shards, all or nothing, in the order of its partitions.

    Args:
      dataframe: a `pyspark.sql.DataFrame`.
      path: a folder that the driver and all executors reach by the same name.
      **options: those of `tf_serialize.write`. Each partition gives one shard, or more if it
        passes `shard_bytes`. `num_shards` repartitions first, which changes the order.

    Returns:
      The manifest.
    """
    data_options = DataOptions.of(**{n: options.pop(n) for n in _DATA_OPTIONS if n in options})
    options.pop("progress", None)  # Spark shows its own.
    names = data_options.top_level(dataframe.columns)
    dataframe = dataframe.select(*map(_quoted, names))
    schema = schema_of(
        Stream("the DataFrame", _arrow_schema(dataframe), lambda _: ()), data_options
    )
    # Spark would take a dot in a name for a step into a struct, so the columns travel by number.
    dataframe = dataframe.toDF(*(f"c{i}" for i in range(len(names))))

    output = Output(path, FileOptions(**options))
    try:
        if output.options.num_shards:
            dataframe = dataframe.repartition(output.options.num_shards)
            output.options = dataclasses.replace(output.options, num_shards=1)
        folder = output.transaction.folder
        fs.write_text(fs.join(folder, "job"), "", sync=False)
        task = functools.partial(_write_partition, folder, names, output.options, data_options)
        # Spark returns one attempt's result for each partition. The files of any other attempt
        # are never committed, and go with the hidden folder.
        rows = dataframe.mapInArrow(task, "report string").collect()
        parts, missing = [], set()
        for _, (prefix, shards, size), keys in sorted(json.loads(row.report) for row in rows):
            parts.append(Part(prefix, [ShardSummary(*shard) for shard in shards], size))
            missing.update(keys)
        if not parts:
            with releasing(output.open_writer()) as writer:
                parts.append(Part.close(writer))
        return output.commit(parts, with_masks(schema, missing))
    finally:
        output.transaction.end()
