"""The graph functions that turn features into Example and SequenceExample records."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict

import tensorflow as tf

from tf_serialize._model import encodings as encoding_rules
from tf_serialize._model.column import Column
from tf_serialize._model.dtypes import DType
from tf_serialize._model.encodings import Encodings
from tf_serialize._model.feature import DENSE, RAGGED, SPARSE, Feature
from tf_serialize._model.optional import no_autograph
from tf_serialize._model.record_type import RecordType
from tf_serialize._model.structure import Tree, Value, flatten
from tf_serialize._tf.calls import Call, MakeArguments, count_ops, fingerprint, note_call
from tf_serialize._tf.fit import fitted_arguments
from tf_serialize._tf.graph import AnyTensor
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.lower import lower_tensor, op_arguments
from tf_serialize._tf.masked import masked, unmasked
from tf_serialize._tf.specs import feature_of
from tf_serialize._tf.tensors import has_no_type

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(TypedDict, total=False):
    """It is no plain argument, since a concrete function forgets the defaults of those."""

    encodings: Encodings


def _rows_mode(columns: Iterable[Column]) -> str:
    """Applies the rule that a scalar means one record, or leaves it to the kernel."""
    tensors = [t for column in columns for t in (column.values, column.present) if t is not None]
    ranks = {tensor.shape.rank for tensor in tensors}
    if 0 in ranks:
        return "single"
    return "auto" if None in ranks and all(isinstance(t, tf.Tensor) for t in tensors) else "batch"


def _run_op(arguments: Mapping[str, Any], inputs: Iterable[Column]) -> tf.Tensor:
    """Runs the op, and gives its result the static shape that the inputs imply."""
    records = ops.tfs_serialize_example(**arguments)
    if arguments["rows"] == "single":
        records.set_shape([])
    elif arguments["rows"] == "batch":
        sizes = (column.values.shape[0] for column in inputs if column.values.shape.rank)
        records.set_shape([next((size for size in sizes if size is not None), None)])
    return records


def _note(
    records: tf.Tensor,
    values: Mapping[str, Value],
    first_op: int,
    known: RecordType | None,
    make_arguments: MakeArguments,
) -> None:
    inputs = {key: fingerprint(value, records.graph) for key, value in values.items()}
    rows = records.op.get_attr("rows").decode()
    note_call(records, Call(inputs, range(first_op, count_ops()), rows, known, make_arguments))


# In eager mode this would otherwise be much of the cost of a call.
@functools.lru_cache(maxsize=4096)
def _placeholder(
    key: str, dtype: DType, kind: str, rank: int, encoding: str | None, sequence: bool
) -> Feature:
    """Without a schema no shape is stored or checked, so only the kind and the rank matter."""
    shape = (None if kind == RAGGED else 1,) * rank
    return Feature(
        key, dtype, shape, kind, rank * (kind == RAGGED), encoding=encoding, sequence=sequence
    )


def _bare_feature(
    key: str, value: AnyTensor, encoding: str | None, sequence: bool, batched: bool
) -> Feature:
    kind, rank = DENSE, int(sequence)
    if isinstance(value, tf.RaggedTensor):
        kind, rank = RAGGED, value.ragged_rank + (not batched)
    elif isinstance(value, tf.SparseTensor):
        if value.shape.rank is None or value.shape.rank < batched + sequence:
            raise ValueError(
                f"feature {key!r} is sparse, so it needs a known rank of at least "
                f"{batched + sequence}, but has the shape {value.shape}"
            )
        kind, rank = SPARSE, 1 + sequence if encoding == "list" else value.shape.rank - batched
    return _placeholder(key, DType[value.dtype.name], kind, rank, encoding, sequence)


def _described(
    tree: Tree, bare: Mapping[str, Feature], inputs: Mapping[str, Column], batched: bool
) -> RecordType | None:
    """Returns the type by which the records can be parsed, if there is one."""
    features = {}
    try:
        for key, f in bare.items():
            feature = feature_of(key, tf.type_spec_from_value(masked(inputs[key])), batched)
            features[key] = replace(feature, encoding=f.encoding, sequence=f.sequence)
        # Only a Schema stores shapes, so these records lack them.
        lacks_shapes = any(feature.stores_shape for feature in features.values())
        return None if lacks_shapes else RecordType.of(tree.pack(features))
    except ValueError:
        return None


def _lowered(
    inputs: Mapping[str, Column[AnyTensor]],
    encodings: Mapping[str, str | None],
    sequences: Collection[str] | None,
    rows: str,
    untyped: Collection[str],
) -> tuple[dict[str, Any], dict[str, Feature]]:
    """Returns the op's arguments, and the features by which they were made."""
    batched = rows != "single"
    bare = {
        key: _bare_feature(key, column.values, encodings[key], key in (sequences or ()), batched)
        for key, column in inputs.items()
    }
    parts = [part for feature in bare.values() for part in feature.parts]
    columns = [c for key, f in bare.items() for c in lower_tensor(f, inputs[key], batched)]
    empty = [bare[key].parts[bare[key].values_part].key for key in untyped]
    return op_arguments(parts, columns, rows, sequences is not None, empty), bare


