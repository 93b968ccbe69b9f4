"""Brings tensors to a schema that they do not bring with them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tf_serialize._columns.nulls import mask_rows
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.ragged import from_column
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Value, check_keys, flatten, unknown_key
from tf_serialize._tf.graph import checked, tf_dtype
from tf_serialize._tf.masked import Masked, masked, unmasked


def _as_array(key: str, value: Value) -> Value:
    if not isinstance(value, Masked | tf.SparseTensor):
        return value
    column = unmasked(key, value)
    tensor, present = column.values, None if column.present is None else column.present.numpy()
    if isinstance(tensor, tf.RaggedTensor):
        offsets = tuple(level.numpy().astype(np.int64) for level in tensor.nested_row_splits)
        return from_column(Column(tensor.flat_values.numpy(), offsets, present))
    if isinstance(tensor, tf.Tensor):
        return mask_rows(tensor.numpy(), np.asarray(present))
    if tensor.shape.rank != 2 or present is not None or tensor.dtype == tf.string:
        raise TypeError(
            f"feature {key!r} is sparse, and not a plain matrix of numbers; give the Writer a "
            "schema, and `write` its `serialize` of the batch"
        )
    import scipy.sparse

    return scipy.sparse.coo_matrix((tensor.values.numpy(), tensor.indices.numpy().T), tensor.shape)


def as_arrays(batch: Value) -> Value:
    """Returns an eager batch in the forms that NumPy data has."""
    leaves, tree = flatten(batch)
    return tree.pack({key: _as_array(key, value) for key, value in leaves.items()})


def _cast(key: str, values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    cast = tf.cast(values, dtype)
    if dtype.is_floating:
        finite = tf.math.is_finite(values) if values.dtype.is_floating else True
        fits = tf.equal(tf.math.is_finite(cast), finite)
    else:
        negative = [tf.cast(v, tf.float64) < 0 for v in (values, cast)]
        fits = tf.equal(tf.cast(cast, values.dtype), values) & tf.equal(*negative)
    return checked(cast, fits, key, f"holds a value that {dtype.name} cannot")


def _misfit(found: Feature, target: Feature) -> str:
    return f"feature {found.key!r} is {describe(found)}, but in the schema it is {describe(target)}"


def _typed(found: Feature, target: Feature, value: Value) -> Value:
    # An Example does not tell a scalar from a list of one.
    wraps = not found.shape and len(target.shape) == 1
    if len(found.shape) != len(target.shape) and not wraps:
        raise ValueError(_misfit(found, target))
    if found.dtype is target.dtype and not wraps:
        return value
    column = unmasked(found.key, value)
    tensor, dtype = column.values[..., None] if wraps else column.values, tf_dtype(target.dtype)
    if found.dtype is target.dtype:
        pass
    elif {"string", "complex64", "complex128"} & {found.dtype.name, target.dtype.name}:
        raise TypeError(_misfit(found, target))
    elif isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.with_flat_values(_cast(found.key, tensor.flat_values, dtype))
    elif isinstance(tensor, tf.SparseTensor):
        tensor = tensor.with_values(_cast(found.key, tensor.values, dtype))
    else:
        tensor = _cast(found.key, tensor, dtype)
    return masked(replace(column, values=tensor))


def _with_class_names(known: RecordType | None, options: DataOptions) -> RecordType | None:
    if not options.class_names:
        return known
    if known is None:
        raise ValueError("nothing is known of these records, so `class_names` needs a `schema`")
    check_keys("class_names", options.class_names, known.features)
    return known.map(options.with_class_names)


def _with_named_classes(key: str, value: Value, names: Sequence[str]) -> Value:
    """Fails when it runs if a row that is present has a number with no name."""
    column = unmasked(key, value)
    tensor = column.values
    is_dense = isinstance(tensor, tf.Tensor)
    flat = tensor if is_dense else getattr(tensor, "flat_values", tensor.values)
    numbers = tf.cast(flat, tf.int64)
    if is_dense and column.present is not None:
        numbers = tf.boolean_mask(numbers[None], column.present[None])
    problem = f"holds a number that none of its {len(names)} class names stands for"
    flat = checked(flat, (numbers >= -1) & (numbers < len(names)), key, problem)
    if not is_dense:
        flat = getattr(tensor, "with_flat_values", tensor.with_values)(flat)
    return masked(replace(column, values=flat))


def type_of_ready_records(known: RecordType | None, options: DataOptions) -> RecordType | None:
    """`known` is the type that the map which made the records gave them."""
    declared = options.schema
    if not declared:
        return _with_class_names(known, options)
    if not declared.is_whole:
        raise ValueError("ready records are not converted, so `schema` must describe them whole")
    for key, found in known.features.items() if known else ():
        given = declared.features.get(key, found)
        sizes = [math.prod(f.shape) for f in (found, given) if f.is_flat]  # type: ignore[arg-type]
        differ = len(set(sizes)) > 1 and found.encoding == given.encoding
        if differ or found.stored_dtype != given.stored_dtype:
            raise ValueError(_misfit(found, given))
    return _with_class_names(declared.record_type, options)


def declared_type(
    found: RecordType, options: DataOptions
) -> tuple[RecordType, Callable[[Value], Value]]:
    """Returns the type to write a Dataset's elements as, and what casts an element to that."""
    declared = options.schema
    if not declared and not options.class_names:
        return found.with_options(options.encodings, options.sequences), lambda element: element
    for key in sorted(found.features.keys() - declared.features.keys()) if declared.tree else ():
        raise ValueError(
            f"feature {key!r} is not in the schema; add it there, or leave it out with `columns`"
        )
    for key in (
        sorted(declared.features.keys() - found.features.keys()) if not options.columns else ()
    ):
        raise unknown_key("schema", key, found.features)

    def target(feature: Feature) -> Feature:
        given = declared.applied_to(feature)
        may_lack = feature.masked and feature.key not in declared.required
        return replace(given, masked=given.masked or may_lack, text=False)

    final = _with_class_names(found.map(target), options)
    assert final
    final = final.with_options(options.encodings, options.sequences)

    def cast(element: Value) -> Value:
        values, tree = flatten(element)
        values = {k: _typed(found.features[k], final.features[k], v) for k, v in values.items()}
        for key, names in options.class_names.items():
            values[key] = _with_named_classes(key, values[key], names)
        return tree.pack(values)

    return final, cast
