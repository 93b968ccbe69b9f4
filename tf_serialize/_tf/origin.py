"""Finds where the records of a Dataset come from, if one of our functions was mapped to make them.

That gives their schema, so `ds.map(serialize_example).apply(write_to(path))` reads back with its
dtypes and shapes. It may also prove that `write` can encode the features itself. The proof rests on
the traced graph, so it does not matter which Python function made the call.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema.structure import Value
from tf_serialize._tf.calls import Call, Fingerprint, call_that_made, fingerprint
from tf_serialize._tf.encoder import BATCH, SINGLE
from tf_serialize._tf.evidence import steps_show_batches
from tf_serialize._tf.feed import Feed
from tf_serialize._tf.steps import (
    Step,
    called_graph,
    merged_inputs,
    producer,
    steps_of,
    zipped_inputs,
)

# These steps add a dimension to the records, take one away, or do both.
_RANK_CHANGES = {"Batch": [1], "Unbatch": [-1], "Flatten": [-1], "Rebatch": [-1, 1]}


@dataclass(frozen=True)
class Origin:
    """A call that made records in a map.

    Attributes:
      batched: whether its values were batches, or None if nothing shows that.
      added_rank: how many dimensions the later steps add to its records. It may be negative.
    """

    call: Call
    batched: bool | None
    added_rank: int


def _returns_its_argument(graph: tf.Graph) -> bool:
    op = producer(graph)
    return op is not None and op.type == "Placeholder" and len(graph.inputs) == 1


def _call_behind(op: tf.Operation | None) -> Call | None:
    if op is None:
        return None
    inner = called_graph(op)
    return _call_behind(producer(inner)) if inner else call_that_made(op)


def _origin(op: tf.Operation, features: tf.data.Dataset, changes: list[int]) -> Origin | None:
    """Returns the origin of the records that `op` makes in a map over `features`, or None."""
    call = _call_behind(op)
    if call is None:
        return None
    if call.has_evidence:
        batched: bool | None = call.rows == BATCH
    elif any(added < 0 for added in itertools.accumulate(changes)):
        # A later step takes away a dimension that only a batch would have.
        batched = True
    else:
        batched = steps_show_batches(features)
    return Origin(call, batched, sum(changes))


def _leaves(dataset: tf.data.Dataset) -> list[tf.TypeSpec]:
    return tf.nest.flatten(dataset.element_spec)


def _is_dense(dataset: tf.data.Dataset) -> bool:
    """Whether a function receives, or returns, just one tensor for each leaf."""
    return all(isinstance(spec, tf.TensorSpec) for spec in _leaves(dataset))


def origins_of(
    dataset: tf.data.Dataset, place: int = 0, later: Sequence[int] = ()
) -> list[Origin | None]:
    """Returns an origin for each Dataset that was merged into this one, or None if it is unknown.

    Args:
      dataset: what holds the records.
      place: theirs among an element's leaves. `snapshot`, for one, pairs them with a counter.
      later: how the steps after `dataset` change the rank of the records, in their order.
    """
    changes = list(later)
    for step in steps_of(dataset):
        if step.kind in _RANK_CHANGES:
            changes = _RANK_CHANGES[step.kind] + changes
        elif step.graph is not None and _is_dense(dataset):
            op = producer(step.graph, place)
            assert op
            arguments = [tensor.op for tensor in step.graph.inputs[: len(_leaves(step.input))]]
            if op not in arguments or not _is_dense(step.input):
                return [_origin(op, step.input, changes)]
            place = arguments.index(op)
        elif not step.keeps_elements:
            return [None]
        dataset = step.input
    for zipped in zipped_inputs(dataset):
        if place < len(_leaves(zipped)):
            return origins_of(zipped, place, changes)
        place -= len(_leaves(zipped))
    merged = merged_inputs(dataset)
    return [origin for each in merged for origin in origins_of(each, place, changes)] or [None]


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
    """Returns the fingerprints of a map's inputs, or None unless `first_ops` only receive them."""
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


def serializing_map(records: tf.data.Dataset) -> Feed | None:
    """Returns a Feed that replaces the last map, if that only serializes its own arguments."""
    has_options = False
    for step in steps_of(records):
        if not _keeps_all_records(step):
            break
        has_options |= step.kind == "Options"
    else:
        return None
    op = producer(step.graph) if step.graph else None
    call = call_that_made(op) if op else None
    if not op or not call:
        return None
    # Where a whole batch becomes one record, there is no cost for each row to save.
    if call.rows == SINGLE and steps_show_batches(step.input):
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
    # A schema's assertions must see each element as the map would, to give the same errors.
    may_join = not any(op.type == "Assert" for op in ops)
    encoder = call.encoders[call.rows == BATCH]
    return Feed(features, places, encoder, call.rows, may_join=may_join, replaces_map=True)
