"""Puts the fields of a list of dicts, each of which is stored as a list, together again.

A feature's `within` names the lists that it lies in. A `Builder` makes Python values or Arrow.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from tf_serialize._schema.column import Column, count_rows, slice_rows, without_missing_rows
from tf_serialize._schema.feature import SPARSE, Feature
from tf_serialize._schema.structure import Tree, flatten

_Items = TypeVar("_Items")


class Builder(Protocol, Generic[_Items]):
    """Makes the values that `nested` returns. Each method returns a sequence of items."""

    def values(self, feature: Feature, column: Column[np.ndarray]) -> _Items: ...

    def dicts(self, fields: Mapping[str, _Items], lacking: Collection[str], count: int) -> _Items:
        """Makes `count` dicts. These rows were written without the `lacking` fields."""

    def lists(self, items: _Items, offsets: np.ndarray, is_map: bool) -> _Items: ...

    def rows(self, runs: Sequence[_Items], present: np.ndarray) -> _Items:
        """Joins runs of the rows that are present, and puts the missing ones between them."""


def _is_in_lists(feature: Feature) -> bool:
    return 0 < len(feature.within) <= len(feature.shape) and feature.kind != SPARSE


def lists_of_dicts(features: Iterable[Feature]) -> dict[str, list[Feature]]:
    """Returns the features of each outermost list of dicts, by its key.

    One whose features disagree on their lists is left out, and so stays a dict of lists.
    """
    features, found = list(features), dict[str, list[Feature]]()
    for feature in filter(_is_in_lists, features):
        found.setdefault(feature.within[0], []).append(feature)

    def agree(key: str, own: Sequence[Feature]) -> bool:
        inside = (f for f in features if f.key.startswith(f"{key}/"))
        return len(own) == sum(1 for _ in inside) and all(
            len({f.within.count(node) for f in own if f.key.startswith(f"{node}/")}) == 1
            for node in {node for f in own for node in f.within}
        )

    return {key: own for key, own in found.items() if agree(key, own)}


def with_levels(column: Column[np.ndarray], count: int) -> Column[np.ndarray]:
    """Makes lists of dense dimensions, until the column has at least so many levels of them."""
    values, offsets = column.values, list(column.offsets)
    while len(offsets) < count:
        offsets.append(np.arange(len(values) + 1) * values.shape[1])
        values = values.reshape(len(values) * values.shape[1], *values.shape[2:])
    return Column(values, tuple(offsets), column.present)


def check_lengths(node: str, levels: Mapping[str, np.ndarray]) -> None:
    """Refuses fields of the list of dicts `node` whose offsets, given in `levels`, differ."""
    (first, offsets), *others = levels.items()
    for key, own in others:
        if not np.array_equal(own, offsets):
            raise ValueError(
                f"{node!r} is a list of dicts, but {first!r} and {key!r} differ in length"
            )


def _items(
    builder: Builder[_Items],
    tree: Tree,
    key: str,
    depth: int,
    features: Mapping[str, Feature],
    columns: Mapping[str, Column[np.ndarray]],
) -> _Items:
    """Builds the value at `key` for each item of the lists that lie `depth` deep."""
    if tree.kind == "feature":
        column = columns[key]
        return builder.values(features[key], Column(column.values, column.offsets[depth:]))
    keys = {name: list(flatten(child.pack(features))[0].values()) for name, child in tree.children}
    inside = [feature for own in keys.values() for feature in own]
    # A feature that these rows lack has no rows at all.
    there = [feature for feature in inside if count_rows(columns[feature.key])] or inside
    inner = depth + inside[0].within.count(key)
    fields = {
        name: _items(builder, dict(tree.children)[name], f"{key}/{name}", inner, features, columns)
        for name in sorted(keys, key=lambda name: min(f.position for f in keys[name]))
    }
    lacking = [name for name, own in keys.items() if not any(f in there for f in own)]
    levels = columns[there[0].key].offsets
    items = builder.dicts(fields, lacking, int(levels[inner - 1][-1]))
    for level in reversed(range(depth, inner)):
        check_lengths(key, {f.key: columns[f.key].offsets[level] for f in there})
        is_map = key in inside[0].maps and level == inner - 1 and list(fields) == ["key", "value"]
        items = builder.lists(items, levels[level], is_map)
    return items


def nested(
    builder: Builder[_Items],
    tree: Tree,
    key: str,
    features: Sequence[Feature],
    columns: Mapping[str, Column[np.ndarray]],
) -> _Items:
    """Returns each row's list of dicts. `tree` is the structure at `key`, and holds `features`."""
    by_key = {feature.key: feature for feature in features}
    tree = tree.keep(by_key) or tree
    columns = {f.key: with_levels(columns[f.key], len(f.within)) for f in features}
    if all(column.present is None for column in columns.values()):
        return _items(builder, tree, key, 0, by_key, columns)
    count = count_rows(columns[features[0].key])
    masks = [np.ones(count, bool) if c.present is None else c.present for c in columns.values()]
    there = np.any(masks, axis=0)
    # After an append, some rows may lack a field that others have. Each such run is built alone.
    kept = np.flatnonzero(there)
    changes = kept[1:][np.diff(np.array(masks)[:, kept], axis=1).any(axis=0)]
    runs = []
    for start, stop in itertools.pairwise([0, *changes, count]):
        own = {k: without_missing_rows(slice_rows(c, start, stop)) for k, c in columns.items()}
        runs.append(_items(builder, tree, key, 0, by_key, own))
    return builder.rows(runs, there)
