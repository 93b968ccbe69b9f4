"""Hugging Face datasets, in memory and as `save_to_disk` leaves them. It never imports datasets."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from tf_serialize._files import filesystem as fs
from tf_serialize._sources.source import DataOptions, Source

_BATCH_BYTES = 16 << 20
_MAX_BATCH_ROWS = 8192
_STREAMED_BATCH_ROWS = 256


def _is(data: Any, *class_names: str) -> bool:
    module = sys.modules.get("datasets")
    return isinstance(
        data, tuple(getattr(module, name) for name in class_names if hasattr(module, name))
    )


def is_dataset(data: Any) -> bool:
    return _is(data, "Dataset", "IterableDataset")


def _inside(folder: str, name: Any) -> str:
    if not isinstance(name, str) or "/" in name or name in ("", ".", ".."):
        raise ValueError(f"{folder} names {name!r}, which is not directly inside it")
    return fs.join(folder, name)


def _listed(folder: str, file: str, field: str) -> Any:
    path = fs.join(folder, file)
    if not fs.is_folder(folder) or not fs.exists(path):
        return None
    try:
        return json.loads(fs.read_bytes(path)).get(field)
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def splits_of(data: Any) -> dict[str, Any] | None:
    """The source for each split, if the data has splits."""
    if _is(data, "DatasetDict", "IterableDatasetDict"):
        return {fs.split(_inside("the dataset", str(name)))[1]: d for name, d in data.items()}
    if not isinstance(data, str | os.PathLike):
        return None
    folder = fs.normalize(data)
    names = _listed(folder, "dataset_dict.json", "splits")
    return names and {name: _inside(folder, name) for name in names}


def saved_files(folder: str) -> list[str] | None:
    """A saved dataset's files in order. The folder can hold others, such as caches."""
    if _listed(folder, "dataset_dict.json", "splits"):
        raise ValueError(f"{folder} has splits, so it must be the only source")
    files = _listed(folder, "state.json", "_data_files")
    return files and [_inside(folder, file.get("filename")) for file in files]


def dataset_source(dataset: Any, options: DataOptions) -> Source:
    from tf_serialize._sources.arrow.objects import objects_source
    from tf_serialize._sources.arrow.source import Stream, streams_source

    count, rows = None, _STREAMED_BATCH_ROWS
    if _is(dataset, "Dataset"):
        if dataset.format["type"] == "custom":
            raise ValueError(
                "the dataset has a transform, which applies only as rows are read. Apply it with "
                "map, or drop it with with_format(None)"
            )
        count = len(dataset)
        rows = min(
            _BATCH_BYTES * len(dataset.data) // (dataset.data.nbytes + 1) + 1, _MAX_BATCH_ROWS
        )
    elif dataset.features is None:
        tables = dataset.with_format("arrow").iter(rows)
        return objects_source(next(tables), tables, options)

    def read(names: list[str]) -> Iterator[Any]:
        # In this format nothing is decoded, and select, shuffle and filter still apply.
        for table in dataset.select_columns(names).with_format("arrow").iter(rows):
            yield from (
                table.combine_chunks() if table.column(0).num_chunks > 16 else table
            ).to_batches()

    return streams_source(
        [Stream("the dataset", dataset.features.arrow_schema, read)], options, count
    )
