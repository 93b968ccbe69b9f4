"""Turns rows into a batch: the same dicts and tuples, with each row's value in a list at each leaf.

A list of dicts becomes a dict of lists, as in Arrow.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_serialize._columns.growth import Growth
from tf_serialize._columns.json_values import NoTensorFormError
from tf_serialize._columns.rows import check_depth, field, keys_in_order, starts_with_dict
from tf_serialize._schema.structure import MAX_DEPTH, Tree, Value, check_key, names_in_tuple

_NONE = type(None)
# The length of each list at one depth, or None where a null stands for one.
_Level = list[int | None]


@dataclass(frozen=True)
class Cells:
    """The Python value of each row under one key.

    Attributes:
      within: the keys of the lists of dicts that it is a field of, from the outermost on.
    """

    values: Value
    within: tuple[str, ...] = ()


def _plain_numbers(values: Sequence[Value], kinds: set[type]) -> Value:
    """Returns an array if the values are all int or all float, which spares later scans."""
    with contextlib.suppress(OverflowError):
        if kinds in ({int}, {float}):
            return np.fromiter(values, np.int64 if int in kinds else np.float64, len(values))
    return values


def _in_lists(items: Sequence[Value], levels: Sequence[_Level]) -> Sequence[Value]:
    for lengths in reversed(levels):
        ends = itertools.accumulate(length or 0 for length in lengths)
        items = [n if n is None else items[e - n : e] for n, e in zip(lengths, ends, strict=True)]
    return items


class Transposed:
    """Turns rows into a `batch`. Empty lists get the fields that earlier rows had.

    Attributes:
      grown: the keys of the lists of dicts that have a field which earlier rows did not have.
    """

    def __init__(self, rows: Sequence[Value], growth: Growth, key: str | None = None) -> None:
        """With a `key`, `rows` are only the values under that key."""
        self._growth, self.grown = growth, list[str]()
        known, path = (growth.tree, ()) if key is None else (growth.tree.at(key), (key,))
        self.batch = self._columns(rows, known, path, [], ())

    def _columns(
        self,
        values: Sequence[Value],
        known: Tree,
        path: tuple[str, ...],
        levels: list[_Level],
        within: tuple[str, ...],
    ) -> Value:
        """Transposes the `values` at `path`: items of the lists in `levels`, or else rows."""
        key, kinds = "/".join(path), set(map(type, values))
        if len(path) + len(levels) > MAX_DEPTH:
            raise ValueError(f"feature {key!r} is nested more than {MAX_DEPTH} deep")
        if not path or (key not in self._growth.json and self._growth.options.may_want(key)):
            if known.kind == "none" and kinds <= {list, _NONE} and not any(values):
                known = self._growth.options.earlier_tree.at(key)
            if known.kind == "dict" or starts_with_dict(values):
                with contextlib.suppress(_NoDictsError):
                    return self._of_dicts(values, known, path, levels, within)
            kind, *others = kinds - {_NONE} or [_NONE]
            if not others and not levels and issubclass(kind, tuple):
                return self._of_tuples(values, kind, known, path)
        if levels:
            return Cells(_in_lists(values, levels), within)
        return Cells(values if key in self._growth.json else _plain_numbers(values, kinds))

    def _of_tuples(
        self, values: Sequence[Value], kind: type, known: Tree, path: tuple[str, ...]
    ) -> Value:
        sizes = {len(value) for value in values if value is not None}
        if len(sizes) > 1:
            raise ValueError(f"the tuples in {'/'.join(path) or 'the rows'} differ in length")
        fields = zip(*(value or (None,) * min(sizes) for value in values), strict=True)
        parts = (
            self._columns(list(own), known.at(name), (*path, name), [], ())
            for name, own in zip(names_in_tuple(kind, min(sizes), not path), fields, strict=True)
        )
        return getattr(kind, "_make", tuple)(parts)

    def _of_dicts(
        self,
        items: Sequence[Value],
        known: Tree,
        path: tuple[str, ...],
        outer: list[_Level],
        within: tuple[str, ...],
    ) -> dict[str, Value]:
        key, levels = "/".join(path), list(outer)
        while (kinds := set(map(type, items)) - {_NONE}) == {list}:
            check_depth(key, items, len(levels))
            levels.append([item if item is None else len(item) for item in items])
            items = list(itertools.chain.from_iterable(filter(None, items)))
        if dict not in kinds and kinds:
            raise _NoDictsError
        depth, names = len(levels) - len(outer), keys_in_order(items) if kinds == {dict} else {}
        fewest, most = self._growth.lists_at(key, known, len(outer))
        if len(kinds) > 1 or depth > most or (kinds and depth < fewest):
            raise self._misfit(
                key, within, "it holds a dict in some places and other values elsewhere"
            )
        # Empty lists hide their depth, so take the depth of earlier rows.
        depth = max(depth, fewest)
        # A row that is itself a list of dicts comes back as a dict of lists.
        within += (key,) * depth if path and len(within) == len(outer) else ()
        before = dict(known.children)
        if len(outer) + depth:
            if items and not (names or before):
                raise self._misfit(key, within, "it holds an empty dict inside a list")
            if known.kind != "none" and not names.keys() <= before.keys():
                self.grown.append(key)
        if len(outer) + depth or (path and not kinds):
            names = names | before
        return {
            name: self._columns(field(items, name), known.at(name), (*path, name), levels, within)
            for name in [check_key(name, path) for name in names]
        }

    @staticmethod
    def _misfit(key: str, within: tuple[str, ...], reason: str) -> ValueError:
        if not key:
            return ValueError(f"the rows differ in their structure: a row {reason[3:]}")
        return NoTensorFormError(f"feature {key!r}: {reason}", (*within, key)[0], reason)


class _NoDictsError(Exception):
    """Earlier rows had dicts here, but these have other values. `Growth` reports the conflict."""
