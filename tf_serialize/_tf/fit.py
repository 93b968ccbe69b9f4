"""Checks tensors against a schema's features, and turns them into columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import DENSE, RAGGED, SPARSE, VARYING, Feature, Shape
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value, flatten
from tf_serialize._tf.graph import AnyTensor, checked, lengths_of, shape_of, tf_dtype
from tf_serialize._tf.lower import lower_tensor, op_arguments
from tf_serialize._tf.masked import unmasked


def _typed(feature: Feature, value: Value) -> Column[AnyTensor]:
    """Converts a value. One that is plain Python has no dtype, so it takes the feature's."""
    column = unmasked(feature.key, value)
    values, dtype = column.values, tf_dtype(feature.dtype)
    if values.dtype != dtype and isinstance(value, int | float | complex | list):
        flat = tf.get_static_value(getattr(values, "flat_values", values))
        cast = None if flat is None else _cast_literals(np.asarray(flat), dtype)
        if cast is not None:
            ragged = isinstance(values, tf.RaggedTensor)
            values = values.with_flat_values(cast) if ragged else cast
    if values.dtype != dtype:
        raise TypeError(
            f"feature {feature.key!r} is {values.dtype.name}, "
            f"but the schema has {feature.dtype.name}"
        )
    if column.present is not None and not feature.masked:
        raise ValueError(f"feature {feature.key!r} has missing rows, which the schema forbids")
    return replace(column, values=values)


def _cast_literals(values: np.ndarray, dtype: tf.DType) -> tf.Tensor | None:
    """Returns None if that would do more than round a float."""
    if not values.size:
        return tf.zeros(values.shape, dtype)
    if dtype == tf.string or values.dtype.kind not in ("biufc" if dtype.is_complex else "biuf"):
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype.as_numpy_dtype)
    inexact = dtype.is_floating or dtype.is_complex
    fits = np.isfinite(cast) == np.isfinite(values) if inexact else cast == values
    return tf.constant(cast) if fits.all() else None


def _is_batch(features: Mapping[str, Feature], columns: Mapping[str, Column]) -> bool:
    """Tells a batch from one record by the ranks."""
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
    """Checks at run time whatever the static shape leaves open. `actual` makes the real shape."""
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
    rank = feature.ragged_rank - (not batched)
    missing = rank - (value.ragged_rank if ragged else 0)
    if missing < 0:
        raise ValueError(f"feature {feature.key!r} has more ragged dimensions than the schema")
    if not missing or (not ragged and feature.unit_ragged_rank <= 1 and not feature.stores_shape):
        return value
    flat = value.flat_values if ragged else value
    flat = tf.RaggedTensor.from_tensor(flat, ragged_rank=missing)
    return value.with_flat_values(flat) if ragged else flat


def _row_shapes(
    feature: Feature, value: tf.RaggedTensor
) -> tuple[tf.RaggedTensor, list[tf.Tensor]]:
    """Checks that each unit of a ragged batch is rectangular, and returns its ragged sizes."""
    units, *levels = value.with_row_splits_dtype(tf.int64).nested_row_splits[feature.sequence :]
    flat, counts = value.flat_values, lengths_of(units)
    sizes = [counts]
    for level in levels:
        units = tf.gather(level, units)
        sizes.append(lengths_of(units) // tf.maximum(counts, 1))
        even = tf.equal(lengths_of(level), tf.repeat(sizes[-1], counts))
        flat = checked(flat, even, feature.key, "has a row that is not rectangular")
        counts = lengths_of(units)
    return value.with_flat_values(flat), sizes


def even_shapes(value: AnyTensor, present: tf.Tensor | None, leading: int | tf.Tensor) -> Column:
    """Holds the one shape of all the units, which the `leading` dimensions count."""
    shape = value.dense_shape if isinstance(value, tf.SparseTensor) else shape_of(value)
    size = tf.concat([shape[:leading], shape_of(shape[leading:])], 0)
    return Column(tf.broadcast_to(shape[leading:], size), (), present)


def _shape_column(
    feature: Feature, value: AnyTensor, stored: Column, sizes: list[tf.Tensor], batched: bool
) -> Column:
    """Holds each unit's shape. `stored` is the values' column, and `sizes` any ragged sizes."""
    if not isinstance(value, tf.RaggedTensor):
        return even_shapes(value, stored.present, batched + feature.sequence)
    flat = shape_of(stored.values)
    if len(stored.offsets) > feature.sequence:
        sizes = sizes or [tf.cast(lengths_of(stored.offsets[-1]), tf.int64)]
    count = shape_of(sizes[0]) if sizes else flat[:1]
    sizes = sizes + [
        tf.fill(count, flat[1 + i]) for i in range(len(feature.block_shape) - len(sizes))
    ]
    # An empty unit shows no size of its own, so a size that the schema knows is taken from there.
    known = [
        size if want is None else tf.fill(count, tf.constant(want, tf.int64))
        for size, want in zip(sizes, feature.block_shape, strict=True)
    ]
    return Column(tf.stack(known, 1), stored.offsets[: feature.sequence], stored.present)


def fitted_columns(feature: Feature, column: Column[AnyTensor], batched: bool) -> list[Column]:
    """Returns the columns of all the feature's parts."""
    shape = (None,) * batched + feature.shape
    if not column.values.shape.is_compatible_with(shape):
        raise _shape_error(feature, column.values)
    value = _fit_shape(feature, _fit_kind(feature, column.values, batched), shape)
    sizes: list[tf.Tensor] = []
    if feature.kind == VARYING and getattr(value, "ragged_rank", 0) > feature.sequence:
        value, sizes = _row_shapes(feature, value)
    columns = lower_tensor(feature, replace(column, values=value), batched)
    if feature.stores_shape:
        columns.append(_shape_column(feature, value, columns[-1], sizes, batched))
    return columns


def fitted_arguments(
    record_type: RecordType,
    data: Value,
    batched: bool | None = None,
    unranked: Collection[str] = (),
) -> tuple[dict[str, Any], Collection[Column]]:
    """Returns the op's arguments for a batch or a record, and the data as tensors.

    Without `batched`, the ranks tell which it is. The `unranked` features may have any shape.
    """
    values, features = flatten(data)[0], record_type.features
    for key in sorted(values.keys() - features.keys()):
        raise ValueError(f"feature {key!r} is not in the schema")
    for key in sorted(features.keys() - values.keys()):
        raise ValueError(f"feature {key!r} is in the schema, but not in the data")
    inputs = {key: _typed(features[key], value) for key, value in values.items()}
    if batched is None:
        batched = _is_batch(features, inputs)
    parts = [part for key in inputs for part in features[key].parts]
    columns = []
    for key, column in inputs.items():
        if key in unranked:
            leading = batched + features[key].sequence
            columns += [column, even_shapes(column.values, column.present, leading)]
        else:
            columns += fitted_columns(features[key], column, batched)
    rows = "batch" if batched else "single"
    return op_arguments(parts, columns, rows, record_type.is_sequence), inputs.values()
