"""Everything that `write` takes without TensorFlow."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import length_hint

import numpy as np

from tf_serialize._base.optional import is_instance
from tf_serialize._base.text import option
from tf_serialize._columns.arrays import is_scipy_sparse
from tf_serialize._columns.options import DataOptions, only_for_rows
from tf_serialize._columns.ragged import Ragged
from tf_serialize._columns.rows import has_scalar
from tf_serialize._columns.source import Outcome, Source
from tf_serialize._find.contents import Contents, assumed_kind, look
from tf_serialize._fs.paths import FilePath
from tf_serialize._fs.storage import StorageOptions, to_paths
from tf_serialize._native.writer import NativeWriter
from tf_serialize._schema.structure import Value, flatten
from tf_serialize._sources import huggingface
from tf_serialize._sources.batch import Batch
from tf_serialize._sources.files import files_sources
from tf_serialize._sources.numpy import arrays_source
from tf_serialize._sources.rows import rows_source
from tf_serialize._sources.sink import Sink
from tf_serialize._sources.tfrecords import append_stored, stored_source


def _is_path(data: Value) -> bool:
    return isinstance(data, str | os.PathLike | FilePath)


def _are_paths(data: Value) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(map(_is_path, data))


def _speaks_arrow(data: Value) -> bool:
    return any(hasattr(data, name) for name in ("__arrow_c_stream__", "__arrow_c_array__", "iloc"))


def _is_reader(data: Value) -> bool:
    """Whether it is a Reader. The class is in a higher layer, so it cannot be imported here."""
    return hasattr(type(data), "_stored_rows")


def holds_arrow(data: Value) -> bool:
    return any(map(_speaks_arrow, flatten(data)[0].values()))


def _is_batch(data: Value) -> bool:
    is_tensor = is_instance(
        data, "tensorflow", "Tensor", "Variable", "RaggedTensor", "SparseTensor"
    )
    is_tensor = is_tensor or is_instance(data, "tf_serialize._tf.masked", "Masked")
    return (
        isinstance(data, Mapping | tuple | np.ndarray | Ragged)
        or is_tensor
        or is_scipy_sparse(data)
    )


def append_batch(sink: Sink, writer: NativeWriter, batch: Value, name: str) -> None:
    """Writes one batch of any kind. `name` is what messages call it."""
    if _is_reader(batch):
        append_stored(sink, writer, batch._stored_rows(), name)
    elif holds_arrow(batch):
        from tf_serialize._sources.arrow.objects import append_object

        append_object(sink, writer, batch, name)
    elif _is_batch(batch) or isinstance(batch, list):
        Batch.observed(batch, sink, name).append_to(writer)
    else:
        raise TypeError(f"a batch is arrays or Arrow data, not {type(batch).__name__}")


def _batches_source(batches: Iterable[Value], first: Value, sink: Sink) -> Source:
    named = ((f"batch {number}", batch) for number, batch in enumerate(batches))

    def write(writer: NativeWriter) -> Outcome:
        for name, batch in named:
            append_batch(sink, writer, batch, name)
        if holds_arrow(first):
            return sink.finish(absent_is_empty=False)
        # Only if no batch has rows do the shapes of an empty one count.
        if not sink.num_rows:
            sink.observe(Batch(first, sink).seen, "the data")
        return sink.finish()

    return Source(write)


def _is_table(value: Value) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return _speaks_arrow(value) and any(hasattr(type(value), n) for n in ("columns", "schema"))


def _is_a_batch(item: Value, options: DataOptions) -> bool:
    """Tells an iterable of batches from one of rows, by its first item. It never guesses."""
    if options.batched is not None:
        return bool(options.batched)
    if has_scalar(item):
        return False
    leaves = flatten(item)[0].values()
    if any(map(_is_table, leaves)):
        return True
    if len({v.shape[0] if hasattr(v, "shape") else length_hint(v) for v in leaves}) != 1:
        return False
    raise ValueError(
        "the first item has no scalar, and all its features are equally long, so the items could "
        "be rows or batches: pass batched=False or batched=True"
    )


def _iterable_source(data: Iterable[Value], options: DataOptions) -> Source:
    items, again = iter(data), data if isinstance(data, Sequence) else None
    head = list(itertools.islice(items, 1))
    if not head and not options.schema.tree:
        raise ValueError(
            f"the iterable has no batch or row, so it needs a whole {option('schema')}"
        )
    items = itertools.chain(head, items)
    if not head or not _is_a_batch(head[0], options):
        return rows_source(items, options, again)
    if again is None:
        return _batches_source(items, head[0], Sink(options))
    sink = Sink(options, lambda final: _batches_source(again, head[0], Sink(final)))
    return _batches_source(items, head[0], sink)


def looked_into(data: Value, options: DataOptions, storage_options: StorageOptions = None) -> Value:
    """Replaces paths with what they hold, so that they are searched only once."""
    if _is_path(data) or (_are_paths(data) and options.batched is not False):
        assumed = assumed_kind(options.text, bool(options.csv_options))
        return look(to_paths(data, storage_options), assumed)
    return data


def splits_in(data: Value) -> Mapping[str, Value] | None:
    """Returns the source for each split, such as "train", of what `looked_into` returned."""
    return data.splits if isinstance(data, Contents) else huggingface.named_splits(data)


def open_source(data: Value, options: DataOptions) -> Source:
    data = looked_into(data, options)
    if isinstance(data, Contents):
        return files_sources([data], options)[0]
    is_whole = _is_batch(data) or _speaks_arrow(data)
    if options.batched is False and (is_whole or huggingface.is_dataset(data)):
        raise only_for_rows()
    options.refuse("data that is not in files", "text")
    options.refuse("data that is not CSV", "csv_options")
    if (tables := huggingface.untyped_tables(data)) is not None:
        return _iterable_source(tables, replace(options, batched=True))
    if huggingface.is_dataset(data):
        return huggingface.dataset_source(data, options)
    if _is_reader(data):
        return stored_source(data._stored_rows(), options)
    if is_whole and holds_arrow(data):
        from tf_serialize._sources.arrow.objects import object_source

        return object_source(data, options)
    if is_whole:
        return arrays_source([("the table", data)], Sink(options), whole=True)
    if not isinstance(data, Iterable):
        raise TypeError(
            f"cannot write data of the type {type(data).__name__}: pass a tf.data.Dataset, "
            "arrays, Arrow data, an iterable of rows or batches, or a path"
        )
    return _iterable_source(data, options)
