"""Turns the Arrow table of a Reader into a pandas frame, without `to_pandas`'s lossy casts."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from tf_serialize._columns.arrow_values import python_values
from tf_serialize._schema.feature import DENSE, VARYING, Categories, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value


def _nullable(kind: pa.DataType) -> Value:
    """Returns pandas' nullable dtype for integers and bools. Arrow would use floats and objects."""
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None


def _stacked(row: Value, rank: int) -> Value:
    """Stacks Arrow's arrays of arrays into one array with `rank` dimensions."""
    if row is None or rank < 2 or not len(row):
        return row
    return np.stack([_stacked(item, rank - 1) for item in row])


def _objects(rows: list[Value]) -> pd.Series:
    return pd.Series(np.fromiter(rows, object, len(rows)), dtype=object)


def _categorical(series: pd.Series, categories: Categories) -> pd.Series:
    present = series.dropna()
    # Without its gaps, a column has the dtype that its categories had.
    found = pd.Index(present.astype(getattr(present.dtype, "numpy_dtype", present.dtype)).unique())
    listed = pd.Index(categories.values, found.dtype if len(found) else None)
    others = found.difference(listed)
    dtype = pd.CategoricalDtype(listed.append(others), categories.ordered and others.empty)
    return present.astype(found.dtype).astype(dtype).reindex(series.index)


def _series(column: pa.ChunkedArray, feature: Feature | None) -> pd.Series:
    if feature is None or feature.is_json or pa.types.is_struct(column.type):
        return _objects(python_values(column))
    series = column.to_pandas(types_mapper=_nullable if column.null_count else None)
    if feature.kind in (DENSE, VARYING) and len(feature.shape) > 1:
        return _objects([_stacked(row, len(feature.shape)) for row in series])
    if feature.categories and not feature.shape:
        return _categorical(series, feature.categories)
    return series


def as_frame(record_type: RecordType, table: pa.Table) -> pd.DataFrame:
    """Converts a table to a frame. A nested dict or tuple becomes a column of dicts."""
    columns = zip(table.column_names, table.columns, strict=True)
    return pd.DataFrame({name: _series(c, record_type.features.get(name)) for name, c in columns})
