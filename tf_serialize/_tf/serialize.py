"""The graph functions that turn features into Example and SequenceExample records."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypedDict

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema import encodings as encoding_rules
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.feature import DENSE, RAGGED, SPARSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, flatten
from tf_serialize._tf.calls import Call, Described, Fingerprint, count_ops, fingerprint, note_call
from tf_serialize._tf.evidence import shapes_show_batch
from tf_serialize._tf.fit import even_shapes, fitted_arguments, fitted_columns
from tf_serialize._tf.graph import AnyTensor
from tf_serialize._tf.library import CPU, ops
from tf_serialize._tf.lower import lower_tensor, op_arguments
from tf_serialize._tf.masked import unmasked
from tf_serialize._tf.specs import STAND_IN_RANK, feature_of, lacks_rank, with_rank
from tf_serialize._tf.tensors import has_no_type

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(TypedDict, total=False):
    """It is no plain argument, since a concrete function forgets the defaults of those."""

    encodings: Encodings


def _rows_mode(columns: Collection[Column], batched: bool | None) -> str:
    """Without evidence the values are a batch, unless the kernel finds a scalar among them."""
    if batched is not None:
        return "batch" if batched else "single"
    tensors = [t for column in columns for t in (column.values, column.present) if t is not None]
    may_be_scalar = any(tensor.shape.rank is None for tensor in tensors)
    return "auto" if may_be_scalar and all(isinstance(t, tf.Tensor) for t in tensors) else "batch"


def _run_op(arguments: Mapping[str, Any], inputs: Iterable[Column]) -> tf.Tensor:
    """Runs the op, and gives its result the static shape that the inputs imply."""
    records = ops.tfs_serialize_example(**arguments)
    if arguments["rows"] == "single":
        records.set_shape([])
    elif arguments["rows"] == "batch":
        sizes = (column.values.shape[0] for column in inputs if column.values.shape.rank)
        records.set_shape([next((size for size in sizes if size is not None), None)])
    return records


def _fingerprints(values: Mapping[str, Value], graph: tf.Graph) -> dict[str, Fingerprint | None]:
    return {key: fingerprint(value, graph) for key, value in values.items()}


# In eager mode this would otherwise be much of the cost of a call.
@functools.lru_cache(maxsize=4096)
def _placeholder(
    key: str, dtype: DType, kind: str, rank: int, encoding: str | None, sequence: bool
) -> Feature:
    """Where no shape is stored or checked, only the kind and the rank matter."""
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


@dataclass(frozen=True)
class _Form:
    """How a call without a schema stores its values."""

    encodings: Mapping[str, str | None]
    sequences: Collection[str] | None  # None makes Examples.
    untyped: Collection[str]

    def is_sequence(self, key: str) -> bool:
        return key in (self.sequences or ())

    def feature(self, key: str, column: Column[AnyTensor], batched: bool) -> Feature | None:
        """Describes a value as `write` would. Returns None if no schema can."""
        spec = tf.type_spec_from_value(column.values)
        if lacks_rank(spec):
            spec = with_rank(spec, STAND_IN_RANK, batched)
        is_masked = column.present is not None
        try:
            feature = feature_of(key, spec, batched, is_masked)
            return replace(feature, encoding=self.encodings[key], sequence=self.is_sequence(key))
        except ValueError:
            return None

    def shaped(self, inputs: Mapping[str, Column], rows: str) -> dict[str, Feature]:
        """Returns the features that store their shape, if only as a row under "auto"."""
        features = {}
        for key, column in inputs.items():
            # This spares most features the cost of a description, which an eager call would notice.
            if isinstance(column.values, tf.Tensor) and column.values.shape.is_fully_defined():
                continue
            feature = self.feature(key, column, batched=rows == "batch")
            if feature and feature.stores_shape:
                features[key] = feature
        return features

    def described(
        self, tree: Tree, inputs: Mapping[str, Column], batched: bool
    ) -> Described | None:
        features = {key: self.feature(key, column, batched) for key, column in inputs.items()}
        if None in features.values():
            return None
        unranked = frozenset(key for key, c in inputs.items() if c.values.shape.rank is None)
        return Described(RecordType.of(tree.pack(features)), unranked)

    def arguments(
        self, inputs: Mapping[str, Column[AnyTensor]], shaped: Mapping[str, Feature], rows: str
    ) -> dict[str, Any]:
        batched = rows != "single"
        parts, columns, empty = [], [], []
        for key, column in inputs.items():
            sequence = self.is_sequence(key)
            feature = shaped.get(key)
            if feature is None:
                feature = _bare_feature(key, column.values, self.encodings[key], sequence, batched)
                columns += lower_tensor(feature, column, batched)
            elif isinstance(column.values, tf.Tensor):
                # A dense feature needs no fitting, and its rank may be unknown.
                leading = _batch_rank(inputs.values(), rows) + sequence
                columns += [column, even_shapes(column.values, column.present, leading)]
            else:
                columns += fitted_columns(feature, column, batched)
            parts += feature.parts
            if key in self.untyped:
                empty.append(feature.values_key)
        return op_arguments(parts, columns, rows, self.sequences is not None, empty)


def _batch_rank(columns: Iterable[Column], rows: str) -> int | tf.Tensor:
    """Counts the dimensions ahead of a row's own, as the kernel does."""
    if rows != "auto":
        return int(rows == "batch")
    tensors = [t for column in columns for t in (column.values, column.present) if t is not None]
    return tf.reduce_min([1, *map(tf.rank, tensors)])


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
        untyped = [key for key, value in values.items() if has_no_type(value)]
        form = _Form(encoding_rules.resolve(encodings, dtypes), sequences, untyped)
        shapes = [column.values.shape for column in inputs.values()]
        masks = [column.present.shape for column in inputs.values() if column.present is not None]
        batched = False if single else shapes_show_batch(shapes, masks)
        rows = _rows_mode(inputs.values(), batched)
        shaped = form.shaped(inputs, rows)
        records = _run_op(form.arguments(inputs, shaped, rows), inputs.values())
    if not tf.is_symbolic_tensor(records):
        return records

    def make_arguments(others: Mapping[str, Value], rows: str) -> dict[str, Any]:
        columns = {key: unmasked(key, value) for key, value in others.items()}
        return form.arguments(columns, shaped, rows)

    def as_single(others: Mapping[str, Value]) -> tf.Tensor:
        return _serialize(others, tree, sequences, True, encodings=encodings)

    readings = {"single": [False], "batch": [True], "auto": [False, True]}[rows]
    call = Call(
        _fingerprints(values, records.graph),
        range(first_op, count_ops()),
        rows,
        {reading: form.described(tree, inputs, reading) for reading in readings},
        make_arguments,
        as_single if batched is None else None,
    )
    note_call(records, call)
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

        inputs = _fingerprints(flatten(data)[0], records.graph)
        rows = records.op.get_attr("rows").decode()
        described: dict[bool, Described | None] = {rows == "batch": Described(record_type)}
        own_ops = range(first_op, count_ops())
        note_call(records, Call(inputs, own_ops, rows, described, make_arguments))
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

    The first dimension is the batch. If any feature is a scalar, or two are known to differ in
    their first dimension, there is no batch, and the result is one record.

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
      A string tensor of shape `[N]`, or a scalar where `serialize_example` would give one.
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
