"""Hugging Face datasets, in memory and as `save_to_disk` leaves them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tf_serialize._base.optional import is_instance
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._fs.paths import FilePath
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

_BATCH_BYTES = 16 << 20
_MAX_BATCH_ROWS = 8192
_STREAMED_BATCH_ROWS = 256


def is_dataset(data: object) -> bool:
    return is_instance(data, "datasets", "Dataset", "IterableDataset")


def _plain_name(owner: object, name: object) -> str:
    if not isinstance(name, str) or "/" in name or name in ("", ".", ".."):
        raise ValueError(f"{owner} names {name!r}, which is not directly inside it")
    return name


def _listed(folder: FilePath, file: str, field: str) -> list[Any] | None:
    path = folder / file
    try:
        return json.loads(path.read_bytes()).get(field) if path.exists() else None
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def named_splits(data: Value) -> dict[str, Value] | None:
    """Returns the source for each split, such as "train", if the data has splits."""
    if is_instance(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        return {_plain_name("the dataset", str(name)): split for name, split in data.items()}
    if not isinstance(data, FilePath):
        return None
    names = _listed(data, "dataset_dict.json", "splits") or ()
    return {name: data / _plain_name(data, name) for name in names} or None


def saved_files(folder: FilePath) -> list[FilePath]:
    """Returns a saved dataset's files in order. The folder can hold others, such as caches."""
    if _listed(folder, "dataset_dict.json", "splits"):
        raise ValueError(f"{folder} has splits, so it must be the only source")
    files = _listed(folder, "state.json", "_data_files") or ()
    return [folder / _plain_name(folder, file.get("filename")) for file in files]


def _as_table(batch: dict[str, list[Value]]) -> pa.Table:
    import pyarrow as pa
    from datasets.features.features import cast_to_python_objects

    columns = {}
    for name, values in batch.items():
        try:
            # This encodes the images and sounds that a map has decoded.
            columns[name] = pa.array(cast_to_python_objects(values, only_1d_for_numpy=True))
        except (pa.ArrowException, OverflowError) as error:
            raise ValueError(
                f"the column {name!r} of the stream has values that fit no one type ({error}); "
                "give the stream `features`, or drop the column with remove_columns"
            ) from None
    return pa.table(columns)


def untyped_tables(data: Value) -> Iterator[pa.Table] | None:
    """Returns the batches of a stream that does not know its features, as one does after a map."""
    if not is_instance(data, "datasets", "IterableDataset") or data.features is not None:
        return None
    from tf_serialize._sources.arrow.leaves import with_files_described

    # The format "arrow" would keep only the keys of each batch's first row.
    batches = data.with_format(None).iter(_STREAMED_BATCH_ROWS)
    return (with_files_described(_as_table(batch)) for batch in batches)


def dataset_source(
    dataset: datasets.Dataset | datasets.IterableDataset, options: DataOptions
) -> Source:
    from tf_serialize._sources.arrow.source import Stream, streams_source

    count, rows = None, _STREAMED_BATCH_ROWS
    if is_instance(dataset, "datasets", "Dataset"):
        form = dataset.format
        if form["type"] == "custom":
            raise ValueError(
                "the dataset has a transform, which applies only as rows are read. Apply it with "
                "map, or drop it with with_format(None)"
            )
        if not form["output_all_columns"] and options.columns is None:
            dataset = dataset.select_columns(form["columns"])
        count = len(dataset)
        rows = min(
            _BATCH_BYTES * len(dataset.data) // (dataset.data.nbytes + 1) + 1, _MAX_BATCH_ROWS
        )

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        # In this format nothing is decoded, and select, shuffle and filter still apply.
        for table in dataset.select_columns(names).with_format("arrow").iter(rows):
            yield from (
                table.combine_chunks() if table.column(0).num_chunks > 16 else table
            ).to_batches()

    return streams_source(
        [Stream("the dataset", dataset.features.arrow_schema, read)], options, count
    )
