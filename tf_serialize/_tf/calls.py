"""Notes on the calls of our serializing functions in a graph, by which `write` can redo them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value
from tf_serialize._tf.masked import Masked

# Identifies a value in its graph: its spec, and the names of its tensors.
Fingerprint = tuple[tf.TypeSpec, tuple[str, ...]]
# Makes an op's arguments from the values by key, and the attribute `rows`.
MakeArguments = Callable[[Mapping[str, Value], str], dict[str, Any]]


class Described(NamedTuple):
    """What records hold. The `unranked` features have a stand-in for their unknown rank."""

    record_type: RecordType
    unranked: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Call:
    """It holds no tensor, since that would keep the graph alive.

    Attributes:
      inputs: the values by key. One that is not a tensor of the graph is None.
      ops: the places, among the graph's operations, of those that the call made.
      rows: the op's attribute: "single", "batch" or "auto".
      described: what the records hold, if that is known, by whether the values are a batch.
      as_single: makes one record of the values by key. It is None if the call had evidence of
        rows or of a batch, and so needs no other.
    """

    inputs: dict[str, Fingerprint | None]
    ops: range
    rows: str
    described: dict[bool, Described | None]
    make_arguments: MakeArguments
    as_single: Callable[[Mapping[str, Value]], tf.Tensor] | None = None


# For each graph, the calls by the name of the node that serializes.
_calls: weakref.WeakKeyDictionary[tf.Graph, dict[str, Call]] = weakref.WeakKeyDictionary()


def count_ops() -> int:
    """Counts the operations of the graph that is being built."""
    return 0 if tf.executing_eagerly() else len(tf.compat.v1.get_default_graph().get_operations())


def fingerprint(value: Value, graph: tf.Graph) -> Fingerprint | None:
    if not isinstance(value, tf.Tensor | tf.RaggedTensor | tf.SparseTensor | Masked):
        return None
    tensors = tf.nest.flatten(value, expand_composites=True)
    if not all(tf.is_symbolic_tensor(tensor) and tensor.graph is graph for tensor in tensors):
        return None
    return tf.type_spec_from_value(value), tuple(tensor.name for tensor in tensors)


def note_call(records: tf.Tensor, call: Call) -> None:
    _calls.setdefault(records.graph, {})[records.op.name] = call


def call_that_made(op: tf.Operation) -> Call | None:
    return _calls.get(op.graph, {}).get(op.name)
