"""The schema of data that arrives in batches, which grows until it fits them all.

Joining two descriptions gives the one that a single batch of all their rows would have had. So the
result does not depend on where the batches were cut.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from tf_serialize._base.text import option
from tf_serialize._columns.cast import declaring
from tf_serialize._columns.json_values import NoTensorFormError
from tf_serialize._columns.nulls import Filler, default_fill
from tf_serialize._columns.options import DataOptions
from tf_serialize._schema import encodings as encoding_rules
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import SPARSE, Categories, Feature
from tf_serialize._schema.joining import (
    have_one_form,
    joined_shape,
    joined_values,
    reads,
    with_meaning_of,
)
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import (
    MAX_DEPTH,
    Tree,
    check_keys,
    first_clash,
    flatten,
    join_trees,
    select,
)


class Seen(NamedTuple):
    """The part of the schema that one batch reveals."""

    features: Mapping[str, Feature]  # In the source's order.
    # These keys hold only nulls or empty lists. So their dtype is a guess, and they may have more
    # dimensions than the batch shows.
    untyped: Collection[str]
    tree: Tree
    # The rows of these keys are Python lists. Unlike arrays, those may become ragged at any depth.
    lists: Collection[str] = ()
    # The keys that hold JSON-like Python values, each with the wider dtypes that would change some
    # of those values.
    objects: Mapping[str, frozenset[DType]] = {}


def _as_far_as_known(feature: Feature) -> Feature:
    """Drops the dimensions inside empty lists, since no value shows what their sizes are."""
    if 0 not in feature.shape:
        return feature
    return feature.with_shape(feature.shape[: feature.shape.index(0) + 1])


def _holds_shape(general: Feature, other: Feature) -> bool:
    return all(size in (None, own) for size, own in zip(general.shape, other.shape, strict=True))


def _is_named(key: str, names: Iterable[str], keys: Collection[str]) -> bool:
    """Whether an option's `names` include the key, or a group such as "a" for the key "a/b"."""
    return any(key == name or (name not in keys and key.startswith(f"{name}/")) for name in names)


def _widened(stored: Feature, known: Feature, new: Feature, is_typed: bool) -> Feature:
    """Returns `known`, widened to fit `new` as far as it still reads the `stored` records.

    An append cannot change those records. If the result is too narrow for the new values, they
    are later cast to it, and refused if they do not fit.
    """
    wider = joined_values(known, with_meaning_of(known, new)) if is_typed else None
    # New integers are cast to stored floats, and new floats to stored integers.
    if wider and new.dtype.is_integer == known.dtype.is_integer and reads(wider, stored):
        # Keep the form in which the existing rows are read.
        known = replace(wider, text=known.text, within=known.within, maps=known.maps)
    new = new if is_typed else _as_far_as_known(new)
    if have_one_form(known, new) or (not is_typed and len(new.shape) < len(known.shape)):
        wider = joined_shape(known, new, rectangular=stored.ragged_rank <= 1)
        if wider.shape != known.shape and reads(wider, stored):
            known = wider
    return known


