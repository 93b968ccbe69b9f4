"""Gives decoded columns the forms that users get: NumPy batches, and rows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tf_serialize._columns.json_values import json_texts, json_values
from tf_serialize._columns.nesting import lists_of_dicts, nested
from tf_serialize._columns.nulls import fill_value, mask_rows
from tf_serialize._columns.ragged import Ragged, from_column
from tf_serialize._columns.rebuild import Rebuilt, as_column, by_feature, rebuild
from tf_serialize._schema.column import Column, count_rows, slice_rows
from tf_serialize._schema.dtypes import PYTHON_DTYPES, DType
from tf_serialize._schema.feature import VARYING, Feature
from tf_serialize._schema.record_type import RecordType
from tf_serialize._schema.structure import Value, as_dicts, select

Fillers = Mapping[str, np.ndarray]
_LIKE_PYTHONS = {np.bool_, np.int64, np.float64}


def check_pad(pad: object) -> None:
    if not isinstance(pad, bool | Mapping | None):
        raise TypeError(f"`pad` is True or a dict from key to filler, not {pad!r}")


def _plain_filler(feature: Feature) -> Value:
    return None if feature.is_json else "" if feature.dtype is DType.string else 0


def _filler(feature: Feature, value: Value) -> np.ndarray:
    if feature.is_json:
        value = json_texts(feature.key, [value], 0, 0)[0] or "null"
    elif isinstance(value, str | bytes):
        content = value.encode() if isinstance(value, str) else value
        value = content.decode() if feature.text else content
    return fill_value("pad", feature.key, value, feature.dtype.numpy)


def fillers_for(
    features: Mapping[str, Feature],
    pad: bool | Mapping[str, Value] | None,
    defaults: Mapping[str, Value],
) -> Fillers:
    """Returns, for each feature that `pad` applies to, its filler in its own dtype.

    The `defaults` of a feature spec are fillers too, which only a dict in `pad` overrides.
    """
    check_pad(pad)
    chosen = {key: _plain_filler(f) for key, f in features.items() if pad is True}
    for key in defaults.keys() & features.keys():
        value, *others = np.asarray(defaults[key], object).ravel().tolist()
        if any(other != value for other in others):
            raise ValueError(f"the default of {key!r} in `schema` must be one value throughout")
        chosen[key] = value
    if isinstance(pad, Mapping):
        chosen |= {key: v for name, v in pad.items() for key in select("pad", name, features)}
    return {key: _filler(features[key], value) for key, value in chosen.items()}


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
    """Fills missing rows with `default`. Only fixed shapes have one, so there is one part."""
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


def _parsed(feature: Feature, column: Rebuilt) -> Column[np.ndarray]:
    return replace(as_column(column), values=json_values(feature.key, as_column(column).values))


def as_batches(
    features: Mapping[str, Feature],
    parts: Sequence[Column],
    rows: Sequence[range],
    fillers: Fillers,
) -> list[dict[str, Value]]:
    """Cuts the columns into a batch for each range in `rows`. A batch is a dict by key."""
    bounds = [(batch.start, batch.stop) for batch in rows]
    batches = []
    for feature, own in by_feature(features.values(), parts):
        if feature.is_flat and not feature.masked and not feature.is_json:
            values = own[0].values
            batches.append([values[a:b] for a, b in bounds] if len(bounds) > 1 else [values])
            continue
        column, filler = rebuild(feature, own), fillers.get(feature.key)
        if feature.is_json:
            column = _parsed(feature, column)
            filler = filler if filler is None else json_values(feature.key, filler)
        shape = () if feature.is_sparse_list else feature.shape
        if feature.is_json and not feature.shape and filler is None:
            # None is a valid JSON value, so it needs no mask.
            column = Column(as_column(column).values)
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


def _as_array(row: Value) -> np.ndarray:
    """Converts a `Ragged` whose lists are equally long at each level to a dense array."""
    counts = [1]
    while isinstance(row, Ragged):
        counts, row = [*counts, len(row)], row.values
    sizes = (inner // max(outer, 1) for outer, inner in itertools.pairwise([*counts, len(row)]))
    return np.reshape(row, (*sizes, *row.shape[1:]))


def as_map(pairs: Sequence[tuple[Value, Value]]) -> Value:
    """Returns the pairs as a dict, or as a list if keys repeat or cannot be hashed."""
    with contextlib.suppress(TypeError):
        if len(entries := dict(pairs)) == len(pairs):
            return entries
    return list(pairs)


def _python_values(feature: Feature, column: Column[np.ndarray]) -> list[Value]:
    """Gives each row as Python's own values and lists."""
    items = (_parsed(feature, column) if feature.is_json else column).values.tolist()
    for level in reversed(column.offsets):
        items = [items[start:stop] for start, stop in itertools.pairwise(level.tolist())]
    if column.present is None:
        return list(items)
    return [item if there else None for item, there in zip(items, column.present, strict=True)]


