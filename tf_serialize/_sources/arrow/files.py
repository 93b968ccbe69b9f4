"""Parquet files, and Arrow's own file and stream formats."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tf_serialize._columns.options import DataOptions
from tf_serialize._sources.arrow.partitions import Partitions
from tf_serialize._sources.arrow.source import Stream, naming, streams_source
from tf_serialize._store.paths import FilePath
from tf_serialize._store.staging import Source

_BATCH_BYTES = 16 << 20
# A file with dictionaries understates the size of its rows, so their number has a limit too.
_MAX_BATCH_ROWS = 1 << 16
_READ_BUFFERS_BYTES = 32 << 20


def _open_parquet(path: FilePath, int96_unit: str = "ns") -> pq.ParquetFile:
    def opened(**options: object) -> pq.ParquetFile:
        file = pa.OSFile(path.text) if path.is_local else path.open("rb", reads_ahead=False)
        return pq.ParquetFile(
            file, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit, **options
        )

    # Without a buffer size, each column of a row group is read whole.
    metadata = opened().metadata
    share = _READ_BUFFERS_BYTES // max(metadata.num_columns, 1)
    return opened(metadata=metadata, buffer_size=max(min(share, 1 << 20), 4096))


def _parquet_batches(path: FilePath, unit: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    file, wanted = _open_parquet(path, unit), set(names)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = max(
        (group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0
    )
    row_bytes = max(row_bytes, 8 * len(names), 1)
    fixed = all(pa.types.is_primitive(f.type) for f in file.schema_arrow if f.name in wanted)
    rows = _BATCH_BYTES // row_bytes + 1
    batches = file.iter_batches(rows if fixed else min(rows, _MAX_BATCH_ROWS), columns=names)
    # The next batch is read while this one is written.
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def _times(path: FilePath, column: str, unit: str) -> Iterator[pa.Array]:
    for batch in _open_parquet(path, unit).iter_batches(columns=[column]):
        values = batch.column(0)
        while pa.types.is_nested(values.type):
            if pa.types.is_map(values.type):
                values = pa.ListArray.from_arrays(values.offsets, values.values)
            inner = values.flatten()
            values = inner[-1] if isinstance(inner, list) else inner
        yield values.view(pa.int64()) if pa.types.is_timestamp(values.type) else pa.array([0])


def _fits(path: FilePath, column: str, unit: str, per_second: int) -> bool:
    """Whether a reading in `unit` agrees with one in seconds, which cannot overflow."""
    for fine, seconds in zip(_times(path, column, unit), _times(path, column, "s"), strict=True):
        if pc.any(pc.greater(pc.abs(pc.subtract(pc.divide(fine, per_second), seconds)), 1)).as_py():
            return False
    return True


def _int96_unit(columns: Sequence[tuple[FilePath, str]]) -> str:
    """INT96 times count nanoseconds, which pyarrow wraps around outside the years 1678 to 2261."""
    if all(_fits(path, column, "ns", 10**9) for path, column in columns):
        return "ns"
    for path, column in columns:
        if not _fits(path, column, "us", 10**6):
            warnings.warn(
                f"{path}: {column!r} has a time that overflows even in microseconds; it is stored "
                "as pyarrow reads it, wrapped around",
                stacklevel=2,
            )
    return "us"


def parquet_source(
    paths: Sequence[FilePath], partitions: Partitions, options: DataOptions
) -> Source:
    count, int96 = 0, []
    for path in paths:
        with naming(path.text):
            file = _open_parquet(path)
        # The total in the footer can be wrong.
        count += sum(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
        wanted = options.top_level(file.schema_arrow.names)
        int96 += [
            (path, column.path)
            for column in map(file.schema.column, range(len(file.schema)))
            if column.physical_type == "INT96" and column.path.startswith(tuple(wanted))
        ]
    unit = _int96_unit(int96)
    streams = [
        Stream(
            path.text,
            _open_parquet(path, unit).schema_arrow,
            functools.partial(_parquet_batches, path, unit),
        )
        for path in paths
    ]
    return streams_source(partitions.added_to(streams), options, count)


def _open_ipc(
    path: FilePath, fields: list[int] | None = None
) -> pa.ipc.RecordBatchFileReader | pa.RecordBatchReader:
    file = pa.memory_map(path.text) if path.is_local else path.open("rb")
    opener = pa.ipc.open_file if path.read_bytes(6) == b"ARROW1" else pa.ipc.open_stream
    return opener(file, options=pa.ipc.IpcReadOptions(included_fields=fields))


def _ipc_batches(path: FilePath, schema: pa.Schema, names: list[str]) -> Iterator[pa.RecordBatch]:
    reader = _open_ipc(path, [schema.get_field_index(name) for name in names])
    is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        # Nothing has checked what a file holds, and Arrow's functions trust it.
        batch.validate(full=True)
        yield batch


def ipc_source(paths: Sequence[FilePath], partitions: Partitions, options: DataOptions) -> Source:
    streams = []
    for path in paths:
        with naming(path.text):
            schema = _open_ipc(path).schema
        streams.append(Stream(path.text, schema, functools.partial(_ipc_batches, path, schema)))
    return streams_source(partitions.added_to(streams), options, None)
