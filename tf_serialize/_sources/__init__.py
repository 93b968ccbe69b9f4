"""Everything that `write` can take."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_serialize._masked import Masked
from tf_serialize._serialize import to_leaf
from tf_serialize._sources import huggingface
from tf_serialize._sources.dataset import dataset_source
from tf_serialize._sources.files import files_source
from tf_serialize._sources.numpy import arrays_source, is_scipy_sparse, selected_leaves
from tf_serialize._sources.source import FROM_ROWS, DataOptions, Source, require
from tf_serialize._structure import flatten


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _speaks_arrow(data: Any) -> bool:
    return any(hasattr(data, name) for name in ("__arrow_c_stream__", "__arrow_c_array__", "iloc"))


def _leaves(data: Any) -> list[Any]:
    return list(flatten(data)[0].values())


def _is_batch(data: Any) -> bool:
    return (
        isinstance(data, Mapping | tuple | np.ndarray)
        or tf.is_tensor(data)
        or is_scipy_sparse(data)
    )


def _as_tensors(batch: Any, options: DataOptions) -> Any:
    """TensorFlow's own conversion would drop masks, and round Python floats to float32."""
    leaves, kept = selected_leaves(batch, options)
    tensors = {key: to_leaf(key, value) for key, value in leaves.items()}
    return kept.pack({k: t.values if t.present is None else Masked(*t) for k, t in tensors.items()})


def _batches_source(first: Any, rest: Iterable[Any] | None, options: DataOptions) -> Source:
    """`rest` is None if `first` is all of the data."""
    leaves = _leaves(first)
    if any(map(_speaks_arrow, leaves)):
        require("pyarrow", "Arrow data")
        from tf_serialize._sources.arrow.objects import objects_source

        return objects_source(first, rest, options)
    if rest is None and any(
        isinstance(x, tf.RaggedTensor | tf.SparseTensor | Masked) for x in leaves
    ):
        batch = tf.data.Dataset.from_tensors(_as_tensors(first, options))
        return dataset_source(batch, dataclasses.replace(options, batched=True, columns=None))
    return arrays_source(itertools.chain([first], rest or ()), options, whole=rest is None)


def open_source(data: Any, options: DataOptions) -> Source:
    if isinstance(data, tf.data.Dataset):
        return dataset_source(data, options)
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
