"""Gives decoded columns the forms that users get: NumPy batches, and rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tf_serialize._columns.nulls import fill_value, mask_rows
from tf_serialize._columns.ragged import from_column
from tf_serialize._columns.rebuild import Rebuilt, by_feature, rebuild
from tf_serialize._schema.column import Column, count_rows, slice_rows
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.structure import Value, select

Fillers = Mapping[str, np.ndarray]
_LIKE_PYTHONS = {np.bool_, np.int64, np.float64}


def check_pad(pad: object) -> None:
    if not isinstance(pad, bool | Mapping | None):
        raise TypeError(f"`pad` is True or a dict from key to filler, not {pad!r}")


def fillers_for(
    features: Mapping[str, Feature],
    pad: bool | Mapping[str, Value] | None,
    defaults: Mapping[str, Value],
) -> Fillers:
    """Returns, for each feature that `pad` applies to, its filler in its own dtype.

    The `defaults` of a feature spec are fillers too, which only a dict in `pad` overrides.
    """
    check_pad(pad)
    chosen = {
        key: b"" if f.dtype is DType.string else 0 for key, f in features.items() if pad is True
    }
    for key in defaults.keys() & features.keys():
        value, *others = np.asarray(defaults[key], object).ravel().tolist()
        if any(other != value for other in others):
            raise ValueError(f"the default of {key!r} in `schema` must be one value throughout")
        chosen[key] = value
    if isinstance(pad, Mapping):
        chosen |= {key: v for name, v in pad.items() for key in select("pad", name, features)}
    return {
        key: fill_value(
            "pad", key, v.encode() if isinstance(v, str) else v, features[key].dtype.numpy
        )
        for key, v in chosen.items()
    }


def _padded(
    column: Column[np.ndarray], filler: np.ndarray, shape: Sequence[int | None]
) -> np.ndarray:
    values = column.values
    if not column.offsets and column.present is not None:
        values[~column.present] = filler
    for axis, level in reversed(list(enumerate(column.offsets))):
        lengths = np.diff(level)
        known = shape[axis] if axis < len(shape) else None
        width = max(lengths.max(initial=0), known or 0)
        lists = np.full((len(lengths), width, *values.shape[1:]), filler, values.dtype)
        lists[np.arange(width) < lengths[:, None]] = values
        values = lists
    return values


def with_defaults(parts: Sequence[Column], default: np.ndarray | None) -> Sequence[Column]:
    """Only a feature of a fixed shape has a default, so it has one part."""
    return parts if default is None else [Column(_padded(parts[0], default, ()))]


def _batch(column: Rebuilt, filler: np.ndarray | None, shape: Sequence[int | None] = ()) -> Value:
    if isinstance(column, dict):
        # Only the values of a sparse feature take its filler.
        other = None if filler is None else np.zeros((), np.int64)
        return {n: _batch(c, filler if n == "sparse_values" else other) for n, c in column.items()}
    if filler is not None:
        return _padded(column, filler, shape)
    if column.offsets:
        return from_column(column)
    return column.values if column.present is None else mask_rows(column.values, column.present)


def _cut(column: Rebuilt, start: int, stop: int) -> Rebuilt:
    if isinstance(column, dict):
        return {name: slice_rows(part, start, stop) for name, part in column.items()}
    return slice_rows(column, start, stop)


def as_batches(
    features: Mapping[str, Feature],
    parts: Sequence[Column],
    rows: Sequence[range],
    fillers: Fillers,
) -> list[dict[str, Value]]:
    """Cuts all the rows into batches that have these `rows`. Each batch is given by key."""
    bounds = [(batch.start, batch.stop) for batch in rows]
    batches = []
    for feature, own in by_feature(features.values(), parts):
        if feature.is_flat and not feature.masked:
            values = own[0].values
            batches.append([values[a:b] for a, b in bounds] if len(bounds) > 1 else [values])
            continue
        column, filler = rebuild(feature, own), fillers.get(feature.key)
        shape = () if feature.is_sparse_list else feature.shape
        batches.append([_batch(_cut(column, a, b), filler, shape) for a, b in bounds])
    return [dict(zip(features, batch, strict=True)) for batch in zip(*batches, strict=True)]


def _rows(column: Rebuilt) -> list[Value]:
    if isinstance(column, dict):
        rows = zip(*map(_rows, column.values()), strict=True)
        return [None if row[0] is None else dict(zip(column, row, strict=True)) for row in rows]
    if column.offsets:
        return list(from_column(column))
    if column.present is None:
        return list(column.values)
    return [
        row if there else None for row, there in zip(column.values, column.present, strict=True)
    ]


def as_rows(
    features: Mapping[str, Feature], parts: Sequence[Column], defaults: Fillers
) -> list[dict[str, Value]]:
    columns = []
    for feature, own in by_feature(features.values(), parts):
        if feature.key in defaults:
            columns.append(list(_padded(own[0], defaults[feature.key], ())))
        elif feature.survives_unbatch:
            columns.append(_rows(rebuild(feature, own)))
        else:
            each = ([slice_rows(c, i, i + 1) for c in own] for i in range(count_rows(own[0])))
            columns.append([_rows(rebuild(feature, row, single=True))[0] for row in each])
    return [dict(zip(features, row, strict=True)) for row in zip(*columns, strict=True)]


def with_python_scalars(row: Value) -> Value:
    """Gives a dict's bool, int64 and float64 scalars as Python's, which stack to the same dtypes.

    Hugging Face's collators choose a label's dtype by its type, and misjudge those of NumPy.
    """
    if type(row) is not dict:
        return row
    return {key: v.item() if type(v) in _LIKE_PYTHONS else v for key, v in row.items()}