class Growth:
    """What is known of each feature of a source so far.

    Attributes:
      features: each feature, without the user's `encodings` and `sequences`. `target` adds those.
      tree: the dicts and tuples in which the features lie.
      json: the keys of JSON features, each with the number of lists around its values.
      json_reasons: for those that the user did not ask for, why they are JSON.
      unwarned: those of these reasons that the user has not been told yet.
      split: the one that is being written, if several share this schema.
      version: counts the changes to any feature, so that a caller can tell when its plan is stale.
    """

    def __init__(self, options: DataOptions) -> None:
        self.options = options
        self.tree = options.schema.tree or Tree("none")
        self._left_out: set[str] = set()  # The source's keys that `columns` leaves out.
        declared = options.schema.features
        self.features = {key: declared[key] for key in self.select(declared)}
        self._untyped: set[str] = set()  # No batch has had a value for these keys.
        self.version = 0
        known = {**options.results, **options.earlier, **declared}
        self.json = {key: len(f.shape) for key, f in known.items() if f.is_json}
        self.json_reasons: dict[str, str] = {}
        self.unwarned: dict[str, str] = {}
        # For the keys that have held only Python's values, the dtypes that would change some.
        self._objects: dict[str, frozenset[DType]] = {}
        self._positions: dict[str, int] = {}  # The keys are numbered as they first appear.
        self._lists: set[str] = set()
        self._categories: dict[str, Categories] = {}
        self._targets: dict[str, Feature] = {}
        # Each key, with each default filler used for it.
        self._fillers: set[tuple[str, str]] = set()
        self.split: str | None = None
        # For each key, the split and the name of the batch that gave it its type.
        self._origins: dict[str, tuple[str | None, str]] = {}
        # From finished splits: keys that some rows lack, and those that a whole batch lacked.
        self._masked: set[str] = set()
        self._absent: set[str] = set()

    def __copy__(self) -> Growth:
        """Returns a copy that can grow without changing this one."""
        other = object.__new__(type(self))
        vars(other).update(
            {n: v.copy() if isinstance(v, dict | set) else v for n, v in vars(self).items()}
        )
        return other

    def select(self, keys: Collection[str]) -> list[str]:
        """Returns those of a batch's keys that `columns` asks for."""
        names = self.options.columns
        if names is None:
            return list(keys)
        kept = [key for key in keys if _is_named(key, names, keys)]
        self._left_out.update(set(keys).difference(kept))
        return kept

    def observe(self, seen: Seen, where: str, row: int) -> None:
        """Widens the schema to fit a batch that starts at `row`. `where` names it in errors."""
        declared = self.options.schema
        self._lists.update(seen.lists)
        for key, found in seen.features.items():
            is_typed = key not in seen.untyped
            if key in seen.objects and (key in self._objects or key not in self._positions):
                before = self._objects.get(key, frozenset())
                self._objects[key] = seen.objects[key] | before
                self.version += self._objects[key] != before
            else:
                self._objects.pop(key, None)
            if not declared.tree or key in declared.features:
                self._observe_feature(found, is_typed, where, row)
                continue
            # A row may have None where the schema has a dict. That is no unknown key.
            is_group = any(name.startswith(f"{key}/") for name in declared.features)
            if is_typed or not is_group:
                raise ValueError(
                    f"feature {key!r} in {where} is not in the schema; add it there, or leave it "
                    f"out with {option('columns')}"
                )
        if not declared.tree and seen.tree != self.tree:
            vacant = self._untyped | self._left_out
            joined = join_trees(self.tree, seen.tree, vacant)
            if joined is None:
                key, was, now = first_clash(self.tree, seen.tree, vacant)
                message = (
                    f"{where} has another structure than the rows before row {row}: "
                    f"{repr(key) if key else 'a row'} is {now}, and was {was}"
                )
                raise self._conflict(key, message, "it holds a dict in only some places")
            self.tree = joined
            # The rows that had only nulls or empty lists there lack the new fields.
            for key in self._untyped:
                self._absent.update(self.keys_for(key) if joined.at(key).children else ())

    def is_from_python(self, key: str) -> bool:
        """Whether a key has held only plain Python values or nulls, or became JSON unasked."""
        return key in self._objects or key in self._untyped or key in self.json_reasons

    def still_fitting(self, key: str) -> Set[DType]:
        """Returns the wider dtypes that hold all of a key's integers so far, if that is tracked."""
        wider = {DType.uint64, DType.float64}
        return wider - self._objects.get(key, wider)

    def _inside(self, column: str) -> list[str]:
        return [key for key in self.features if f"{key}/".startswith(f"{column}/")]

    def json_around(self, key: str) -> str | None:
        """Returns the key of the JSON feature that holds what a source has under this key."""
        return next((own for own in self.json if f"{key}/".startswith(f"{own}/")), None)

    def keys_for(self, key: str) -> list[str]:
        """Returns the current keys for an earlier one, which may have become JSON or a dict."""
        if self.tree.at(key).children:
            return [own for own in self._inside(key) if self.tree.at(own).kind == "feature"]
        return [self.json_around(key) or key]

    def column_of(self, key: str, *others: Feature) -> str:
        """Returns the smallest column that holds a key: the outermost list around it, or itself."""
        features = [*others, *map(self.features.__getitem__, self._inside(key))]
        return min([key, *(f.within[0] for f in features if f.within)], key=len)

    def _conflict(self, key: str, message: str, reason: str, *others: Feature) -> ValueError:
        """Returns the error for a type conflict. Python values may still fall back to JSON."""
        inside = self._inside(key)
        if key and all(k in self._objects or self.features[k].is_json for k in inside):
            return NoTensorFormError(message, self.column_of(key, *others), reason)
        return ValueError(message)

    def lists_at(self, key: str, known: Tree, outer: int) -> tuple[int, int]:
        """Returns the least and greatest list depth of the dicts at `key` that fit earlier rows.

        `known` is the structure that those rows had there, inside `outer` lists.
        """
        if known.kind == "feature" and key in self._untyped:
            return len(_as_far_as_known(self.features[key]).shape) - outer, MAX_DEPTH
        if known.kind != "dict" or not key:
            return 0, MAX_DEPTH
        features = {**self.options.earlier, **self.features}
        depths = [f.within.count(key) for k, f in features.items() if k.startswith(f"{key}/")]
        # An older output, or a schema, may have the fields as plain lists.
        if depths and self.options.wants_tensors_in(key) and not self.options.schema.inferred:
            return 0, MAX_DEPTH
        return min(depths, default=0), max(depths, default=0)

    def has_values_in(self, column: str) -> bool:
        """Whether any earlier row has had anything but None in a column."""
        known = self.tree.at(column) if self.tree.children else self.tree
        is_vacant = known.kind == "feature" and column in self.features and self.is_vacant(column)
        return known.kind != "none" and not is_vacant

    def make_json(self, column: str, reason: str) -> None:
        """Replaces the features in a column with one that holds each row's value as JSON."""
        inside = self._inside(column)
        if places := [self._positions[key] for key in inside if key in self._positions]:
            self._positions[column] = min(places)
        for key in inside:
            del self.features[key]
            self._targets.pop(key, None)
        self._untyped.difference_update(inside)
        self._fillers = {pair for pair in self._fillers if pair[0] not in inside}
        for key in self.json.keys() & inside:
            del self.json[key]
            self.json_reasons.pop(key, None)
            self.unwarned.pop(key, None)
        self.features[column], self._origins[column] = Feature.of_json(column), (self.split, "")
        self.json[column] = 0
        self.json_reasons[column] = self.unwarned[column] = reason
        self.tree = self.tree.with_leaves_at([column])
        self.version += 1

    def _observe_feature(self, found: Feature, is_typed: bool, where: str, row: int) -> None:
        key, declared = found.key, self.options.schema
        old, is_first = self.features.get(key), key not in self._positions
        new = declared.applied_to(found)
        if is_typed and key not in declared.inferred:
            new = self.options.with_class_names(new)
        if new.ragged_rank > 1:
            self._lists.add(key)
        stored = self.options.earlier.get(key)
        can_grow = not declared.has_shape(key)
        if can_grow and stored:
            known = replace(stored, masked=False) if is_first else self.features[key]
            new = _widened(stored, known, new, is_typed)
            if key in declared.features and key not in declared.strings and new.text:
                new = replace(new, text=declared.features[key].text)
        elif can_grow and not is_first:
            new = self._joined(self.features[key], new, is_typed, where, row)
        if key in declared.strings and not stored:
            # It stops being text as soon as one batch has bytes for it.
            is_bytes = is_typed and found.dtype is DType.string and not found.text
            new = replace(new, text=self.features[key].text and not is_bytes)

        was_untyped = key in self._untyped
        if is_first or was_untyped:
            self._origins[key] = self.split, where
        if is_typed or stored or not can_grow:
            self._untyped.discard(key)
        elif is_first:
            self._untyped.add(key)
        self._positions.setdefault(key, len(self._positions))
        if found.categories:
            self.add_categories(key, found.categories)
        # The equality of features ignores `text`.
        if old != new or (old and old.text != new.text) or was_untyped != (key in self._untyped):
            self.features[key] = new
            self._targets.pop(key, None)
            self.version += 1

    def _joined(self, old: Feature, new: Feature, is_typed: bool, where: str, row: int) -> Feature:
        """Returns a feature that fits both the earlier batches and the new one."""
        was_typed, rectangular = old.key not in self._untyped, old.key not in self._lists
        advice = "Make them agree"
        if not (is_typed and was_typed):
            # Take the dtype and rank from the side with values, or else with more dimensions.
            is_new_fuller = is_typed or (not was_typed and len(new.shape) > len(old.shape))
            full, empty = (new, old) if is_new_fuller else (old, new)
            if len(_as_far_as_known(empty).shape) <= len(full.shape):
                return joined_shape(full, _as_far_as_known(empty), rectangular)
        elif have_one_form(old, new) and (old.kind != SPARSE or _holds_shape(old, new)):
            joined = joined_values(old, new)
            if joined and not self._would_change(old, new, joined):
                return joined_shape(joined, new, rectangular)
            if (old.dtype is DType.string) != (new.dtype is DType.string):
                advice = f"Give it one type with {declaring(old.key, 'string')}"
        split, origin = self._origins[old.key]
        earlier = f"before row {row}" if row else f"in {origin}"
        if split not in (None, self.split):
            earlier = f"in the split {split!r}"
        message = (
            f"the column {old.key!r} is {describe(new)} in {where}, but {describe(old)} {earlier}. "
            f"{advice}, or leave it out with {option('columns')}"
        )
        raise self._conflict(old.key, message, "no one dtype and rank hold all its values", new)

    def _would_change(self, old: Feature, new: Feature, joined: Feature) -> bool:
        """Whether `joined` would change some of the key's Python values, such as True to 1."""
        if old.key not in self._objects:
            return False
        changes = (old.dtype is DType.bool) != (new.dtype is DType.bool)
        changes = changes or joined.dtype in self._objects[old.key]
        return changes and not self.options.wants_tensors_in(old.key)

    def filler(self, key: str) -> Filler:
        """Returns what fills the nulls inside this feature's lists in the next batch."""
        fill = functools.partial(self.options.fill_for, key)
        if self.options.fill_nulls is not True:
            return Filler(fill)
        return Filler(
            fill, self.typed(key), lambda default: self._fillers.add((key, repr(default)))
        )

    def typed(self, key: str) -> Feature | None:
        """Returns the feature if its dtype is known from a value, the schema or the output."""
        known = None if key in self._untyped else self.features.get(key)
        return known or self.options.earlier.get(key)

    def misfilled(self) -> list[Feature]:
        """Returns the features whose nulls got a filler that is wrong for their final dtype."""
        settled = {*self.options.schema.features, *self.options.earlier}
        return [
            self.features[key]
            for key, used in sorted(self._fillers)
            if key not in settled and used != repr(default_fill(self.features[key].dtype.numpy))
        ]

    def add_categories(self, key: str, categories: Categories) -> None:
        known = self._categories.get(key)
        self._categories[key] = known.followed_by(categories) if known else categories

    def is_vacant(self, key: str) -> bool:
        """Whether the key has been null in every row so far, so that not even a rank is known."""
        return key in self._untyped and not self.features[key].shape

    def target(self, key: str) -> Feature:
        """Returns the feature as rows are to be written now, with the user's options."""
        if key not in self._targets:
            feature, options = self.features[key], self.options
            given = options.encodings
            if isinstance(given, Mapping):
                given = {key: given[key]} if key in given else None
            encoding = feature.encoding or encoding_rules.resolve(given, {key: feature.dtype})[key]
            sequence = feature.sequence or _is_named(key, options.sequences, self.features)
            if sequence and self.is_vacant(key):
                feature = feature.with_shape((None,))
            self._targets[key] = replace(feature, encoding=encoding, sequence=sequence)
        return self._targets[key]

    def _final(self, key: str, is_masked: bool, is_absent: bool) -> Feature:
        feature = self.target(key)
        is_settled = self.options.schema.has_shape(key) or key in self.options.earlier
        if is_absent and feature.shape and feature.kind != SPARSE and not is_settled:
            feature = joined_shape(feature, feature.with_shape((0,)), key not in self._lists)
        elif is_masked and feature.ragged_rank:
            feature = replace(feature, shape=(None, *feature.shape[1:]))
        return replace(
            feature,
            masked=feature.masked or is_masked,
            position=self._positions.get(key, len(self._positions)),
            categories=self._categories.get(key, feature.categories),
        )

    def note_gaps(self, masked: Set[str], absent: Set[str]) -> None:
        """Notes the keys that a split has in only some rows, so that all splits mark them."""
        self._masked |= masked
        self._absent |= absent & masked

    def record_type(
        self,
        masked: Collection[str] = (),
        absent: Collection[str] = (),
        keys: Collection[str] | None = None,
    ) -> RecordType:
        """Returns the schema of the batches so far, or the part of it that has these `keys`.

        The `masked` keys are missing in some rows. The `absent` keys are missing from some whole
        batch, which affects their shape as a None among lists does: it counts as an empty list.
        """
        masked, absent = self._masked.union(masked), self._absent.union(absent)
        is_whole = self.options.schema.tree and not self.options.columns
        kept = self.features if keys is None else keys
        tree = self.tree if is_whole else self.tree.keep(kept, self.options.columns is None)
        keys = flatten(tree.pack(self.features))[0] if tree else {}
        if tree is None or not keys:
            raise ValueError("there is no feature to write")
        return RecordType.of(tree.pack({k: self._final(k, k in masked, k in absent) for k in keys}))

    def check_options(self) -> None:
        """Refuses an option that names no feature. Call it once no other key can appear."""
        options, keys = self.options, self.features.keys()
        if options.columns is not None:
            select("columns", options.columns, {*keys, *self._left_out})
        select("sequences", options.sequences, keys)
        encodings = options.encodings if isinstance(options.encodings, Mapping) else {}
        check_keys("encodings", encodings, keys)
        check_keys("class_names", options.class_names, keys)
        check_keys("fill_nulls", options.named_fills.keys() - self._left_out, keys)
        if not options.schema.tree:
            check_keys("schema", keys, self._positions)
