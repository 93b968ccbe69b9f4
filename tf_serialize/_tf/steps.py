"""The steps of a tf.data.Dataset.

TensorFlow has no public view of them, so this file, and no other, looks at its private attributes.
A step that is unknown, or whose insides are not as expected, ends the view.
"""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import tensorflow as tf

from tf_serialize._schema.structure import Value


@dataclass(frozen=True)
class Step:
    """One transformation of a Dataset.

    `kind` is the name of TensorFlow's class, without "Parallel" and "Dataset". A step whose
    function batches or unbatches has the kind "Bucket" or "Flatten".
    """

    kind: str
    input: tf.data.Dataset
    count: int = 0  # The argument of Take and Skip, or the size of a Batch.
    drop_remainder: bool = False
    graph: tf.Graph | None = None  # The traced function of a Map.
    # Whether it leaves each element as it is, though it may drop, repeat or move it.
    keeps_elements: bool = False


@dataclass(frozen=True)
class SlicedLeaf:
    """One feature of `from_tensor_slices`. A ragged or sparse one has a variant for each row."""

    batch_spec: tf.TypeSpec
    tensors: tuple[tf.Tensor, ...]

    @property
    def num_rows(self) -> int:
        return int(self.tensors[0].shape[0])

    @property
    def is_packed(self) -> bool:
        """Whether even all of the rows must be copied to make a batch."""
        return any(tensor.dtype == tf.variant for tensor in self.tensors)

    def batch(self, rows: range) -> Value:
        """Returns what `Dataset.batch` would make of these rows."""
        tensors = list(self.tensors)
        if len(rows) != self.num_rows:
            tensors = [tensor[rows.start : rows.stop] for tensor in tensors]
        return self.batch_spec._from_compatible_tensor_list(tensors)


def _kind(dataset: tf.data.Dataset) -> str | None:
    if not type(dataset).__module__.startswith("tensorflow."):
        return None
    return type(dataset).__name__.lstrip("_").removeprefix("Parallel").removesuffix("Dataset")


def producer(graph: tf.Graph, place: int | None = None) -> tf.Operation | None:
    """Returns the op that makes a traced function's only result, or its result at `place`."""
    if place is None and len(graph.outputs) != 1:
        return None
    op = graph.outputs[place or 0].op
    while op.type == "Identity":
        op = op.inputs[0].op
    return op


def called_graph(op: tf.Operation) -> tf.Graph | None:
    """Returns the graph of the `tf.function` that an op calls."""
    if op.type not in ("PartitionedCall", "StatefulPartitionedCall"):
        return None
    try:
        return op.graph._get_function(op.get_attr("f").name).graph
    except AttributeError:
        return None


def _slices_its_argument(graph: tf.Graph) -> bool:
    op = producer(graph)
    if op is None or op.type != "TensorSliceDataset" or len(graph.inputs) != 1:
        return False
    return [tensor.op.type for tensor in op.inputs] == ["Placeholder"]


def _last_step(dataset: tf.data.Dataset) -> Step | None:
    kind = _kind(dataset)
    if kind is None:
        return None
    try:
        before = dataset._input_dataset
        if not isinstance(before, tf.data.Dataset) or len(dataset._inputs()) != 1:
            return None
        if kind == "Map":
            graph = dataset._map_func.function.graph
            return Step(kind, before, graph=graph) if graph.inputs and graph.outputs else None
        if kind == "Batch":
            return Step(kind, before, int(dataset._batch_size), bool(dataset._drop_remainder))
        if kind == "GroupByWindow":
            op = producer(dataset._reduce_func.function.graph)
            if op and op.type in ("BatchDatasetV2", "PaddedBatchDatasetV2"):
                return Step("Bucket", before)
        if kind == "FlatMap" and _slices_its_argument(dataset._map_func.function.graph):
            return Step("Flatten", before)
        bases = [base.__name__ for base in type(dataset).__mro__]
        keeps = "UnaryUnchangedStructureDataset" in bases or kind in ("Restructured", "AutoShard")
        count = int(dataset._count) if kind in ("Take", "Skip") else 0
        return Step(kind, before, count, keeps_elements=keeps)
    except (AttributeError, TypeError):
        return None


def steps_of(dataset: tf.data.Dataset) -> Iterator[Step]:
    """Yields the steps from the last one backwards."""
    while step := _last_step(dataset):
        yield step
        dataset = step.input


def zipped_inputs(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    return list(dataset._inputs()) if _kind(dataset) == "Zip" else []


def merged_inputs(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Returns the Datasets whose elements a concatenation, a sample or a choice passes on."""
    if _kind(dataset) == "DirectedInterleave":
        # The first input makes the choices.
        return list(dataset._inputs())[1:]
    return list(dataset._inputs()) if _kind(dataset) == "Concatenate" else []


def sliced_leaves(dataset: tf.data.Dataset) -> list[SlicedLeaf] | None:
    """Returns what `from_tensor_slices` holds, in the order of `tf.nest.flatten`."""
    if _kind(dataset) != "TensorSlice":
        return None
    try:
        tensors = list(dataset._tensors)
        specs = [spec._batch(None) for spec in tf.nest.flatten(dataset.element_spec)]
        counts = [len(spec._flat_tensor_specs) for spec in specs]
    except (AttributeError, TypeError, ValueError, NotImplementedError):
        return None
    if (
        sum(counts) != len(tensors)
        or not all(isinstance(t, tf.Tensor) and not tf.is_symbolic_tensor(t) for t in tensors)
        or not all(hasattr(spec, "_from_compatible_tensor_list") for spec in specs)
    ):
        return None
    remaining = iter(tensors)
    return [
        SlicedLeaf(spec, tuple(itertools.islice(remaining, count)))
        for spec, count in zip(specs, counts, strict=True)
    ]


def mapped_in_turn(dataset: tf.data.Dataset, function: Callable[..., Value]) -> tf.data.Dataset:
    """Maps on the consumer's thread, which saves two thread switches for each element.

    Where TensorFlow does not offer that, it is a plain map, which gives the same elements.
    """
    kind = getattr(sys.modules.get("tensorflow.python.data.ops.map_op"), "_MapDataset", None)
    offered = inspect.signature(kind).parameters if kind else {}
    wanted = {"use_inter_op_parallelism": False, "force_synchronous": True}
    if kind is None or not wanted.keys() <= offered.keys():
        return dataset.map(function)
    return kind(dataset, function, **wanted)
