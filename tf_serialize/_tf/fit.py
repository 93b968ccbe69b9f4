"""Checks tensors against the features of a schema."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tf_serialize._columns.cast import MisfitError, cast
from tf_serialize._schema.column import Column
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import DENSE, RAGGED, SPARSE, VARYING, Feature, Shape
from tf_serialize._schema.structure import Value
from tf_serialize._tf.graph import (
    AnyTensor,
    checked,
    lengths_of,
    map_flat_values,
    shape_of,
    tf_dtype,
)
from tf_serialize._tf.masked import unmasked


def _cast_literals(feature: Feature, tensor: tf.Tensor) -> tf.Tensor:
    literals = tf.get_static_value(tensor)
    # `write` spells numbers as text if a schema asks for that, but a graph does not.
    if literals is None or (feature.dtype is DType.string and np.size(literals)):
        raise MisfitError(0, "it cannot be cast")
    literals = np.asarray(literals)
    values = cast(literals.ravel(), Feature.of_numpy(feature.key, literals.dtype), feature, True)
    return tf.constant(values.reshape(literals.shape), tf_dtype(feature.dtype))


def typed(feature: Feature, value: Value) -> Column[AnyTensor]:
    """Converts a value to the feature's dtype. Only plain Python values are cast."""
    column = unmasked(feature.key, value)
    values, dtype = column.values, tf_dtype(feature.dtype)
    if values.dtype == dtype:
        return column
    if isinstance(value, int | float | complex | list):
        with contextlib.suppress(MisfitError):
            values = map_flat_values(values, lambda flat: _cast_literals(feature, flat))
            return replace(column, values=values)
    raise TypeError(
        f"feature {feature.key!r} is {values.dtype.name}, but the schema has {feature.dtype.name}"
    )


def is_batch(features: Mapping[str, Feature], columns: Mapping[str, Column]) -> bool:
    """Tells a batch from one record by the ranks."""
    # For each number of dimensions ahead of the schema's, this names a feature that has it.
    witness: dict[int, str] = {}
    for key, column in columns.items():
        if column.values.shape.rank is not None:
            extra = column.values.shape.rank - len(features[key].shape)
            if extra not in (0, 1):
                raise _shape_error(features[key], column.values)
            witness.setdefault(extra, key)
    if len(witness) == 2:
        raise ValueError(
            f"by the schema's shapes, feature {witness[1]!r} is a batch "
            f"but feature {witness[0]!r} is one record"
        )
    return 0 not in witness


def _shape_error(feature: Feature, value: AnyTensor) -> ValueError:
    return ValueError(
        f"feature {feature.key!r} has the shape {value.shape}, "
        f"but in the schema one record is {feature.shape}"
    )


def _require_shape(
    feature: Feature,
    value: tf.Tensor,
    static: tf.TensorShape,
    actual: Callable[[], tf.Tensor],
    shape: Shape,
) -> tf.Tensor:
    """Checks at run time the sizes that the static shape lacks. `actual` gives the real shape."""
    if static.rank is not None and all(
        want is None or have is not None for have, want in zip(static, shape, strict=True)
    ):
        return value
    problem = f"does not have the shape in the schema, {feature.shape} a record"
    sizes = actual()
    sizes = checked(sizes, tf.size(sizes) == len(shape), feature.key, problem)
    wanted = tf.constant([-1 if size is None else size for size in shape], tf.int64)
    return checked(value, (wanted < 0) | tf.equal(sizes, wanted), feature.key, problem)


def _fit_shape(feature: Feature, value: AnyTensor, shape: Shape) -> AnyTensor:
    if isinstance(value, tf.SparseTensor):
        sizes = value.dense_shape
        values = _require_shape(feature, value.values, value.shape, lambda: sizes, shape)
        return tf.SparseTensor(value.indices, values, tf.ensure_shape(sizes, [len(shape)]))
    if not isinstance(value, tf.RaggedTensor):
        return _require_shape(feature, value, value.shape, lambda: shape_of(value), shape)
    flat = _fit_shape(feature, value.flat_values, (None, *shape[value.ragged_rank + 1 :]))
    lengths = [lambda: value.nrows(), *(lambda s=s: lengths_of(s) for s in value.nested_row_splits)]
    for have, want, actual in zip(value.shape, shape, lengths, strict=False):
        if have is None and want is not None:
            problem = f"has a row whose length is not {want}, as in the schema"
            flat = checked(flat, tf.equal(actual(), want), feature.key, problem)
    return value.with_flat_values(flat)


def _fit_kind(feature: Feature, value: AnyTensor, batched: bool) -> AnyTensor:
    sparse, ragged = isinstance(value, tf.SparseTensor), isinstance(value, tf.RaggedTensor)
    if sparse != (feature.kind == SPARSE) or (
        ragged and (feature.kind == DENSE or (feature.kind == VARYING and not batched))
    ):
        raise TypeError(
            f"feature {feature.key!r} is {'sparse' if sparse else 'ragged' if ragged else 'dense'}"
            f", but in the schema it is {DENSE if feature.kind == VARYING else feature.kind}"
        )
    if feature.kind != RAGGED:
        return value
    rank = feature.ragged_rank if batched else feature.ragged_rank - 1
    missing = rank - (value.ragged_rank if ragged else 0)
    if missing < 0:
        raise ValueError(f"feature {feature.key!r} has more ragged dimensions than the schema")
    if not missing or (not ragged and feature.unit_ragged_rank <= 1 and not feature.stores_shape):
        return value
    flat = value.flat_values if ragged else value
    flat = tf.RaggedTensor.from_tensor(flat, ragged_rank=missing)
    return value.with_flat_values(flat) if ragged else flat


def fitted(feature: Feature, column: Column[AnyTensor], batched: bool) -> Column[AnyTensor]:
    """Checks a value against a feature, and converts its kind. Unknown sizes are checked later."""
    if column.present is not None and not feature.masked:
        raise ValueError(f"feature {feature.key!r} has missing rows, which the schema forbids")
    shape = (None, *feature.shape) if batched else feature.shape
    if not column.values.shape.is_compatible_with(shape):
        raise _shape_error(feature, column.values)
    value = _fit_kind(feature, column.values, batched)
    return replace(column, values=_fit_shape(feature, value, shape))
