"""Records the calls of our serializing functions in a graph, so that `write` can redo them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tf_serialize._schema.structure import Value
from tf_serialize._tf.encoder import BATCH, Encoder, Inputs
from tf_serialize._tf.masked import Masked

# This identifies a value in its graph, by its spec and the names of its tensors.
Fingerprint = tuple[tf.TypeSpec, tuple[str, ...]]


@dataclass(frozen=True)
class Call:
    """One call in a graph. It holds no tensor, since that would keep the graph alive.

    Attributes:
      inputs: the values by key. One that is not a tensor of the graph is None.
      ops: the places, among the graph's operations, of those that the call made.
      rows: the attribute of the op that serializes.
      encoders: under True, the encoder for the values as a batch, and under False, as one row.
        It has only one of them if the values show which they are.
    """

    inputs: dict[str, Fingerprint | None]
    ops: range
    rows: str
    encoders: Mapping[bool, Encoder]

    @property
    def has_evidence(self) -> bool:
        return len(self.encoders) == 1


# For each graph, this holds the calls by the name of the node that serializes.
_calls: weakref.WeakKeyDictionary[tf.Graph, dict[str, Call]] = weakref.WeakKeyDictionary()


def fingerprint(value: Value, graph: tf.Graph) -> Fingerprint | None:
    if not isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor | Masked):
        return None
    tensors = tf.nest.flatten(value, expand_composites=True)
    if not all(tf.is_symbolic_tensor(tensor) and tensor.graph is graph for tensor in tensors):
        return None
    return tf.type_spec_from_value(value), tuple(tensor.name for tensor in tensors)


def serialize_and_note(
    values: Mapping[str, Value], inputs: Inputs, rows: str, encoders: Mapping[bool, Encoder]
) -> tf.Tensor:
    """Serializes `inputs`, and records the call in its graph. `values` are the user's originals."""
    encoder = encoders[rows == BATCH]
    if tf.executing_eagerly():
        return encoder.serialize(inputs, rows)
    graph = tf.compat.v1.get_default_graph()
    first_op = len(graph.get_operations())
    records = encoder.serialize(inputs, rows)
    own_ops = range(first_op, len(graph.get_operations()))
    fingerprints = {key: fingerprint(value, graph) for key, value in values.items()}
    _calls.setdefault(graph, {})[records.op.name] = Call(fingerprints, own_ops, rows, encoders)
    return records


def call_that_made(op: tf.Operation) -> Call | None:
    return _calls.get(op.graph, {}).get(op.name)