def _serialize(
    values: Mapping[str, Value],
    tree: Tree,
    sequences: Collection[str] | None,
    single: bool,
    *,
    encodings: Encodings = None,
) -> tf.Tensor:
    first_op = count_ops()
    with tf.device(CPU):
        inputs = {key: unmasked(key, value) for key, value in values.items()}
        dtypes = {key: DType.of(key, column.values.dtype.name) for key, column in inputs.items()}
        chosen = encoding_rules.resolve(encodings, dtypes)
        rows = "single" if single else _rows_mode(inputs.values())
        untyped = [key for key, value in values.items() if has_no_type(value)]
        arguments, bare = _lowered(inputs, chosen, sequences, rows, untyped)
        records = _run_op(arguments, inputs.values())
    if tf.is_symbolic_tensor(records):

        def make_arguments(others: Mapping[str, Value], rows: str) -> dict[str, Any]:
            columns = {key: unmasked(key, value) for key, value in others.items()}
            return _lowered(columns, chosen, sequences, rows, untyped)[0]

        known = None if rows == "auto" else _described(tree, bare, inputs, rows == "batch")
        _note(records, values, first_op, known, make_arguments)
    return records


def serialize_as(record_type: RecordType, batch: Value, *more: Value) -> tf.Tensor:
    # Dataset.map unpacks a tuple, even one of a single item.
    unpacked = more or (record_type.tree.kind == "tuple" and len(record_type.tree.children) == 1)
    data = (batch, *more) if unpacked and (more or type(batch) is not tuple) else batch
    first_op = count_ops()
    with tf.device(CPU):
        records = _run_op(*fitted_arguments(record_type, data))
    if tf.is_symbolic_tensor(records):

        def make_arguments(others: Mapping[str, Value], _: str) -> dict[str, Any]:
            return fitted_arguments(record_type, others)[0]

        _note(records, flatten(data)[0], first_op, record_type, make_arguments)
    return records


def _serialize_sequences(
    context: Value, sequences: Value, single: bool, options: _Options
) -> tf.Tensor:
    values, _ = flatten(context)
    lists, _ = flatten(sequences)
    for key in values.keys() & lists.keys():
        raise ValueError(f"two features have the key {key!r}: one in the context, one a sequence")
    values, tree = flatten(values | lists)
    return _serialize(values, tree, frozenset(lists), single, **options)


@no_autograph
def serialize_example(features: Value, *more: Value, **options: Unpack[_Options]) -> tf.Tensor:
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
    return _serialize(*flatten((features, *more) if more else features), None, False, **options)


@no_autograph
def serialize_single_example(
    features: Value, *more: Value, **options: Unpack[_Options]
) -> tf.Tensor:
    """Serializes features as one `tf.train.Example`, whatever their shapes.

    The arguments are those of `serialize_example`. Returns a scalar string tensor.
    """
    return _serialize(*flatten((features, *more) if more else features), None, True, **options)


@no_autograph
def serialize_sequence_example(
    context: Value, sequences: Value, **options: Unpack[_Options]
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
    return _serialize_sequences(context, sequences, False, options)


@no_autograph
def serialize_single_sequence_example(
    context: Value, sequences: Value, **options: Unpack[_Options]
) -> tf.Tensor:
    """Serializes one `tf.train.SequenceExample`. Each sequence has the shape `[steps, ...]`.

    Returns a scalar string tensor.
    """
    return _serialize_sequences(context, sequences, True, options)
