"""Brings tensors to a schema that they do not bring with them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tf_serialize._columns.nulls import mask_rows
from tf_serialize._columns.options import DataOptions
from tf_serialize._columns.ragged import from_column
from tf_serialize._schema.column import Column
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import Value, check_keys, flatten
from tf_serialize._tf.decode import cast
from tf_serialize._tf.encoder import Inputs
from tf_serialize._tf.graph import AnyTensor, checked, map_flat_values, tf_dtype
from tf_serialize._tf.masked import Masked, unmasked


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


def _misfit(found: Feature, target: Feature) -> str:
    return f"feature {found.key!r} is {describe(found)}, but in the schema it is {describe(target)}"


def _converted(found: Feature, target: Feature, value: AnyTensor) -> AnyTensor:
    if not found.shape and len(target.shape) == 1:
        # An Example does not tell a scalar from a list of one.
        value = value[..., None]
    elif len(found.shape) != len(target.shape):
        raise ValueError(_misfit(found, target))
    if found.dtype is target.dtype:
        return value
    if {"string", "complex64", "complex128"} & {found.dtype.name, target.dtype.name}:
        raise TypeError(_misfit(found, target))
    return map_flat_values(value, lambda flat: cast(flat, tf_dtype(target.dtype), found.key))


def _with_class_names(known: RecordType | None, options: DataOptions) -> RecordType | None:
    if not options.class_names:
        return known
    if known is None:
        raise ValueError("nothing is known of these records, so `class_names` needs a `schema`")
    check_keys("class_names", options.class_names, known.features)
    return known.map(options.with_class_names)


def _with_known_classes(key: str, column: Column[AnyTensor], count: int) -> Column[AnyTensor]:
    """Fails when it runs if a row that is present has a number with no name."""

    def check(flat: tf.Tensor) -> tf.Tensor:
        numbers = tf.cast(flat, tf.int64)
        if isinstance(column.values, tf.Tensor) and column.present is not None:
            numbers = tf.boolean_mask(numbers[None], column.present[None])
        problem = f"holds a number that none of its {count} class names stands for"
        return checked(flat, (numbers >= -1) & (numbers < count), key, problem)

    return replace(column, values=map_flat_values(column.values, check))


def type_of_ready_records(known: RecordType | None, options: DataOptions) -> RecordType | None:
    """`known` is the type that the map which made the records gave them."""
    declared = options.schema
    if not declared:
        return _with_class_names(known, options)
    if not declared.is_whole:
        raise ValueError("ready records are not converted, so `schema` must describe them whole")
    written = known.features if known else {}
    for key, found in written.items():
        given = declared.features.get(key, found)
        sizes = [math.prod(f.shape) for f in (found, given) if f.is_flat]  # type: ignore[arg-type]
        differ = len(set(sizes)) > 1 and found.encoding == given.encoding
        if differ or found.stored_dtype != given.stored_dtype:
            raise ValueError(_misfit(found, given))
    return _with_class_names(declared.record_type, options)


def declared_type(found: RecordType, options: DataOptions) -> RecordType:
    """Returns the type to write a Dataset's elements as, given the type that they have."""
    declared = options.schema
    extra = found.features.keys() - declared.features.keys()
    if declared.tree and extra:
        raise ValueError(
            f"feature {min(extra)!r} is not in the schema; add it there, or leave it out with "
            "`columns`"
        )
    if not options.columns:
        check_keys("schema", declared.features, found.features)

    def target(feature: Feature) -> Feature:
        given = declared.applied_to(feature)
        may_lack = feature.masked and feature.key not in declared.required
        return replace(given, masked=given.masked or may_lack, text=False)

    final = _with_class_names(found.map(target) if declared else found, options)
    assert final
    return final.with_options(options.encodings, options.sequences)


def as_declared(
    found: RecordType, final: RecordType, options: DataOptions, inputs: Inputs
) -> Inputs:
    """Converts values of the type `found` to the type that `declared_type` made of it."""
    result = {}
    for key, column in inputs.items():
        values = _converted(found.features[key], final.features[key], column.values)
        result[key] = replace(column, values=values)
    for key, names in options.class_names.items():
        result[key] = _with_known_classes(key, result[key], len(names))
    return result
