"""Tells what kind of files some paths name, and opens them as a source."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence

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


def _walk(folder: str) -> Iterator[str]:
    for name in fs.names_in(folder):
        path = fs.join(folder, name)
        if not fs.is_folder(path):
            yield path
        elif not is_side_file(name) or "=" in name:
            yield from _walk(path)


def _data_files(named: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the data files, and what the folders hold besides."""
    paths: list[str] = []
    others: list[str] = []
    for path in named:
        for match in fs.matching(path):
            if not fs.is_folder(match):
                name = fs.split(match)[1]
                if match == path or _CSV_NAME.fullmatch(name) or not is_side_file(name):
                    paths.append(match)
            elif saved := huggingface.saved_files(match):
                paths += saved
            else:
                for file in _walk(match):
                    (others if is_side_file(fs.split(file)[1]) else paths).append(file)
    return paths, others


def _below_root(named: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Each path, less the folder that all the given names and patterns start with."""

    def start(path: str) -> str:
        literal = path if fs.exists(path) else re.split(r"[*?[]", path)[0]
        return path if fs.is_folder(path) else fs.split(literal)[0]

    levels = zip(*(start(path).rstrip("/").split("/") for path in named), strict=False)
    depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(path.split("/")[depth:]) for path in paths]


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
    paths, others = _data_files(named)
    if not paths:
        raise FileNotFoundError(f"there are no data files in {', '.join(named)}")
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
    from tf_serialize._sources.arrow.files import ipc_source, parquet_source
    from tf_serialize._sources.arrow.partitions import Partitions

    partitions = Partitions(_below_root(named, paths))
    if kind != "CSV":
        return (parquet_source if kind == "Parquet" else ipc_source)(paths, partitions, options)
    require("duckdb", "reading CSV")
    from tf_serialize._sources.csv.source import csv_source

    if skipped := [path for path in others if _CSV_NAME.fullmatch(path)]:
        warnings.warn(
            f"{', '.join(skipped[:5])}: left out, since such a name in a folder is not taken for "
            "data; give a pattern to choose the files",
            stacklevel=2,
        )
    return csv_source(paths, partitions, options)
