"""Checks tensors against a schema's features, and turns them into columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_serialize import _keys
from tf_serialize._columns import Column, Lowering
from tf_serialize._graph import checked, lengths_of, shape_of
from tf_serialize._schema.feature import DENSE, RAGGED, SPARSE, VARYING, Feature, Shape
from tf_serialize._serialize import Leaf, to_leaf


def typed_leaf(feature: Feature, value: Any) -> Leaf:
    """Converts a value. One that is plain Python has no dtype, so it takes the feature's."""
    leaf = to_leaf(feature.key, value)
    values = leaf.values
    if values.dtype != feature.dtype and isinstance(value, int | float | complex | list):
        flat = tf.get_static_value(getattr(values, "flat_values", values))
        cast = None if flat is None else _cast_literals(np.asarray(flat), feature.dtype)
        if cast is not None:
            ragged = isinstance(values, tf.RaggedTensor)
            values = values.with_flat_values(cast) if ragged else cast
    if values.dtype != feature.dtype:
        raise TypeError(
            f"feature {feature.key!r} is {values.dtype.name}, "
            f"but the schema has {feature.dtype.name}"
        )
    if leaf.present is not None and not feature.masked:
        raise ValueError(f"feature {feature.key!r} has missing rows, which the schema forbids")
    return Leaf(values, leaf.present)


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


def is_batch(features: Mapping[str, Feature], leaves: Mapping[str, Leaf]) -> bool:
    """Tells a batch from one record by the ranks."""
    witness: dict[int, str] = {}
    for key, leaf in leaves.items():
        if leaf.values.shape.rank is not None:
            extra = leaf.values.shape.rank - len(features[key].shape)
            if extra not in (0, 1):
                raise _shape_error(features[key], leaf.values)
            witness.setdefault(extra, key)
    if len(witness) == 2:
        raise ValueError(
            f"by the schema's shapes, feature {witness[1]!r} is a batch "
            f"but feature {witness[0]!r} is one record"
        )
    return 0 not in witness


def _shape_error(feature: Feature, value: Any) -> ValueError:
    return ValueError(
        f"feature {feature.key!r} has the shape {value.shape}, "
        f"but in the schema one record is {feature.shape}"
    )


def _require_shape(feature: Feature, value: Any, static: Any, actual: Any, shape: Shape) -> Any:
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


def _fit_shape(feature: Feature, value: Any, shape: Shape) -> Any:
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


def _fit_kind(feature: Feature, value: Any, batched: bool) -> Any:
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


def _varying_columns(feature: Feature, lowering: Lowering, value: tf.RaggedTensor) -> list[Column]:
    """A ragged batch of dense rows is stored as those rows would be."""
    splits = [tf.cast(level, tf.int64) for level in value.nested_row_splits]
    rows = splits.pop(0) if feature.sequence else None
    flat = value.flat_values
    units = splits.pop(0) if splits else None
    counts = tf.ones(shape_of(flat)[:1], tf.int64)
    sizes = []
    if units is not None:
        counts = lengths_of(units)
        sizes.append(counts)
    for inner in splits:
        units = tf.gather(inner, units)
        sizes.append(lengths_of(units) // tf.maximum(counts, 1))
        even = tf.equal(lengths_of(inner), tf.repeat(sizes[-1], counts))
        flat = checked(flat, even, feature.key, "has a row that is not rectangular")
        counts = lengths_of(units)
    columns = [lowering.values_column(feature.key, flat, units, rows)]
    if feature.stores_shape:
        inner_sizes = tf.unstack(shape_of(flat), len(feature.unit_shape) - len(sizes) + 1)[1:]
        sizes += [tf.fill(tf.shape(counts), size) for size in inner_sizes]
        known = [
            size if want is None else tf.fill(tf.shape(size), tf.constant(want, tf.int64))
            for size, want in zip(sizes, feature.unit_shape, strict=True)
        ]
        columns.append(lowering.column(_keys.shape(feature.key), tf.stack(known, 1), None, rows))
    return columns


def fitted_columns(feature: Feature, leaf: Leaf, batched: bool) -> list[Column]:
    shape = (None,) * batched + feature.shape
    if not leaf.values.shape.is_compatible_with(shape):
        raise _shape_error(feature, leaf.values)
    value = _fit_shape(feature, _fit_kind(feature, leaf.values, batched), shape)
    lowering = Lowering(
        feature.alias or feature.key,
        feature.encoding,
        batched,
        feature.sequence,
        leaf.present,
        feature.stores_shape,
    )
    if feature.kind == VARYING and isinstance(value, tf.RaggedTensor):
        return _varying_columns(feature, lowering, value)
    return lowering.columns(value)
