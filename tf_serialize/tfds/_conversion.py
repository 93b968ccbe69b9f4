"""Writes staged records once more, where TFDS needs another form than the writer gives them.

TFDS has an image or a sound under its own key, with no path. And in a `Sequence`, it keeps float64
as a bytes value for each item.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tf_serialize._columns.cast import MisfitError
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.rebuild import by_feature, rebuild
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.column import Column
from tf_serialize._schema.declared import Declared
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value
from tf_serialize._sources.sink import Sink
from tf_serialize._sources.tfrecords import StoredRows
from tf_serialize.tfds._features import in_tfds_encoding, is_bytes, num_sequences, with_bare_files
from tf_serialize.tfds._images import ImageCheck


def _has_items_as_bytes(feature: Feature) -> bool:
    return is_bytes(feature) and num_sequences(feature) > 0


def _stored(feature: Feature) -> Feature:
    if not _has_items_as_bytes(feature):
        return in_tfds_encoding(feature)
    return Feature(feature.key, DType.string).with_shape(feature.shape[: feature.ragged_rank])


def _items_as_bytes(column: Column[np.ndarray]) -> Column[np.ndarray]:
    values = np.ascontiguousarray(column.values)
    size = int(np.prod(values.shape[1:])) * values.itemsize
    return replace(column, values=values.reshape(-1).view(f"V{size}"))


def _check_images(
    key: str, images: Column[np.ndarray], paths: Column | None, check: ImageCheck, first_row: int
) -> None:
    for number, image in enumerate(images.values.ravel()):
        if problem := check.problem_of(image):
            path = paths.values.ravel()[number] if paths else ""
            path = path.decode(errors="replace") if isinstance(path, bytes) else path
            misfit = MisfitError(number, f"{path}: {problem}" if path else problem)
            raise misfit.in_row(key, first_row + misfit.inside(images.offsets).item)


def converted(rows: StoredRows, checks: Mapping[str, ImageCheck]) -> Source | None:
    """Returns the records in TFDS's form, or None if they have it already."""
    assert rows.record_type
    features = rows.record_type.features
    described, old_keys = with_bare_files(rows.record_type)
    final = described.map(_stored)
    if final == rows.record_type and not checks:
        return None

    def write(writer: NativeWriter) -> Outcome:
        sink = Sink(DataOptions(schema=Declared.exactly(final)))
        reader = ColumnReader(rows.records, list(features.values()))
        for parts, count in reader.chunks(TASK_BYTES):
            read: dict[str, Value] = {
                f.key: rebuild(f, own) for f, own in by_feature(features.values(), parts)
            }
            columns = {key: read[old] for key, old in old_keys.items()}
            for key, check in checks.items():
                _check_images(key, columns[key], read.get(f"{key}/path"), check, sink.num_rows)
            for key, feature in described.features.items():
                if _has_items_as_bytes(feature):
                    columns[key] = _items_as_bytes(columns[key])
            sink.append(writer, final.features, columns, count)
        return rows.record_type

    return Source(write, rows.num_rows)
