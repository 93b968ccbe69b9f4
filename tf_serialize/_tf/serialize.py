"""The graph functions that turn features into Example and SequenceExample records."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict

import tensorflow as tf

from tf_serialize._base.optional import no_autograph
from tf_serialize._schema import encodings as encoding_rules
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.encodings import Encodings
from tf_serialize._schema.feature import DENSE, RAGGED, SPARSE, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Tree, Value, flatten
from tf_serialize._tf.calls import serialize_and_note
from tf_serialize._tf.encoder import AUTO, BATCH, SINGLE, Encoder, Inputs, tensors_in
from tf_serialize._tf.evidence import shapes_show_batch
from tf_serialize._tf.fit import is_batch, typed
from tf_serialize._tf.graph import AnyTensor
from tf_serialize._tf.library import CPU
from tf_serialize._tf.masked import unmasked
from tf_serialize._tf.specs import STAND_IN_RANK, feature_of, lacks_rank, with_rank
from tf_serialize._tf.tensors import has_no_type

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(TypedDict, total=False):
    """Keyword options. As plain arguments, their defaults would be lost in a concrete function."""

    encodings: Encodings


def _rows_mode(inputs: Inputs, batched: bool | None) -> str:
    """Returns the op's `rows`. If unknown, it is a batch, unless the kernel finds a scalar."""
    if batched is not None:
        return BATCH if batched else SINGLE
    tensors = tensors_in(inputs)
    may_be_scalar = any(tensor.shape.rank is None for tensor in tensors)
    return AUTO if may_be_scalar and all(isinstance(t, tf.Tensor) for t in tensors) else BATCH


def _described(
    key: str, column: Column[AnyTensor], encoding: str | None, sequence: bool, batched: bool
) -> Feature | None:
    """Describes a value as `write` would. Returns None if no schema can."""
    spec = tf.type_spec_from_value(column.values)
    if lacks_rank(spec):
        spec = with_rank(spec, STAND_IN_RANK, batched)
    try:
        feature = feature_of(key, spec, batched, masked=column.present is not None)
        return replace(feature, encoding=encoding, sequence=sequence)
    except ValueError:
        return None


# A Feature computes its parts only once, so eager calls gain from getting the same one again.
_cached_feature = functools.lru_cache(maxsize=4096)(Feature)


def _shapeless(
    key: str, value: AnyTensor, encoding: str | None, sequence: bool, batched: bool
) -> Feature:
    """Returns a feature that stores no shape, so that only its kind and its rank matter."""
    kind, rank, ragged_rank = DENSE, int(sequence), 0
    if isinstance(value, tf.RaggedTensor):
        ragged_rank = value.ragged_rank if batched else value.ragged_rank + 1
        kind, rank = RAGGED, ragged_rank
    elif isinstance(value, tf.SparseTensor):
        least = int(batched) + int(sequence)
        if value.shape.rank is None or value.shape.rank < least:
            raise ValueError(
                f"feature {key!r} is sparse, so it needs a known rank of at least {least}, "
                f"but has the shape {value.shape}"
            )
        kind, rank = SPARSE, rank + 1 if encoding == "list" else value.shape.rank - int(batched)
    dtype, shape = DType[value.dtype.name], (None if ragged_rank else 1,) * rank
    return _cached_feature(
        key, dtype, shape, kind, ragged_rank, encoding=encoding, sequence=sequence
    )


def _serialize(
    values: Mapping[str, Value],
    tree: Tree,
    sequences: Collection[str] | None,
    single: bool,
    *,
    encodings: Encodings = None,
) -> tf.Tensor:
    """Serializes values without a schema. Without `sequences`, it makes Examples."""
    with tf.device(CPU):
        inputs = {key: unmasked(key, value) for key, value in values.items()}
    dtypes = {key: DType.of(key, column.values.dtype.name) for key, column in inputs.items()}
    chosen = encoding_rules.resolve(encodings, dtypes)
    untyped = [key for key, value in values.items() if has_no_type(value)]
    shapes = {key: column.values.shape for key, column in inputs.items()}
    unranked = frozenset(key for key, shape in shapes.items() if shape.rank is None)
    masks = [column.present.shape for column in inputs.values() if column.present is not None]
    shown = False if single else shapes_show_batch(shapes.values(), masks)
    is_traced = not tf.executing_eagerly()

    def encoder(batched: bool) -> Encoder:
        features, has_schema = {}, True
        for key, column in inputs.items():
            sequence = key in (sequences or ())
            feature = None
            # An eager dense value stores no shape, and describing it would slow the call down.
            if is_traced or not isinstance(column.values, tf.Tensor):
                feature = _described(key, column, chosen[key], sequence, batched)
            if feature is None:
                feature = _shapeless(key, column.values, chosen[key], sequence, batched)
                has_schema = False
            features[key] = feature
        return Encoder(
            features, tree if has_schema else None, sequences is not None, unranked, untyped
        )

    rows = _rows_mode(inputs, shown)
    encoders = {rows == BATCH: encoder(rows == BATCH)}
    if shown is None and is_traced:
        # `write` may later find that the batch is a row, or the reverse.
        encoders[rows != BATCH] = encoder(rows != BATCH)
    return serialize_and_note(values, inputs, rows, encoders)


def serialize_as(record_type: RecordType, batch: Value, *more: Value) -> tf.Tensor:
    """Serializes values that must fit a schema."""
    # Dataset.map unpacks a tuple, even one of a single item.
    has_one_item = record_type.tree.kind == "tuple" and len(record_type.tree.children) == 1
    if more or (has_one_item and type(batch) is not tuple):
        batch = (batch, *more)
    values, features = flatten(batch)[0], record_type.features
    if extra := values.keys() - features.keys():
        raise ValueError(f"feature {min(extra)!r} is not in the schema")
    if absent := features.keys() - values.keys():
        raise ValueError(f"feature {min(absent)!r} is in the schema, but not in the data")
    with tf.device(CPU):
        inputs = {key: typed(features[key], value) for key, value in values.items()}
    batched = is_batch(features, inputs)
    encoders = {batched: Encoder.of_schema(record_type)}
    return serialize_and_note(values, inputs, BATCH if batched else SINGLE, encoders)


def _serialize_sequences(
    context: Value, sequences: Value, single: bool, options: _Options
) -> tf.Tensor:
    values, _ = flatten(context)
    lists, _ = flatten(sequences)
    if shared := values.keys() & lists.keys():
        raise ValueError(
            f"two features have the key {min(shared)!r}: one in the context, one a sequence"
        )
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
