"""Writes a Spark DataFrame from its executors. Needs the `spark` extra."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import pickle
import re
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as _pa

from tf_serialize._base.optional import require
from tf_serialize._columns.growth import Growth
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._fs.storage import AnyPath, to_path
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources.arrow.source import Stream, streams_source
from tf_serialize._sources.sink import TooLateForJsonError, json_warning
from tf_serialize._write.destination import Outputs, Written, open_destination
from tf_serialize._write.draining import appending, drain
from tf_serialize._write.options import FileOptions
from tf_serialize._write.staging import Staged, Staging
from tf_serialize._write.write import FOR_SOURCES, results, sorted_options

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

require("pyspark", "tf_serialize.spark", "spark")

__all__ = ["write"]

_PARTITION_ROWS = 10**11


class _Report(NamedTuple):
    """What a task tells the driver."""

    partition: int
    written: Written
    json_reasons: Mapping[str, str]  # For each column that must become JSON, the reason.


def _write_partition(
    staging: Staging,
    names: list[str],
    options: DataOptions,
    batches: Iterable[_pa.RecordBatch],
) -> Iterator[_pa.RecordBatch]:
    """Writes one partition on an executor, and yields its pickled report.

    Each attempt has files of its own, and reports them only if it finishes.
    """
    from pyspark import TaskContext

    task = TaskContext.get()
    assert task
    remaining = (batch.rename_columns(names) for batch in batches)
    first = next((batch for batch in remaining if batch.num_rows), None)
    if first is None:
        return
    for folder in (area.work_folder for area in staging.areas.values()):
        if folder.is_local and not folder.exists():
            raise FileNotFoundError(f"this executor cannot see {folder}; the path must be shared")

    def read(_: list[str]) -> Iterator[_pa.RecordBatch]:
        yield first
        yield from remaining

    growth = Growth(options)
    options = dataclasses.replace(options, shared_growth=growth)
    source = streams_source(
        [Stream("the partition", first.schema, read)], options, None, is_read_once=True
    )
    number = task.partitionId()
    with tempfile.TemporaryDirectory() as scratch:
        staging = dataclasses.replace(
            staging,
            # No task knows how many rows precede it, so each has its own numbers to draw splits by.
            first_row=staging.first_row + number * _PARTITION_ROWS,
            scratch=to_path(scratch),
            attempt=f"{number}-{uuid.uuid4().hex}-",
            partition=number,
        )
        try:
            written = drain(source, staging, False, staging.open_writer(task.cpus()))
            report = _Report(number, written, growth.json_reasons)
        except TooLateForJsonError as error:
            report = _Report(number, Written({}, None), growth.json_reasons | error.reasons)
    yield _pa.record_batch({"report": [pickle.dumps(report)]})


def _in_one_order(dataframe: DataFrame) -> DataFrame:
    """Sorts each partition by its content, so that a task that runs again sees the same order."""
    from pyspark.sql import functions

    # Spark cannot compare maps or variants, but it can compare their JSON.
    micros = "yyyy-MM-dd HH:mm:ss.SSSSSS"
    exact = {"timestampFormat": f"{micros}XXX", "timestampNTZFormat": micros}
    keys = [
        functions.to_json(functions.struct(name), exact)
        if re.search("map<|variant", kind)
        else functions.col(name)
        for name, kind in dataframe.dtypes
    ]
    return dataframe.sortWithinPartitions(*keys)


def _arranged(dataframe: DataFrame, files: FileOptions) -> DataFrame:
    """Has Spark shuffle the rows, and make a partition for each of `num_shards`."""
    from pyspark.sql import functions

    count: list[Value] = [files.num_shards] if files.num_shards else []
    if not files.shuffle:
        # Spark sorts each partition itself before it deals the rows out.
        return dataframe.repartition(*count) if count else dataframe
    # A random partition for each row, and a random order in each, make a uniform shuffle.
    # The numbers go by a row's position, so a task that ran again in another order would send
    # its rows elsewhere, and some would be lost or repeated (SPARK-38160).
    keyed = _in_one_order(dataframe).withColumn("key", functions.rand(files.seed))
    return keyed.repartition(*count, "key").sortWithinPartitions("key").drop("key")


def _collected(reports: DataFrame) -> list[Value]:
    """Runs the job and returns its reports. A refused value raises as in a local write."""
    from pyspark.errors import PythonException

    try:
        return reports.collect()
    except PythonException as error:
        if refusal := re.search(r"^ValueError: (feature .*)", str(error), re.MULTILINE):
            raise ValueError(refusal[1]) from error
        raise


def _written_partitions(
    dataframe: DataFrame, staging: Staging, names: list[str], options: DataOptions
) -> tuple[list[Written], DataOptions]:
    """Runs the job, and again if a column must be JSON. Also returns the options that it took."""
    while True:
        task = functools.partial(_write_partition, staging, names, options)
        # Spark returns one attempt's result for each partition. The files of any other attempt
        # are never committed, and are cleared away.
        rows = _collected(dataframe.mapInArrow(task, "report binary"))
        reports = sorted((pickle.loads(row.report) for row in rows), key=lambda r: r.partition)
        reasons = {key: why for report in reports for key, why in report.json_reasons.items()}
        if not reasons:
            return [report.written for report in reports], options
        for column, reason in reasons.items():
            warnings.warn(json_warning(column, reason), stacklevel=3)
        features = {**options.schema.features, **{key: Feature.of_json(key) for key in reasons}}
        options = dataclasses.replace(
            options, schema=dataclasses.replace(options.schema, features=features)
        )


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _arrow_schema(dataframe: DataFrame) -> _pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_schema

    # Older versions have no such argument, and always use UTC.
    has_zone = "timezone" in inspect.signature(to_arrow_schema).parameters
    zone: dict[str, Value] = {"timezone": "UTC"} if has_zone else {}
    return to_arrow_schema(dataframe.schema, **zone)


def write(dataframe: DataFrame, path: AnyPath, **options: Value) -> Value:
    """Writes a DataFrame as TFRecord shards, all or nothing, in the order of its partitions.

    Args:
      dataframe: a `pyspark.sql.DataFrame`.
      path: a folder or a URL that the driver and all executors reach by the same name.
      **options: those of `tf_serialize.write`. Each partition gives one shard, or more if it
        passes `shard_bytes`. `num_shards` repartitions first, which changes the order.

    Returns:
      The manifest or, with `splits`, a dict of them.
    """
    data_options, file_options = sorted_options(options, "spark.write", ("batched", *FOR_SOURCES))
    names = data_options.top_level(dataframe.columns)
    dataframe = dataframe.select(*map(_quoted, names))
    no_rows = Stream("the DataFrame", _arrow_schema(dataframe), lambda _: ())
    # Spark would take a dot in a name for a step into a struct, so the columns travel by number.
    dataframe = dataframe.toDF(*(f"c{i}" for i in range(len(names))))

    output = to_path(path, options.get("storage_options"))
    with open_destination(Outputs, output, file_options) as destination:
        data_options = appending(data_options, destination)
        destination.check(destination.names, streams_source([no_rows], data_options, 0).record_type)
        dataframe, files = _arranged(dataframe, destination.options), destination.options
        destination.options = dataclasses.replace(
            files, shuffle=False, num_shards=files.num_shards and 1
        )
        staging = destination.staging(destination.names)
        destination.share()
        partitions, data_options = _written_partitions(dataframe, staging, names, data_options)
        record_type = streams_source([no_rows], data_options, 0).record_type
        assert record_type
        staged: dict[str, list[Staged]] = {name: [] for name in destination.names}
        types = [record_type, *filter(None, (written.record_type for written in partitions))]
        missing = {
            key for each in types for key, feature in each.features.items() if feature.masked
        }
        for written in partitions:
            for name, (own,) in written.staged.items():
                if own.num_records:
                    staged[name].append(own)
        if not all(staged.values()):
            # Even an output with no records has a shard.
            empty = drain(Source(lambda _: None), staging, False).staged
            staged = {name: own or list(empty[name]) for name, own in staged.items()}
        return results(destination.commit([Written(staged, record_type.with_masks(missing))]))
