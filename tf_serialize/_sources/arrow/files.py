"""Parquet files, and Arrow's own file and stream formats."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tf_serialize._base.ahead import ahead, read_ahead
from tf_serialize._base.text import option
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._find.search import Entry
from tf_serialize._fs.paths import FilePath
from tf_serialize._native.library import num_threads
from tf_serialize._sources.arrow.partitions import Partitions
from tf_serialize._sources.arrow.source import Stream, naming, streams_source

_BATCH_BYTES = 16 << 20
# Dictionary encoding understates the size of rows, so their number has a limit too.
_MAX_BATCH_ROWS = 1 << 16
_READ_BUFFERS_BYTES = 32 << 20
# Each takes the memory of up to three batches.
_MOST_THREADS = 4
_TICKS_PER_SECOND = {"ns": 10**9, "us": 10**6, "ms": 10**3, "s": 1}
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def _open_parquet(
    path: FilePath, int96_unit: str = "ns", metadata: pq.FileMetaData | None = None
) -> pq.ParquetFile:
    def opened(**options: object) -> pq.ParquetFile:
        file = pa.OSFile(path.text) if path.is_local else path.open("rb", reads_ahead=False)
        return pq.ParquetFile(
            file,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            **options,
        )

    # Without a buffer size, each column of a row group is read whole.
    metadata = opened().metadata if metadata is None else metadata
    share = _READ_BUFFERS_BYTES // max(metadata.num_columns, 1)
    return opened(metadata=metadata, buffer_size=max(min(share, 1 << 20), 4096))


def _bytes_per_row(group: pq.RowGroupMetaData) -> int:
    """Estimates a row's size in memory, where a number that took a few bits takes eight bytes."""
    columns = map(group.column, range(group.num_columns))
    size = sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in columns)
    return int(size // max(group.num_rows, 1))


def _parquet_batches(path: FilePath, unit: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    file, wanted = _open_parquet(path, unit), set(names)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    row_bytes = max(map(_bytes_per_row, groups), default=0)
    row_bytes = max(row_bytes, 8 * len(names), 1)
    fixed = all(pa.types.is_primitive(f.type) for f in file.schema_arrow if f.name in wanted)
    rows = _BATCH_BYTES // row_bytes + 1
    rows = rows if fixed else min(rows, _MAX_BATCH_ROWS)
    largest = max((group.num_rows for group in groups), default=0)
    if len(groups) < 2 or largest > 3 * rows:
        yield from read_ahead(file.iter_batches(rows, columns=names))
        return

    # pyarrow gives each column one thread, which leaves the others idle if one column is most of
    # the file. So row groups that are small enough are read side by side.
    def read(numbers: range) -> list[pa.RecordBatch]:
        own = _open_parquet(path, unit, file.metadata)
        return list(own.iter_batches(rows, list(numbers), names))

    step, every = max(rows // max(largest, 1), 1), range(len(groups))
    with ThreadPoolExecutor(threads := min(num_threads(), _MOST_THREADS)) as pool:
        tasks = (pool.submit(read, every[first : first + step]) for first in every[::step])
        for batches in ahead(tasks, threads):
            yield from batches.result()


def _times(path: FilePath, column: str, unit: str) -> Iterator[np.ndarray]:
    for batch in _open_parquet(path, unit).iter_batches(columns=[column]):
        values = batch.column(0)
        while pa.types.is_nested(values.type):
            if pa.types.is_map(values.type):
                values = pa.ListArray.from_arrays(values.offsets, values.values)
            inner = values.flatten()
            values = inner[-1] if isinstance(inner, list) else inner
        if pa.types.is_timestamp(values.type):
            yield values.view(pa.int64()).drop_null().to_numpy()


def _is_exact(path: FilePath, column: str, unit: str) -> bool:
    """Whether a unit holds all of an INT96 column's times exactly.

    It compares with seconds, which cannot overflow, and nanoseconds, whose low bits stay right.
    """
    per_second = _TICKS_PER_SECOND[unit]
    readings = (_times(path, column, each) for each in (unit, "s", "ns"))
    with naming(path.text):
        return all(
            np.array_equal(ticks // per_second, seconds)
            and np.array_equal(ticks * (10**9 // per_second), nanoseconds)
            for ticks, seconds, nanoseconds in zip(*readings, strict=True)
        )


def _int96_unit(columns: Sequence[tuple[FilePath, str]]) -> str:
    """Returns the finest unit that holds every time. In any other, pyarrow wraps or cuts them."""
    culprits = []
    for unit in _TICKS_PER_SECOND:
        culprit = next((each for each in columns if not _is_exact(*each, unit)), None)
        if culprit is None:
            return unit
        culprits.append(f"{culprit[1]!r} in {culprit[0]}")
    raise ValueError(
        f"no unit of int64 holds all the INT96 times of {' and '.join(dict.fromkeys(culprits))}: "
        "they lie too far from 1970 for their precision. Leave the column out with "
        f"{option('columns')}, or pass a table that pyarrow has read with "
        "coerce_int96_timestamp_unit"
    )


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
            if column.physical_type == "INT96"
            and any(f"{column.path}.".startswith(f"{name}.") for name in wanted)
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
    opener = pa.ipc.open_file if path.read_range(0, 6) == b"ARROW1" else pa.ipc.open_stream
    return opener(file, options=pa.ipc.IpcReadOptions(included_fields=fields))


def _ipc_batches(path: FilePath, schema: pa.Schema, names: list[str]) -> Iterator[pa.RecordBatch]:
    reader = _open_ipc(path, [schema.get_field_index(name) for name in names])
    is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        # Nothing has checked what a file holds, and Arrow's functions trust it.
        batch.validate(full=True)
        yield batch


def _refuse_cut(path: FilePath) -> None:
    """Refuses a stream with no end marker. pyarrow accepts one that is cut between batches."""
    size = len(_END_OF_STREAM)
    if (
        path.read_range(0, 6) != b"ARROW1"
        and path.read_range(path.size() - size, size) != _END_OF_STREAM
    ):
        raise ValueError(
            f"{path} lacks the mark that ends an Arrow stream, so it may be cut short. To take "
            "what it has, pass pyarrow.ipc.open_stream(path)"
        )


def _ipc_stream(entry: Entry, options: DataOptions) -> Stream:
    path = entry.path
    with naming(path.text):
        schema = shown = _open_ipc(path).schema
    _refuse_cut(path)
    if entry.columns is not None and options.columns is None:
        if lacking := [name for name in entry.columns if name not in schema.names]:
            raise ValueError(f"{path} lacks the column {lacking[0]!r}, which state.json lists")
        shown = pa.schema(map(schema.field, entry.columns), schema.metadata)
    return Stream(path.text, shown, functools.partial(_ipc_batches, path, schema))


def ipc_source(entries: Sequence[Entry], partitions: Partitions, options: DataOptions) -> Source:
    streams = [_ipc_stream(entry, options) for entry in entries]
    return streams_source(partitions.added_to(streams), options, None)
