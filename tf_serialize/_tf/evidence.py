"""Infers whether data is one row or a batch, from shapes and steps. None means unknown."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import tensorflow as tf

from tf_serialize._tf.masked import Masked
from tf_serialize._tf.specs import values_spec
from tf_serialize._tf.steps import merged_inputs, steps_of, zipped_inputs

_BATCHING = ("Batch", "PaddedBatch", "Bucket", "MapAndBatch", "DenseToSparseBatch")
_UNBATCHING = ("Unbatch", "Flatten")
# These change an element's content, but are assumed to keep rows rows, and batches batches.
_MAPPING = ("Map", "ParseExample", "DenseToRagged")
_DEPTH = "_tf_serialize_depth"

NO_EVIDENCE = (
    "nothing shows whether the elements of this Dataset are rows or batches, since it has no "
    "scalar feature and no batching step. Pass batched=False or batched=True: False makes one "
    "record of each element, and True takes the first dimension for the records"
)


class _Depth(NamedTuple):
    """How many times a Dataset has been batched. Unless `is_exact`, it is a lower bound."""

    batchings: int = 0
    is_exact: bool = False


def marked(dataset: tf.data.Dataset, batched: bool) -> tf.data.Dataset:
    """Marks one of our own Datasets as holding batches or rows."""
    setattr(dataset, _DEPTH, _Depth(int(batched), is_exact=True))
    return dataset


def shapes_show_batch(
    values: Collection[tf.TensorShape], masks: Collection[tf.TensorShape]
) -> bool | None:
    """True if the shapes prove a batch, False if a row, else None. A row's mask is a scalar."""
    if any(shape.rank == 0 for shape in (*values, *masks)):
        return False
    if any(mask.rank for mask in masks):
        return True
    first_sizes = {shape[0] for shape in values if shape.rank} - {None}
    return False if len(first_sizes) > 1 else None


def _depth_of_start(dataset: tf.data.Dataset) -> _Depth:
    """Returns the depth of a Dataset that has no input, or several, from those inputs."""
    if zipped := zipped_inputs(dataset):
        # An input that shows nothing, such as the counter of `enumerate`, follows the others.
        depths = [depth for depth in map(_depth, zipped) if depth != _Depth()]
    else:
        depths = list(map(_depth, merged_inputs(dataset)))
    if len({depth.batchings for depth in depths}) != 1:
        return _Depth()
    return _Depth(depths[0].batchings, all(depth.is_exact for depth in depths))


def _depth(dataset: tf.data.Dataset) -> _Depth:
    kinds = []
    for step in steps_of(dataset):
        is_known = step.kind in (*_BATCHING, *_UNBATCHING, *_MAPPING, "Rebatch")
        if hasattr(dataset, _DEPTH) or not (is_known or step.keeps_elements):
            break
        kinds.append(step.kind)
        dataset = step.input
    batchings, is_exact = getattr(dataset, _DEPTH, None) or _depth_of_start(dataset)
    for kind in reversed(kinds):
        if kind in _BATCHING:
            batchings += 1
        elif kind in _UNBATCHING and batchings:
            batchings -= 1
        elif kind in _UNBATCHING:
            is_exact = False
        elif kind == "Rebatch" and not batchings:
            batchings, is_exact = 1, False
    return _Depth(batchings, is_exact)


def steps_show_batches(dataset: tf.data.Dataset) -> bool | None:
    batchings, is_exact = _depth(dataset)
    if batchings:
        return True
    return False if is_exact else None


def shows_batches(dataset: tf.data.Dataset) -> bool | None:
    """Whether a Dataset of features holds batches, or None. Its shapes win over its steps."""
    specs = [spec for spec in tf.nest.flatten(dataset.element_spec) if spec is not None]
    masks = [spec.present.shape for spec in specs if isinstance(spec, Masked.Spec)]
    values = map(values_spec, specs)
    shown = shapes_show_batch([spec.shape for spec in values if hasattr(spec, "shape")], masks)
    return steps_show_batches(dataset) if shown is None else shown
