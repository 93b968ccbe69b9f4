"""Tells what kind of files some paths name, and opens them as a source."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Sequence

from tf_serialize._base.optional import require
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._format.find import (
    find,
    for_each,
    is_note,
    is_single_output,
    list_folder,
    to_paths,
)
from tf_serialize._format.locate import extension_of, without_text
from tf_serialize._format.shards import starts_with_a_record
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import AnyPath
from tf_serialize._sources import huggingface
from tf_serialize._sources.json_lines import JSON_LINES_NAME, json_lines_source
from tf_serialize._sources.media import MediaFolder, find_media, media_source
from tf_serialize._sources.numpy import npy_source, npz_source
from tf_serialize._sources.tfrecords import tfrecord_source

_CSV_NAME = re.compile(r".*\.(csv|tsv|tab|txt)(\.gz|\.zst)?", re.IGNORECASE | re.DOTALL)
_MARKS_OF_DATASETS = ("state.json", "dataset_dict.json")
_MAGIC = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff" * 4: "Arrow", b"\x93NUMPY": ".npy"}


def _kind(path: FilePath, options: DataOptions) -> str:
    name = path.name.lower()
    if _CSV_NAME.fullmatch(name):
        return "CSV"
    if JSON_LINES_NAME.fullmatch(name):
        return "JSON Lines"
    head = path.read_bytes(8)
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
        "(.csv, .tsv, .tab or .txt) or as JSON Lines is (.jsonl or .ndjson). For images or sounds, "
        "name one folder that holds them all"
    )


def _beside_records(files: list[FilePath], notes: list[FilePath]) -> list[FilePath]:
    """Any text file could be a table, unless it lies beside TFRecord files."""
    samples = list({extension_of(file): file for file in files}.values())
    if len(samples) < 2 or not any(for_each(starts_with_a_record, samples)):
        return files
    kept = without_text(files)
    notes += sorted(set(files).difference(kept))
    return kept


def _walk(folder: FilePath, notes: list[FilePath]) -> list[FilePath]:
    """Returns the data files at every depth, and adds the other files to `notes`."""
    listing = list_folder(folder)
    notes += (folder / name for name in listing.notes)
    files = _beside_records([folder / name for name in listing.files], notes)
    below = {name: _walk(folder / name, notes) for name in listing.folders}
    names = sorted([*(file.name for file in files), *below])
    return [path for name in names for path in below.get(name, [folder / name])]


def _below_root(named: Sequence[FilePath], paths: Sequence[FilePath]) -> list[str]:
    """Returns each path, less the folder that all the given names and patterns start with."""

    def start(path: FilePath) -> str:
        literal = path.text if path.exists() else re.split(r"[*?[]", path.text)[0]
        return path.text if path.is_folder() else literal.rpartition("/")[0]

    levels = zip(*(start(path).rstrip("/").split("/") for path in named), strict=False)
    depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(path.text.split("/")[depth:]) for path in paths]


def _data_files(named: Sequence[FilePath], notes: list[FilePath]) -> list[FilePath]:
    def data_among(matches: list[FilePath]) -> list[FilePath]:
        files: list[FilePath] = []
        for match in matches:
            is_data = _CSV_NAME.fullmatch(match.name) or not is_note(match.name)
            (files if is_data or is_single_output(match) else notes).append(match)
        return _beside_records(files, notes)

    paths = find(
        named,
        lambda path: path,
        lambda folder: huggingface.saved_files(folder) or _walk(folder, notes),
        data_among,
    )
    if not paths:
        raise FileNotFoundError(f"there are no data files in {', '.join(map(str, named))}")
    return paths


def _kinds(paths: Sequence[FilePath], options: DataOptions) -> dict[str, FilePath]:
    """Returns the first file of each kind."""
    kinds = for_each(lambda path: _kind(path, options), paths)
    return dict(zip(reversed(kinds), reversed(paths), strict=True))


def kinds_of_files(named: Sequence[FilePath]) -> dict[str, FilePath]:
    return _kinds(_data_files(named, []), DataOptions())


def media_folder(path: FilePath) -> MediaFolder | None:
    """Returns the images or sounds in a folder, if it has any and is no other source."""
    is_plain = path.is_folder() and not any((path / name).exists() for name in _MARKS_OF_DATASETS)
    folder = find_media(path) if is_plain else None
    for name in folder.others if folder else ():
        kind = None
        with contextlib.suppress(ValueError):
            kind = _kind(path / name, DataOptions())
        # Lists of labels or captions often lie beside images.
        if folder and kind not in (None, "CSV", "JSON Lines"):
            raise ValueError(
                f"the files must be of one kind, but {path / name} is {kind} and "
                f"{path / folder.files[0]} is {folder.medium}"
            )
    return folder


def _refuse_passed_over(kind: str, notes: Sequence[FilePath]) -> None:
    """Refuses to pass over files that look like data."""

    def may_hold_rows(name: str) -> object:
        if name.startswith((".", "_")) or name.lower().startswith(("readme", "license")):
            return False
        if kind == "TFRecord":
            is_table = _CSV_NAME.fullmatch(name) or JSON_LINES_NAME.fullmatch(name)
            return is_table and not is_note(name)
        if kind == "JSON Lines":
            return name.endswith(".json")
        return kind == "CSV" and _CSV_NAME.fullmatch(name)

    unclear = [path.text for path in notes if may_hold_rows(path.name)]
    if unclear:
        raise ValueError(
            f"{', '.join(unclear[:5])} may hold rows, but would be left out beside the {kind} "
            "files; choose the files with a pattern or a list"
        )


def files_source(given: Sequence[AnyPath], options: DataOptions) -> Source:
    named = to_paths(given)
    if len(named) == 1 and (folder := media_folder(named[0])):
        options.refuse("a folder of images or sounds", "csv_options")
        return media_source(folder, options)
    notes: list[FilePath] = []
    paths = _data_files(named, notes)
    examples = _kinds(paths, options)
    if len(examples) > 1:
        mix = " and ".join(f"{path} is {kind}" for kind, path in examples.items())
        raise ValueError(f"the files must be of one kind, but {mix}")
    (kind,) = examples
    if kind != "CSV":
        options.refuse(f"{kind} files", "csv_options")
    _refuse_passed_over(kind, notes)

    if kind == "TFRecord":
        return tfrecord_source(named, options)
    if kind in (".npy", ".npz"):
        return (npy_source if kind == ".npy" else npz_source)(paths, options)
    below = _below_root(named, paths)
    if kind == "JSON Lines" and not any("=" in path.rpartition("/")[0] for path in below):
        return json_lines_source(paths, None, options)
    require("pyarrow", f"reading {kind}")
    from tf_serialize._sources.arrow.files import ipc_source, parquet_source
    from tf_serialize._sources.arrow.partitions import Partitions

    partitions = Partitions(below)
    if kind == "JSON Lines":
        return json_lines_source(paths, partitions.added_to_row, options)
    if kind != "CSV":
        return (parquet_source if kind == "Parquet" else ipc_source)(paths, partitions, options)
    require("duckdb", "reading CSV")
    from tf_serialize._sources.csv.source import csv_source

    return csv_source(paths, partitions, options)
