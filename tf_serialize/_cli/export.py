"""The part of `convert` that writes TFRecord files as Parquet, Arrow or JSON Lines."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING

from tf_serialize._base.progress import progress_bar
from tf_serialize._base.text import option
from tf_serialize._cli.salvage import without_damage
from tf_serialize._find.contents import Contents, look
from tf_serialize._find.kinds import RECORDS
from tf_serialize._fs.paths import FilePath
from tf_serialize._read.reader import Reader, arrow_batches
from tf_serialize._write.one_file import new_file
from tf_serialize._write.write import write

if TYPE_CHECKING:
    import pyarrow as pa

# Rows become Python objects this many at a time.
_JSON_ROWS = 1024


def _write_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_arrow(schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: IO[bytes]) -> None:
    import pyarrow as pa

    with pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _json_type(kind: pa.DataType) -> pa.DataType:
    """Returns the type to cast to for JSON. Times become text, since Python's cannot hold all."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _json_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_json_type(kind.key_type), _json_type(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.list_(_json_type(kind.value_type), getattr(kind, "list_size", -1))
    if pa.types.is_temporal(kind):
        return pa.int64() if pa.types.is_duration(kind) else pa.string()
    return pa.float32() if kind == pa.float16() else kind


def _write_json_lines(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: IO[bytes]
) -> None:
    import pyarrow as pa

    from tf_serialize._cli.records import json_value
    from tf_serialize._columns.arrow_values import python_values

    plain = pa.schema([(field.name, _json_type(field.type)) for field in schema])
    encode = json.JSONEncoder(ensure_ascii=False, default=json_value).encode
    for batch in batches:
        for start in range(0, batch.num_rows, _JSON_ROWS):
            rows = python_values(batch.slice(start, _JSON_ROWS).cast(plain).to_struct_array())
            file.write("".join(f"{encode(row)}\n" for row in rows).encode())


_WRITERS = {".parquet": _write_parquet, ".arrow": _write_arrow, ".jsonl": _write_json_lines}


def is_export(output: str) -> bool:
    """Whether the output names a file to export to. With a slash at the end, it is a folder."""
    suffix = os.path.splitext(output)[1].lower()
    if suffix == ".csv":
        raise ValueError(f"CSV cannot hold lists, bytes or types; export to {', '.join(_WRITERS)}")
    if re.search(r"\.(json|ndjson|tsv|feather|(jsonl?|csv|tsv)\.\w+)\Z", output, re.IGNORECASE):
        warnings.warn(
            f"the output will be a folder of TFRecord files; only {', '.join(_WRITERS)} export",
            stacklevel=2,
        )
    return suffix in _WRITERS


@contextlib.contextmanager
def _sound_copy(found: Contents, progress: bool | None) -> Iterator[str]:
    """Copies the sound records to a temporary output, since a Reader takes no damaged files."""
    with tempfile.TemporaryDirectory(prefix="tf-serialize-") as folder:
        copy = os.path.join(folder, "sound")
        write(without_damage(found, progress), copy, sync=False, progress=progress)
        yield copy


def export(
    sources: Sequence[FilePath],
    path: FilePath,
    split: str | None,
    skip_damaged: bool,
    columns: Sequence[str] | None = None,
    overwrite: bool = False,
    sync: bool = True,
    progress: bool | None = None,
    **others: object,
) -> int:
    """Streams the records into one file, all or nothing. Returns how many they were."""
    suffix = os.path.splitext(path.name)[1].lower()
    if others:
        raise ValueError(f"{option(min(others))} does not apply to a {suffix} file")
    found = look(sources, RECORDS if skip_damaged else None)
    if found.kind != RECORDS:
        raise ValueError(
            f"only TFRecord files can be exported to {suffix}, but {found.files[0]} is {found.kind}"
        )
    with new_file(path, overwrite, sync) as out, contextlib.ExitStack() as stack:
        if skip_damaged:
            copy = stack.enter_context(_sound_copy(found.chosen(split), progress))
            reader = Reader(copy, columns=columns)
        else:
            reader = Reader(sources, split=split, columns=columns)
        stream, done = arrow_batches(reader), [0, 0]

        def counting(batch: pa.RecordBatch) -> pa.RecordBatch:
            done[:] = done[0] + batch.num_rows, done[1] + batch.nbytes
            return batch

        with progress_bar(progress, len(reader), lambda: (done[0], done[1])):
            _WRITERS[suffix](stream.schema, map(counting, stream), out)
    return len(reader)
