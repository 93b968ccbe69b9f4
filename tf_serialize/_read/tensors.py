"""Gives the keys that `schema` calls "tensor" the dtype and the rank of their first tensor."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tf_serialize._base.text import option
from tf_serialize._columns.decoding import TASK_BYTES, ColumnReader
from tf_serialize._format.shards import ShardFile, count_records
from tf_serialize._native.passes import stretches
from tf_serialize._native.records import RecordSet
from tf_serialize._native.tensors import describe_tensor
from tf_serialize._schema.catalog import Catalog
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import DENSE, SPARSE, TENSOR, Feature, Packing, Shape
from tf_serialize._schema.record_type import describe
from tf_serialize._schema.structure import check_keys


def _first_value(found: Feature, records: RecordSet, count: int) -> tuple[int, bytes]:
    """Returns the first row that holds a bytes value, and that value."""
    lists = replace(found.parts[found.values_part], masked=False)
    reader = ColumnReader(records, [lists])
    # The first row usually has one.
    for rows in itertools.chain(
        [range(count)[:1]], stretches(records, TASK_BYTES, range(1, count))
    ):
        (column,) = reader.read(rows)
        if len(column.values):
            place = 0
            for level in reversed(column.offsets):
                place = int(np.searchsorted(level, place, side="right")) - 1
            return rows.start + place, column.values[0]
    raise ValueError(f"no record holds a value of {found.key!r}, so its tensors have no dtype")


def _where(files: Sequence[ShardFile], row: int) -> str:
    """Returns the file and record number of a row, for errors. It allows for round-robin shards."""
    first = 0
    while True:
        group = files[first : first + max(files[first].dealt_to, 1)]
        count = count_records(group) or 0
        if row < count:
            return f"{group[row % len(group)].path}: record {row // len(group)}"
        first, row = first + len(group), row - count


def _as_tensors(found: Feature, dtype: DType, shape: Shape) -> Feature:
    """Returns the bytes feature `found` as one of serialized tensors of this dtype and shape."""
    shape_key = f"{found.key}/shape" if Feature("", dtype, shape).stores_shape else None
    packing = Packing(TENSOR, shape, shape_key)
    feature = replace(found, dtype=dtype, packing=packing, text=False, info={}, encoding=None)
    if not found.unit_shape:
        dense = replace(feature, shape=found.shape + shape, kind=DENSE, ragged_rank=0)
        return dense.with_ragged_batches()
    if None in shape:
        return feature.with_shape((None,) * len(found.shape) + shape)
    return replace(feature, shape=found.shape + shape)


def with_tensors(
    catalog: Catalog,
    tensors: Mapping[str, Shape | None],
    files: Sequence[ShardFile],
    records: RecordSet,
) -> Catalog:
    """Retypes the keys in `tensors` from their first values. It maps each to a shape or None."""
    check_keys("schema", tensors, catalog.keys)
    items: dict[str, tuple[DType, Shape]] = {}
    for key, shape in tensors.items():
        found = catalog.select([key]).features[key]
        is_list = not found.sequence and (
            len(found.shape) < 2 or found.ragged_rank == len(found.shape)
        )
        is_bytes = found.dtype is DType.string and found.kind != SPARSE and not found.packing
        if not is_bytes or (found.unit_shape and not is_list):
            raise ValueError(
                f"{option('schema')} calls {key!r} a tensor, but it is {describe(found)}, and not "
                "a bytes value or a list of those"
            )
        row, value = _first_value(found, records, count_records(files) or 0)
        try:
            dtype, rank = describe_tensor(value)
        except ValueError as error:
            raise ValueError(
                f"{_where(files, row)}: feature {key!r} holds a tensor that {error}"
            ) from None
        items[key] = dtype, (None,) * rank if shape is None else shape
    return catalog.map(lambda f: _as_tensors(f, *items[f.key]) if f.key in items else f)