class RowBuilder:
    """The nesting `Builder` for rows. Values are Python's, unless only NumPy has their dtype."""

    def values(self, feature: Feature, column: Rebuilt) -> list[Value]:
        if isinstance(column, dict):
            return _rows(column)
        if feature.kind == VARYING and len(column.offsets) > 1:
            return [row if row is None else _as_array(row) for row in _rows(column)]
        return _python_values(feature, column) if feature.dtype in PYTHON_DTYPES else _rows(column)

    def dicts(
        self, fields: Mapping[str, list[Value]], lacking: Collection[str], count: int
    ) -> list[Value]:
        return as_dicts({n: items for n, items in fields.items() if n not in lacking}, count)

    def lists(self, items: list[Value], offsets: np.ndarray, is_map: bool) -> list[Value]:
        if is_map:
            items = [(entry.get("key"), entry.get("value")) for entry in items]
        lists = [items[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
        return list(map(as_map, lists)) if is_map else lists

    def rows(self, runs: Sequence[list[Value]], present: np.ndarray) -> list[Value]:
        rows = itertools.chain.from_iterable(runs)
        return [next(rows) if there else None for there in present.tolist()]


class RowForm:
    """Makes rows of decoded columns. In a row, a list of dicts is one value.

    Attributes:
      tree: the structure of a row, with a key for each of its values.
    """

    def __init__(self, record_type: RecordType, defaults: Fillers) -> None:
        self._type, self._defaults = record_type, defaults
        self._lists = lists_of_dicts(record_type.features.values())
        self.tree = record_type.tree.with_leaves_at(self._lists)
        fields = {feature.key for own in self._lists.values() for feature in own}
        self._keys = [*self._lists, *(key for key in record_type.features if key not in fields)]

    def _column(self, feature: Feature, parts: Sequence[Column]) -> list[Value]:
        if feature.key in self._defaults:
            return list(_padded(parts[0], self._defaults[feature.key], ()))
        if feature.is_json:
            return _python_values(feature, as_column(rebuild(feature, parts)))
        if feature.survives_unbatch:
            return _rows(rebuild(feature, parts))
        each = ([slice_rows(c, i, i + 1) for c in parts] for i in range(count_rows(parts[0])))
        return [_rows(rebuild(feature, row, single=True))[0] for row in each]

    def columns(
        self, parts: Sequence[Column], keys: Collection[str] | None = None
    ) -> dict[str, list[Value]]:
        """Returns each row's value under these keys of `tree`, by default all."""
        stored = {f.key: (f, own) for f, own in by_feature(self._type.features.values(), parts)}
        columns = {}
        for key in self._keys if keys is None else keys:
            if features := self._lists.get(key):
                fields = {f.key: as_column(rebuild(*stored[f.key])) for f in features}
                columns[key] = nested(RowBuilder(), self._type.tree.at(key), key, features, fields)
            else:
                columns[key] = self._column(*stored[key])
        return columns

    def rows(self, parts: Sequence[Column]) -> list[Value]:
        return self.tree.pack_rows(self.columns(parts), count_rows(parts[0]))


def with_python_scalars(row: Value) -> Value:
    """Gives a dict's bool, int64 and float64 scalars as Python's, which stack to the same dtypes.

    Hugging Face's collators choose a label's dtype by its type, and misjudge those of NumPy.
    """
    if type(row) is not dict:
        return row
    return {key: v.item() if type(v) in _LIKE_PYTHONS else v for key, v in row.items()}
