"""The graph functions that turn features into Example and SequenceExample records."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_serialize import _encodings
from tf_serialize._arrays import to_tensor
from tf_serialize._columns import Lowering, op_arguments
from tf_serialize._encodings import Encodings
from tf_serialize._graph import no_autograph
from tf_serialize._library import CPU, ops
from tf_serialize._masked import Masked
from tf_serialize._structure import Tree, flatten


class Leaf(NamedTuple):
    """One feature as tensors."""

    values: Any
    present: tf.Tensor | None


class Origin(NamedTuple):
    """What a node of a graph serializes."""

    tree: Tree
    specs: Mapping[str, Any]
    batched: bool
    encodings: Mapping[str, str | None]
    sequences: Collection[str]


# For each graph and name of a node: its Origin, or its Schema.
_origins: weakref.WeakKeyDictionary[tf.Graph, dict[str, Any]] = weakref.WeakKeyDictionary()


def note_origin(records: tf.Tensor, origin: Any) -> None:
    if tf.is_symbolic_tensor(records):
        _origins.setdefault(records.graph, {})[records.op.name] = origin


def origin_of(op: tf.Operation) -> Any:
    return _origins.get(op.graph, {}).get(op.name)


def _spec_of(leaf: Leaf) -> Any:
    return tf.type_spec_from_value(leaf.values if leaf.present is None else Masked(*leaf))


def to_leaf(key: str, value: Any) -> Leaf:
    if isinstance(value, Masked):
        return Leaf(value.values, value.present)
    values, present = to_tensor(key, value)
    return Leaf(values, None if present is None else tf.constant(present))


def _is_exact_python_float(value: Any, leaf: Leaf) -> bool:
    """A Python float is a float64, but a literal such as 1.5 deserves no warning."""
    if not isinstance(value, float | list) or leaf.values.dtype != tf.float64:
        return False
    values = tf.get_static_value(getattr(leaf.values, "flat_values", leaf.values))
    with np.errstate(over="ignore"):
        return values is not None and np.array_equal(np.float32(values), values, equal_nan=True)


def _rows_mode(leaves: Collection[Leaf]) -> str:
    """Applies the rule that a scalar means one record, or leaves it to the kernel."""
    parts = [part for leaf in leaves for part in leaf if part is not None]
    ranks = {part.shape.rank for part in parts}
    if 0 in ranks:
        return "single"
    return "auto" if None in ranks and all(isinstance(p, tf.Tensor) for p in parts) else "batch"


def run_op(arguments: Mapping[str, Any], leaves: Iterable[Leaf]) -> tf.Tensor:
    """Runs the op, and gives its result the static shape that the leaves imply."""
    records = ops.tfs_serialize_example(**arguments)
    if arguments["rows"] == "single":
        records.set_shape([])
    elif arguments["rows"] == "batch":
        sizes = (leaf.values.shape[0] for leaf in leaves if leaf.values.shape.rank)
        records.set_shape([next((size for size in sizes if size is not None), None)])
    return records


def _serialize(
    values: Mapping[str, Any],
    tree: Tree,
    sequences: Collection[str] | None,
    encodings: Encodings,
    single: bool,
) -> tf.Tensor:
    with tf.device(CPU):
        leaves = {key: to_leaf(key, value) for key, value in values.items()}
        dtypes = {key: leaf.values.dtype for key, leaf in leaves.items()}
        chosen = _encodings.resolve(encodings, dtypes)
        _encodings.warn_of_rounding(
            {k: d for k, d in dtypes.items() if not _is_exact_python_float(values[k], leaves[k])},
            chosen,
        )
        rows = "single" if single else _rows_mode(leaves.values())
        columns = []
        for key, leaf in leaves.items():
            is_list = key in (sequences or ())
            lowering = Lowering(key, chosen[key], rows != "single", is_list, leaf.present)
            columns += lowering.columns(leaf.values)
        records = run_op(op_arguments(columns, rows, sequences is not None), leaves.values())
    if rows != "auto" and tf.is_symbolic_tensor(records):
        specs = {key: _spec_of(leaf) for key, leaf in leaves.items()}
        note_origin(records, Origin(tree, specs, rows == "batch", chosen, set(sequences or ())))
    return records


def _serialize_sequences(
    context: Any, sequences: Any, encodings: Encodings, single: bool
) -> tf.Tensor:
    values, _ = flatten(context)
    lists, _ = flatten(sequences)
    for key in values.keys() & lists.keys():
        raise ValueError(f"two features have the key {key!r}: one in the context, one a sequence")
    values, tree = flatten(values | lists)
    return _serialize(values, tree, lists.keys(), encodings, single)


@no_autograph
def serialize_example(features: Any, *more: Any, encodings: Encodings = None) -> tf.Tensor:
    """Serializes a batch of features as `tf.train.Example` records.

    The first dimension is the batch. If any feature is a scalar there is no batch, and the
    result is one record.

    >>> serialize_example({"id": [1, 2], "name": ["a", "b"]}).shape
    TensorShape([2])

    Args:
      features: a dense, ragged, sparse or `Masked` tensor, a NumPy array or a Python value, or
        any nesting of dicts and tuples of those.
      *more: the other items of a tuple, as `Dataset.map` passes them.
      encodings: "raw" or "list" for all numeric features, or a dict from key to either.

    Returns:
      A string tensor of shape `[N]`, or a scalar.
    """
    return _serialize(*flatten((features, *more) if more else features), None, encodings, False)


@no_autograph
def serialize_single_example(features: Any, *more: Any, encodings: Encodings = None) -> tf.Tensor:
    """Serializes features as one `tf.train.Example`, whatever their shapes.

    The arguments are those of `serialize_example`. Returns a scalar string tensor.
    """
    return _serialize(*flatten((features, *more) if more else features), None, encodings, True)


@no_autograph
def serialize_sequence_example(
    context: Any, sequences: Any, *, encodings: Encodings = None
) -> tf.Tensor:
    """Serializes a batch as `tf.train.SequenceExample` records.

    >>> serialize_sequence_example({"id": [7]}, {"xy": tf.zeros([1, 5, 2])}).shape
    TensorShape([1])

    Args:
      context: features as for `serialize_example`, or None.
      sequences: features of shape `[N, steps, ...]`. The steps may be ragged.
      encodings: as for `serialize_example`.

    Returns:
      A string tensor of shape `[N]`, or a scalar if a context feature is a scalar.
    """
    return _serialize_sequences(context, sequences, encodings, False)


@no_autograph
def serialize_single_sequence_example(
    context: Any, sequences: Any, *, encodings: Encodings = None
) -> tf.Tensor:
    """Serializes one `tf.train.SequenceExample`. Each sequence has the shape `[steps, ...]`.

    Returns a scalar string tensor.
    """
    return _serialize_sequences(context, sequences, encodings, True)
