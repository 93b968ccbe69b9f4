"""Hugging Face datasets and their streams."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tf_serialize._base.optional import is_instance
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.source import Source
from tf_serialize._schema.structure import Value

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

_BATCH_BYTES = 16 << 20
_MAX_BATCH_ROWS = 8192
_STREAMED_BATCH_ROWS = 256


def is_dataset(data: object) -> bool:
    return is_instance(data, "datasets", "Dataset", "IterableDataset")


def named_splits(data: Value) -> dict[str, Value] | None:
    """Returns the source for each split, such as "train", if the data has splits."""
    if not is_instance(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        return None
    for name in map(str, data):
        if "/" in name or name in ("", ".", ".."):
            raise ValueError(f"the dataset names {name!r}, which is not directly inside it")
    return {str(name): split for name, split in data.items()}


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
