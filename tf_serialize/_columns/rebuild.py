"""Gives the stored parts of a feature their shape back, in NumPy. It undoes `lower`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tf_serialize._schema.column import Column, offsets_of
from tf_serialize._schema.feature import DENSE, SPARSE, Feature, known_size

# A sparse feature stays as it is stored: a column for each of its keys, by the key's last name.
Rebuilt = Column[np.ndarray] | dict[str, Column[np.ndarray]]


def as_column(rebuilt: Rebuilt) -> Column[np.ndarray]:
    """Narrows the type of a rebuilt feature that is known not to be sparse."""
    assert isinstance(rebuilt, Column)
    return rebuilt


def by_feature(
    features: Iterable[Feature], parts: Sequence[Column]
) -> Iterator[tuple[Feature, Sequence[Column]]]:
    first = 0
    for feature in features:
        yield feature, parts[first : first + len(feature.parts)]
        first += len(feature.parts)


def _require(feature: Feature, conditions: np.ndarray | np.bool_ | bool, problem: str = "") -> None:
    if not np.all(conditions):
        problem = problem or "holds a number of values that does not fit its shape in the schema"
        raise ValueError(f"feature {feature.key!r} {problem}")


def _unit_sizes(feature: Feature, parts: Sequence[Column], there: np.ndarray) -> np.ndarray:
    """Returns the shape of each row's or step's flat values, with zeros for a missing one."""
    shape = feature.block_shape
    lengths = np.diff(parts[feature.values_part].offsets[-1])
    sizes = np.zeros((len(lengths), len(shape)), np.int64)
    if feature.stores_shape:
        _require(feature, np.diff(parts[-1].offsets[-1]) == len(shape) * there)
        sizes[there] = parts[-1].values.reshape(-1, len(shape))
    for axis, size in enumerate(shape):
        if size is not None:
            sizes[there, axis] = size
        elif not feature.stores_shape:
            sizes[:, axis] = lengths // known_size(shape)
    # As floats, the sizes cannot overflow into a product that happens to fit.
    _require(feature, (sizes >= 0).all() and (sizes.prod(1, float) * there == lengths).all())
    return sizes


def _units(feature: Feature, parts: Sequence[Column], single: bool) -> Column[np.ndarray]:
    """Returns a column whose rows are the feature's units: its rows, or its steps."""
    stored, shape = parts[feature.values_part], feature.block_shape
    if shape == (None,):
        return Column(stored.values, stored.offsets[-1:])
    no_gaps = feature.sequence or stored.present is None
    there = np.ones(len(stored.offsets[-1]) - 1, bool) if no_gaps else np.asarray(stored.present)
    sizes = _unit_sizes(feature, parts, there)
    unknown = [axis + 1 for axis, size in enumerate(shape) if size is None]
    depth = min(feature.unit_ragged_rank, 1) if single else max(unknown, default=0)
    counts, levels = np.ones(len(sizes), np.int64), []
    for axis in range(depth):
        levels.append(offsets_of(np.repeat(sizes[:, axis], counts)))
        counts = counts * sizes[:, axis]
    inner = [sizes[:, i].max(initial=0) if n is None else n for i, n in enumerate(shape)][depth:]
    _require(feature, sizes[there, depth:] == inner, "differs in shape between its steps")
    return Column(stored.values.reshape(counts.sum(), *inner), tuple(levels))


def _items(feature: Feature, parts: Sequence[Column]) -> Column[np.ndarray]:
    """Returns a column whose rows are lists of a packed feature's items, which differ in shape."""
    stored = parts[feature.values_part]
    rows, items = stored.offsets
    own = [Column(stored.values, (items,))]
    if feature.stores_shape:
        own.append(Column(parts[-1].values, (np.arange(len(items)) * len(feature.item.shape),)))
    units = _units(feature.item, own, single=False)
    return Column(units.values, (rows, *units.offsets))


def rebuild(feature: Feature, parts: Sequence[Column], single: bool = False) -> Rebuilt:
    """Joins a feature's stored parts into one shaped column.

    With `single` there is one row, whose dense dimensions stay dense whatever their size.
    """
    if feature.is_flat:
        return parts[0]
    stored = parts[feature.values_part]
    if feature.kind == SPARSE and not feature.is_sparse_list:
        names = (part.key.rpartition("/")[2] for part in feature.parts)
        return {n: replace(c, present=stored.present) for n, c in zip(names, parts, strict=True)}
    if feature.kind == SPARSE:
        return stored
    units = _items(feature, parts) if feature.items_vary else _units(feature, parts, single)
    offsets = units.offsets
    for lengths in reversed(parts[: feature.values_part]):
        level = offsets_of(lengths.values)
        # Unchecked, wrong lengths would move values into the next record.
        fits = (lengths.values >= 0).all() and (level >= 0).all()
        fits = fits and (level[lengths.offsets[-1]] == offsets[0]).all()
        _require(feature, bool(fits), "has row lengths that do not add up to its number of values")
        offsets = (lengths.offsets[-1], level, *offsets[1:])
    if not feature.sequence or feature.kind != DENSE:
        return Column(units.values, stored.offsets[: feature.sequence] + offsets, stored.present)

    steps, count = feature.shape[0] or 0, len(stored.offsets[0]) - 1
    there = np.ones(count, bool) if stored.present is None else stored.present
    _require(feature, np.diff(stored.offsets[0]) == steps * there, f"does not have {steps} steps")
    rows = units.values.reshape(there.sum(), steps, *units.values.shape[1:])
    blank: object = 0 if rows.dtype != object else "" if feature.text else b""
    values = np.full((count, *rows.shape[1:]), blank, rows.dtype)
    values[there] = rows
    return Column(values, (), stored.present)
