"""Finds where the records of a Dataset come from, if one of our functions was mapped to make them.

That gives their schema, so `ds.map(serialize_example).apply(write_to(path))` reads back with its
dtypes and shapes. It may also prove that `write` can encode the features itself. The proof rests on
the traced graph, so it does not matter which Python function made the call.
"""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema.structure import Value
from tf_serialize._tf.calls import Call, Fingerprint, call_that_made, fingerprint
from tf_serialize._tf.evidence import UNBATCHING, steps_show_batches
from tf_serialize._tf.steps import (
    Step,
    called_graph,
    merged_inputs,
    producer,
    steps_of,
    zipped_inputs,
)


@dataclass(frozen=True)
class Origin:
    """A call that made records in a map, and whether its values were batches, if that shows."""

    call: Call
    batched: bool | None


@dataclass(frozen=True)
class SerializingMap:
    """The records are exactly what `call` makes of each element of `features`.

    Attributes:
      places: for each key, the place of its value among an element's flattened leaves.
      has_checks: whether the call has assertions, by which a schema checks shapes at run time.
    """

    features: tf.data.Dataset
    call: Call
    places: dict[str, int]
    has_checks: bool

    def picked(self, element: Value) -> dict[str, Value]:
        """Returns the call's values, given an element of `features`."""
        leaves = tf.nest.flatten(element)
        return {key: leaves[place] for key, place in self.places.items()}


def _returns_its_argument(graph: tf.Graph) -> bool:
    op = producer(graph)
    return op is not None and op.type == "Placeholder" and len(graph.inputs) == 1


def _call_behind(op: tf.Operation | None) -> Call | None:
    if op is None:
        return None
    inner = called_graph(op)
    return _call_behind(producer(inner)) if inner else call_that_made(op)


def _origin(op: tf.Operation, features: tf.data.Dataset, is_unbatched: bool) -> Origin | None:
    """`op` makes records in a function that is mapped over `features`."""
    call = _call_behind(op)
    if call is None:
        return None
    if call.as_single is None:
        return Origin(call, call.rows == "batch")
    return Origin(call, True if is_unbatched else steps_show_batches(features))


def _leaves(dataset: tf.data.Dataset) -> list[tf.TypeSpec]:
    return tf.nest.flatten(dataset.element_spec)


def _is_dense(dataset: tf.data.Dataset) -> bool:
    """Whether a function receives, or returns, just one tensor for each leaf."""
    return all(isinstance(spec, tf.TensorSpec) for spec in _leaves(dataset))


def origins_of(
    dataset: tf.data.Dataset, place: int = 0, unbatchings: int = 0
) -> list[Origin | None]:
    """Returns an origin for each Dataset that was merged into this one, or None if it is unknown.

    Args:
      dataset: what holds the records.
      place: theirs among an element's leaves. `snapshot`, for one, pairs them with a counter.
      unbatchings: how many dimensions later steps take from the elements.
    """
    for step in steps_of(dataset):
        if step.kind in UNBATCHING:
            unbatchings += 1
        elif step.kind == "Batch":
            unbatchings = max(unbatchings - 1, 0)
        elif step.kind == "Rebatch":
            unbatchings = max(unbatchings, 1)
        elif step.graph is not None and _is_dense(dataset):
            op = producer(step.graph, place)
            assert op
            arguments = [tensor.op for tensor in step.graph.inputs[: len(_leaves(step.input))]]
            if op not in arguments or not _is_dense(step.input):
                return [_origin(op, step.input, unbatchings > 0)]
            place = arguments.index(op)
        elif not step.keeps_elements:
            return [None]
        dataset = step.input
    for zipped in zipped_inputs(dataset):
        if place < len(_leaves(zipped)):
            return origins_of(zipped, place, unbatchings)
        place -= len(_leaves(zipped))
    merged = merged_inputs(dataset)
    return [origin for each in merged for origin in origins_of(each, place, unbatchings)] or [None]


def _do_nothing(ops: list[tf.Operation]) -> bool:
    return all(op.type in ("Identity", "NoOp") for op in ops)


def _keeps_all_records(step: Step) -> bool:
    """Whether the step cannot fail, and gives the same records in the same order."""
    spec, *others = tf.nest.flatten(step.input.element_spec) or [None]
    if others or not isinstance(spec, tf.TensorSpec):
        return False
    if step.graph is not None:
        # `unbatch` starts with such a map.
        return _returns_its_argument(step.graph) and _do_nothing(step.graph.get_operations()[1:])
    if step.kind == "Batch":
        return not step.drop_remainder and bool(spec.shape.is_fully_defined())
    if step.kind == "Unbatch":
        return bool(spec.shape.rank)
    return step.kind in ("Restructured", "Prefetch", "Options")


def _untouched_leaves(
    features: tf.data.Dataset, first_ops: list[tf.Operation]
) -> list[Fingerprint | None] | None:
    """Identifies an element's leaves in a mapped function, if `first_ops` only receive them."""
    specs = tf.nest.flatten(features.element_spec)
    if all(isinstance(spec, tf.TensorSpec) for spec in specs):
        if [op.type for op in first_ops] != ["Placeholder"] * len(specs):
            return None
        return [(spec, (op.outputs[0].name,)) for spec, op in zip(specs, first_ops, strict=True)]

    # tf.data unpacks the other kinds with ops of its own. An empty function shows which.
    leaves: list[Fingerprint | None] = []
    unpacking: list[tf.Operation] = []

    @no_autograph
    def probe(*element: Value) -> int:
        graph = tf.compat.v1.get_default_graph()
        unpacking[:] = graph.get_operations()
        leaves[:] = [fingerprint(leaf, graph) for leaf in tf.nest.flatten(element)]
        return 0

    features.map(probe)
    same = [op.node_def for op in unpacking] == [op.node_def for op in first_ops]
    return leaves if same else None


def serializing_map(records: tf.data.Dataset) -> SerializingMap | None:
    """Recognises a last map that makes one call of ours on its own arguments, and nothing else."""
    has_options = False
    for step in steps_of(records):
        if not _keeps_all_records(step):
            break
        has_options |= step.kind == "Options"
    else:
        return None
    op = step.graph and producer(step.graph)
    call = op and call_that_made(op)
    if not op or not call:
        return None
    # Where a whole batch becomes one record, there is no cost for each row to save.
    if call.rows == "single" and steps_show_batches(step.input):
        return None
    ops = op.graph.get_operations()
    if not _do_nothing(ops[call.ops.stop :]):
        return None
    leaves = _untouched_leaves(step.input, ops[: call.ops.start]) or ()
    known = {leaf: place for place, leaf in enumerate(leaves) if leaf}
    places = {key: known[value] for key, value in call.inputs.items() if value in known}
    if len(places) != len(call.inputs):
        return None
    # Options apply to the steps before them too.
    features = step.input.with_options(records.options()) if has_options else step.input
    return SerializingMap(features, call, places, any(op.type == "Assert" for op in ops))
