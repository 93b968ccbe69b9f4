"""Writes a folder of images, sounds or texts, with the columns that lie beside those files."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.growth import Seen
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._find.classes import classes_of, refuse_pairs
from tf_serialize._find.contents import Contents
from tf_serialize._find.search import Entry
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value, flatten
from tf_serialize._sources.file_columns import FileColumn, content_and_path, read_in_batches
from tf_serialize._sources.file_rows import FileRows, rows_of
from tf_serialize._sources.metadata import Metadata, is_metadata
from tf_serialize._sources.sidecars import sidecars_among
from tf_serialize._sources.sink import Sink


def _file_columns(
    folder: Contents, rows: FileRows, options: DataOptions
) -> tuple[list[FileColumn], list[Entry]]:
    """Returns the columns that files give, and the files that are in none."""
    columns = [c for key, own in rows.files.items() for c in content_and_path(key, *own)]
    used: set[tuple[str, ...]] = set()
    for sidecars in sidecars_among(rows.others, folder.whole or folder.entries):
        used.update(entry.parts for entry in sidecars.files())
        if not options.may_want(key := sidecars.feature.key):
            continue
        column = sidecars.column(files for _, files in rows.files.values())
        example = next(filter(None, column.files), None)
        if example and key in rows.files:
            raise ValueError(
                f"{example.path} gives the column {key!r}, as {key}_file_name does. Rename that"
            )
        # A split that has none of them gets the key too, unless its table may give that.
        if example or not rows.metadata:
            columns.append(column)
    return columns, [entry for entry in rows.others if entry.parts not in used]


def _refuse_others(folder: Contents, others: Sequence[Entry], keys: Collection[str]) -> None:
    """Refuses files that no column uses, since they may hold captions, boxes or split lists."""
    if others:
        names = ", ".join("/".join(entry.parts) for entry in others[:5])
        raise ValueError(
            f"{folder} holds {folder.kind} files, and also {names}, which may be data. To read "
            "those, give a pattern. A .txt or .json joins the file of its name beside it. To join "
            "other columns or files, add a metadata.csv or metadata.jsonl with the column "
            f"file_name or NAME_file_name. To leave them out, ask for {', '.join(map(repr, keys))} "
            f"with {option('columns')}"
        )


def _refuse_clashes(metadata: Metadata, columns: Sequence[FileColumn]) -> None:
    """Refuses a table that has values under a key which files also give."""
    for feature, files, _ in columns:
        for key in {feature.key, feature.key.rpartition("/")[0] or feature.key}:
            pairs = zip(metadata.pop(key), metadata.origins, strict=True)
            if table := next((own for value, (own, _) in pairs if value is not None), None):
                example = next((entry.path for entry in files if entry), "the files")
                raise ValueError(
                    f"{table.path} has a column {key!r}, but {example} also gives that key. "
                    "Rename the table's column"
                )


def _labels(folder: Contents) -> tuple[np.ndarray, list[str]]:
    """Returns the number of each file's class, or -1 if it has none, and the classes' names."""
    # All the splits number their classes alike, even if one lacks some.
    classes = classes_of(folder.whole or folder.entries)
    names = sorted(set(filter(None, classes.values())))
    if len(names) == 1 and any(map(is_metadata, folder.others)):
        # Such a folder, often images/, only keeps the files apart from their table.
        names = []
    numbers = {name: number for number, name in enumerate(names)}
    labels = [numbers.get(classes[entry.parts] or "", -1) for entry in folder.entries]
    return np.array(labels, np.int64), names


def media_source(folder: Contents, options: DataOptions) -> Source:
    rows = rows_of(folder, options)
    metadata = rows.metadata
    columns, others = _file_columns(folder, rows, options)
    structure: dict[str, Value] = {}
    for column in columns:
        group, _, name = column.feature.key.rpartition("/")
        (structure.setdefault(group, {}) if group else structure)[name] = column.feature
    labels, classes = _labels(folder) if rows.are_files else (np.zeros(0, np.int64), [])
    if has_labels := (labels >= 0).any():
        structure["label"] = Feature("label", DType.int64, info={"names": classes})
    # Naming the columns says that nothing else in the folder is wanted.
    if options.columns is None:
        _refuse_others(folder, others, structure)
        if not any(map(is_metadata, folder.others)):
            refuse_pairs(folder)
    if metadata:
        _refuse_clashes(metadata, columns)
        if has_labels:
            metadata.yield_label(labels.tolist(), classes)
    sink = Sink(options, functools.partial(media_source, folder))
    features, tree = flatten(structure)
    features = {key: features[key] for key in sink.growth.select(features)}
    sink.observe(Seen(features, (), tree), str(folder))
    if not metadata:
        sink.growth.check_options()
    wanted = [column for column in columns if column.feature.key in features]

    def write(writer: NativeWriter) -> Outcome:
        for part, batch in read_in_batches(wanted, rows.num_rows, folder.entries[0].path.is_local):
            if has_labels and "label" in features:
                batch = {**batch, "label": Column(labels[part], (), labels[part] >= 0)}
            if metadata:
                metadata.append(sink, writer, part, features, batch)
            else:
                sink.append(writer, features, batch, part.stop - part.start)
        return sink.finish()

    return Source(write, rows.num_rows, None if metadata else sink.growth.record_type())
