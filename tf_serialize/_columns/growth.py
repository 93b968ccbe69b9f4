"""The schema of data that arrives in batches, which grows until it fits them all.

Joining two descriptions gives the one that a single batch of all their rows would have had. So the
result does not depend on where the batches were cut.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tf_serialize._columns.options import DataOptions
from tf_serialize._model import encodings as encoding_rules
from tf_serialize._model.dtypes import DType
from tf_serialize._model.feature import SPARSE, Feature
from tf_serialize._model.joining import (
    INTEGER,
    TEXT,
    appended_info,
    joined_shape,
    kind_of,
    promoted,
)
from tf_serialize._model.record_type import RecordType, describe
from tf_serialize._model.structure import Tree, flatten, join_trees, select, unknown_key
from tf_serialize._model.text import option


class Seen(NamedTuple):
    """The description of one batch."""

    features: Mapping[str, Feature]
    # The keys that have no value in it. Their dtype is a guess, and they may have more dimensions.
    untyped: Collection[str]
    tree: Tree


def _as_far_as_known(feature: Feature) -> Feature:
    """What lies inside empty lists says nothing of the dimensions there."""
    if 0 not in feature.shape:
        return feature
    return feature.with_shape(feature.shape[: feature.shape.index(0) + 1])


def _is_named(key: str, names: Iterable[str], keys: Collection[str]) -> bool:
    """A name that is no key itself stands for all the keys that it holds."""
    return any(key == name or (name not in keys and key.startswith(f"{name}/")) for name in names)


class Growth:
    def __init__(self, options: DataOptions, widest: int | None) -> None:
        """`widest` is the kind to which a column may widen, or None if it must keep its first."""
        self.options, self.widest = options, widest
        self.tree = options.schema.tree or Tree("none")
        self._passed_over: set[str] = set()
        declared = options.schema.features
        self.features = {key: declared[key] for key in self.select(declared)}
        self.untyped: set[str] = set()
        self.version = 0  # It counts the changes to any feature.
        self._seen: set[str] = set()
        self._targets: dict[str, Feature] = {}

    def __copy__(self) -> Growth:
        other = object.__new__(Growth)
        vars(other).update(
            {n: v.copy() if isinstance(v, dict | set) else v for n, v in vars(self).items()}
        )
        return other

    def select(self, keys: Collection[str]) -> list[str]:
        """Returns those of a batch's keys that `columns` asks for."""
        names = self.options.columns
        kept = [key for key in keys if names is None or _is_named(key, names, keys)]
        self._passed_over.update(set(keys).difference(kept) if names else ())
        return kept

    def observe(self, seen: Seen, where: str, row: int) -> None:
        """`where` names the batch, and `row` is its first."""
        declared = self.options.schema
        for key, found in seen.features.items():
            if declared.tree and key not in declared.features:
                if key in seen.untyped and any(k.startswith(f"{key}/") for k in declared.features):
                    continue
                raise ValueError(
                    f"feature {key!r} in {where} is not in the schema; add it there, or leave it "
                    f"out with {option('columns')}"
                )
            new, typed = declared.applied_to(found), key not in seen.untyped
            is_fixed = key in declared.features and key not in declared.any_shape
            if key in self._seen and not is_fixed:
                new = self._join(self.features[key], new, typed, where, row)
            elif not is_fixed and (earlier := self._earlier(new, typed)):
                new, typed = self._join(earlier, new, typed, where, row), True
            elif not is_fixed:
                new = joined_shape(new, new)
            if key in declared.features and new.text:
                is_bytes = typed and found.dtype is DType.string and not found.text
                new = replace(new, text=self.features[key].text and not is_bytes)
            if typed or is_fixed:
                if key in self.untyped:
                    self.untyped.remove(key)
                    self._targets.pop(key, None)
                    self.version += 1
            elif key not in self._seen:
                self.untyped.add(key)
            self._seen.add(key)
            if (old := self.features.get(key)) != new or (old and old.text != new.text):
                self.features[key] = new
                self._targets.pop(key, None)
                self.version += 1
        if not declared.tree and seen.tree != self.tree:
            joined = join_trees(self.tree, seen.tree, self.untyped | self._passed_over)
            if joined is None:
                raise ValueError(
                    f"{where} has another structure than the rows before row {row}: "
                    f"{seen.tree.to_json()} against {self.tree.to_json()}"
                )
            self.tree = joined

    def _earlier(self, new: Feature, typed: bool) -> Feature | None:
        """Returns the feature of the output that is appended to, as if a batch had shown it."""
        old = self.options.earlier.get(new.key)
        if old is None or old != old.with_shape(old.shape) or (typed and new.kind == SPARSE):
            return None
        return replace(old, masked=False, info=appended_info(old, new) or old.info)

    def _join(self, old: Feature, new: Feature, typed: bool, where: str, row: int) -> Feature:
        was_typed, is_stored = old.key not in self.untyped, old.key in self.options.earlier
        if is_stored and appended_info(old, new) is not None:
            new = replace(new, info=old.info)
        if not (typed and was_typed):
            full, empty = (new, old) if typed else (old, new)
            if not (typed or was_typed) and len(new.shape) > len(old.shape):
                full, empty = new, old
            if len(_as_far_as_known(empty).shape) <= len(full.shape):
                return joined_shape(full, _as_far_as_known(empty))
            advice = "Make them agree"
        else:
            before, now = kind_of(old.dtype), kind_of(new.dtype)
            changes = now > before or (before == TEXT and now != TEXT)
            may_change = self.widest is not None and max(before, now) <= self.widest
            may_change &= not is_stored
            same_form = old.shape == new.shape if SPARSE in (old.kind, new.kind) else True
            same_form &= (old.kind == SPARSE, len(old.shape), old.info) == (
                new.kind == SPARSE,
                len(new.shape),
                new.info,
            )
            if same_form and (may_change or not changes):
                text = all(f.text or f.dtype is not DType.string for f in (old, new))
                # Where a wider dtype could not be stored, or would store no more, it stays.
                is_raw = old.encoding == "raw" and before == INTEGER
                is_set = is_stored and (is_raw or (old.dtype is DType.float32 and not old.encoding))
                dtype = old.dtype if is_set else promoted(old.dtype, new.dtype)
                return replace(
                    joined_shape(old, new), dtype=dtype, text=text and dtype is DType.string
                )
            name = promoted(old.dtype, new.dtype).name
            advice = (
                f"Give it one type with {declaring(old.key, name)}"
                if same_form and not is_stored
                else "Make them agree"
            )
        earlier = "in the output" if is_stored else f"before row {row}"
        raise ValueError(
            f"the column {old.key!r} is {describe(new)} in {where}, but {describe(old)} {earlier}. "
            f"{advice}, or leave it out with {option('columns')}"
        )

    def is_vacant(self, key: str) -> bool:
        """Whether every row so far lacks it, so that nothing is known of it."""
        return key in self.untyped and not self.features[key].shape

    def target(self, key: str) -> Feature:
        """Returns the feature as it is known now, with the user's options."""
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

    def record_type(self, masked: Collection[str] = (), absent: Collection[str] = ()) -> RecordType:
        """Like a None among lists, an `absent` key counts as a list with no items."""
        declared = self.options.schema
        whole = declared.tree and not self.options.columns
        tree = self.tree if whole else self.tree.keep(self.features)
        features = {}
        for key in flatten(tree.pack(self.features) if tree else None)[0]:
            feature = self.target(key)
            is_fixed = key in declared.features and key not in declared.any_shape
            if feature.shape and (key in absent and not is_fixed):
                feature = joined_shape(feature, feature.with_shape((0,)))
            elif feature.ragged_rank and key in masked:
                feature = replace(feature, shape=(None, *feature.shape[1:]))
            features[key] = replace(feature, masked=True) if key in masked else feature
        if tree is None or not features:
            raise ValueError("there is no feature to write")
        return RecordType.of(tree.pack(features))

    def check_options(self) -> None:
        """Refuses an option that names no feature. Until the data has ended, one may yet appear."""
        options, keys = self.options, self.features.keys()
        if options.columns is not None:
            select("columns", options.columns, {*keys, *self._passed_over})
        select("sequences", options.sequences, keys)
        encodings = options.encodings if isinstance(options.encodings, Mapping) else {}
        for key in sorted(encodings.keys() - keys):
            raise unknown_key("encodings", key, keys)
        for key in sorted(options.named_fills.keys() - keys - self._passed_over):
            raise unknown_key("fill_nulls", key, keys)
        for key in sorted(keys - self._seen) if not options.schema.tree else ():
            raise unknown_key("schema", key, self._seen)


def declaring(key: str, dtype: str) -> str:
    """Spells the option that gives a key a dtype."""
    if option("schema").startswith("--"):
        return f"--schema {key}={dtype}"
    return f"schema={{{key!r}: {dtype!r}}}"
