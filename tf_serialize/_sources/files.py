"""Tells what kind of files some paths name, and opens them as a source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import tensorflow as tf

from tf_serialize._files import filesystem as fs
from tf_serialize._files import infer, records
from tf_serialize._files.locate import is_side_file, locate
from tf_serialize._files.scan import starts_with_a_record
from tf_serialize._sources import huggingface
from tf_serialize._sources.dataset import records_source
from tf_serialize._sources.numpy import npy_source, npz_source
from tf_serialize._sources.source import DataOptions, Source, require

_CSV_NAME = re.compile(r".*\.(csv|tsv|tab|txt)(\.gz|\.zst)?", re.IGNORECASE | re.DOTALL)
_MAGIC = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff" * 4: "Arrow", b"\x93NUMPY": ".npy"}


def _kind(path: str, options: DataOptions) -> str:
    name = fs.split(path)[1].lower()
    if _CSV_NAME.fullmatch(name):
        return "CSV"
    head = fs.read_bytes(path, 8)
    for magic, kind in _MAGIC.items():
        if head.startswith(magic):
            return kind
    if name.endswith(".npz"):
        return ".npz"
    if "tfrecord" in name or starts_with_a_record(path):
        return "TFRecord"
    if options.csv_options:
        return "CSV"
    raise ValueError(
        f"{path} is not Parquet, Arrow, .npy, .npz or TFRecord, and is not named as CSV is "
        "(.csv, .tsv, .tab or .txt, with or without .gz or .zst)"
    )


def _walk(folder: str, inside: str = "") -> Iterator[tuple[str, str]]:
    """Yields each data file's path, and its path inside the folder."""
    for name in fs.names_in(folder):
        path = fs.join(folder, name)
        if fs.is_folder(path) and (not is_side_file(name) or "=" in name):
            yield from _walk(path, f"{inside}{name}/")
        elif not is_side_file(name):
            yield path, inside + name


def _tfrecord_source(paths: list[str], options: DataOptions) -> Source:
    options.refuse("TFRecord files, whose records are copied", "encodings", "sequences", "columns")
    options.refuse("TFRecord files", "fill_nulls")
    groups = locate(paths)
    files = [file for group in groups for file in group.files]
    for file in files:
        file.check_size()
    # TensorFlow's reader would pass over some damage, unless it knows how many records to expect.
    infer.survey([file for file in files if file.records is None], contents=False)
    chunks: tf.data.Dataset = records.chunks_in_order(groups)
    return records_source(chunks, infer.stored_schema(files), records.count_records(files))


def files_source(given: Iterable[fs.AnyPath], options: DataOptions) -> Source:
    named = [fs.normalize(path) for path in given]
    files: list[tuple[str, str]] = []
    for path in named:
        for match in fs.matching(path):
            if not fs.is_folder(match):
                name = fs.split(match)[1]
                if match == path or _CSV_NAME.fullmatch(name) or not is_side_file(name):
                    files.append((match, ""))
            elif saved := huggingface.saved_files(match):
                files += [(file, "") for file in saved]
            else:
                files += _walk(match)
    if not files:
        raise FileNotFoundError(f"there are no data files in {', '.join(named)}")
    paths = [path for path, _ in files]
    examples = {_kind(path, options): path for path in reversed(paths)}
    if len(examples) > 1:
        mix = " and ".join(f"{path} is {kind}" for kind, path in examples.items())
        raise ValueError(f"the files must be of one kind, but {mix}")
    (kind,) = examples
    if kind != "CSV":
        options.refuse(f"{kind} files", "csv_options")
    if kind in ("CSV", ".npy", ".npz") and not all(map(fs.is_local, paths)):
        raise ValueError(f"{kind} files must be local")

    if kind == "TFRecord":
        return _tfrecord_source(named, options)
    if kind in (".npy", ".npz"):
        return (npy_source if kind == ".npy" else npz_source)(paths, options)
    require("pyarrow", f"reading {kind}")
    if kind == "CSV":
        require("duckdb", "reading CSV")
        from tf_serialize._sources.csv.source import csv_source

        return csv_source(paths, options)
    from tf_serialize._sources.arrow.files import ipc_source, parquet_source

    return parquet_source(files, options) if kind == "Parquet" else ipc_source(paths, options)
