"""Finds where the records of a Dataset come from, if one of our functions was mapped to make them.

That gives their schema, so `ds.map(serialize_example).apply(write_to(path))` reads back with its
dtypes and shapes. It may also prove that `write` can encode the features itself. The proof rests on
the traced graph, so it does not matter which Python function made the call.
"""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from tf_serialize._model.optional import no_autograph
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Value
from tf_serialize._tf.calls import Call, Fingerprint, call_that_made, fingerprint
from tf_serialize._tf.steps import Step, steps_of

# The steps that leave each record as it is, though they may drop, repeat or move it.
_PASSES_RECORDS = {
    *("Batch", "Unbatch", "Rebatch", "Restructured", "Prefetch", "Options"),
    *("Shuffle", "Take", "Skip", "Shard", "Repeat", "Filter"),
}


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


def _producer(graph: tf.Graph) -> tf.Operation | None:
    """The op whose result a mapped function returns."""
    if len(graph.outputs) != 1:
        return None
    op = graph.outputs[0].op
    while op.type == "Identity":
        op = op.inputs[0].op
    return op


def _returns_its_argument(graph: tf.Graph) -> bool:
    op = _producer(graph)
    return op is not None and op.type == "Placeholder" and len(graph.inputs) == 1


def record_type_of_records(dataset: tf.data.Dataset) -> RecordType | None:
    """With None, `read` infers a schema from the records."""
    for step in steps_of(dataset):
        if step.graph is None:
            if step.kind not in _PASSES_RECORDS:
                return None
        elif not _returns_its_argument(step.graph):
            op = _producer(step.graph)
            call = op and call_that_made(op)
            return call.record_type if call else None
    return None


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


def _yields_batches(dataset: tf.data.Dataset) -> bool:
    kinds = (step.kind for step in steps_of(dataset))
    return (
        next((k for k in kinds if k not in ("Prefetch", "Options", "Take", "Skip")), 0) == "Batch"
    )


def serializing_map(records: tf.data.Dataset) -> SerializingMap | None:
    """Recognises a last map that makes one call of ours on its own arguments, and nothing else."""
    has_options = False
    for step in steps_of(records):
        if not _keeps_all_records(step):
            break
        has_options |= step.kind == "Options"
    else:
        return None
    op = step.graph and _producer(step.graph)
    call = op and call_that_made(op)
    # Where a whole batch becomes one record, there is no cost for each row to save.
    if not op or not call or (call.rows == "single" and _yields_batches(step.input)):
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
