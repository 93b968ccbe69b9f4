"""Everything that `write` takes without TensorFlow."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping

import numpy as np

from tf_serialize._columns.options import FROM_ROWS, DataOptions
from tf_serialize._model.optional import is_instance, require
from tf_serialize._model.structure import Value, flatten
from tf_serialize._sources import huggingface
from tf_serialize._sources.files import files_source
from tf_serialize._sources.numpy import arrays_source, is_scipy_sparse
from tf_serialize._store.output import Source


def _is_path(data: Value) -> bool:
    return isinstance(data, str | os.PathLike)


def _speaks_arrow(data: Value) -> bool:
    return any(hasattr(data, name) for name in ("__arrow_c_stream__", "__arrow_c_array__", "iloc"))


def holds_arrow(data: Value) -> bool:
    return any(map(_speaks_arrow, flatten(data)[0].values()))


def _is_batch(data: Value) -> bool:
    is_tensor = is_instance(data, "tensorflow", "Tensor", "Variable")
    return isinstance(data, Mapping | tuple | np.ndarray) or is_tensor or is_scipy_sparse(data)


def _batches_source(first: Value, rest: Iterable[Value] | None, options: DataOptions) -> Source:
    """`rest` is None if `first` is all of the data."""
    if holds_arrow(first):
        require("pyarrow", "Arrow data")
        from tf_serialize._sources.arrow.objects import objects_source

        return objects_source(first, rest, options)
    return arrays_source(itertools.chain([first], rest or ()), options, whole=rest is None)


def open_source(data: Value, options: DataOptions) -> Source:
    if options.batched is False:
        raise ValueError(f"`batched=False` applies to a Dataset only. {FROM_ROWS}")
    if _is_path(data):
        return files_source([data], options)
    if isinstance(data, list | tuple) and data and all(map(_is_path, data)):
        return files_source(data, options)
    options.refuse("data that is not CSV", "csv_options")
    if huggingface.is_dataset(data):
        return huggingface.dataset_source(data, options)
    if _is_batch(data) or _speaks_arrow(data):
        return _batches_source(data, None, options)
    if not isinstance(data, Iterable):
        raise TypeError(
            f"cannot write data of the type {type(data).__name__}: pass a tf.data.Dataset, "
            "arrays, Arrow data, an iterable of batches, or a path"
        )
    batches = iter(data)
    for first in batches:
        if isinstance(first, list) and not options.batched:
            raise ValueError(
                "these lists could be rows or batches: pass {'x': lists} for rows, or batched=True"
            )
        return _batches_source(first, batches, options)
    raise ValueError("the iterable has no batch, so there is no schema to write")
