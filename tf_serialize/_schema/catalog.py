"""What can be read from several outputs together, whose schemas may differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tf_serialize._base.text import option
from tf_serialize._schema.declared import Declared
from tf_serialize._schema.dtypes import DType
from tf_serialize._schema.feature import Feature
from tf_serialize._schema.joining import joined_across
from tf_serialize._schema.record_type import RecordType, describe
from tf_serialize._schema.structure import (
    Packer,
    Tree,
    as_names,
    check_keys,
    join_trees,
    select,
    split_label,
)


@dataclass(frozen=True)
class Catalog:
    """The schemas of several outputs. An unreadable feature is an error only when selected."""

    types: Mapping[str, RecordType]  # For each different schema, an output that has it.
    problems: Mapping[str, str] = field(default_factory=dict)  # Why a key cannot be read.

    def __reduce__(self) -> tuple[object, ...]:
        # The class of a namedtuple that came from JSON cannot be pickled.
        documents = {name: each.to_document() for name, each in self.types.items()}
        return _from_documents, (documents, self.problems)

    @functools.cached_property
    def keys(self) -> set[str]:
        return {key for each in self.types.values() for key in each.features}

    def select(self, columns: Iterable[str] | None = None) -> RecordType:
        keys = self.keys if columns is None else select("columns", columns, self.keys)
        if not keys:
            raise ValueError(f"{option('columns')} is empty")
        if unreadable := keys & self.problems.keys():
            key = min(unreadable)
            raise ValueError(
                f"feature {key!r} {self.problems[key]}; leave it out with {option('columns')}"
            )
        features = {key: joined_across(key, self.types) for key in sorted(keys)}
        tree: Tree | None = Tree("none")
        for each in self.types.values():
            part = each.tree if columns is None else each.tree.keep(keys)
            tree = tree and join_trees(tree, part or Tree("none"))
        for key in (key for key, feature in features.items() if feature.is_json):
            if tensors := next((n for n, t in self.types.items() if t.tree.at(key).children), None):
                raise ValueError(
                    f"feature {key!r} is JSON in one output, but tensors in {tensors}. Copy that "
                    f"with schema={{{key!r}: 'json'}}, or leave it out with {option('columns')}"
                )
        if tree:
            return RecordType.of(tree.pack(features))
        # Structures that do not fit together still share their keys.
        return RecordType.of({k: replace(f, within=(), maps=()) for k, f in features.items()})

    def map(self, change: Callable[[Feature], Feature]) -> Catalog:
        return Catalog({name: each.map(change) for name, each in self.types.items()}, self.problems)

    def declaring(self, declared: Declared) -> Catalog:
        """Gives some keys another dtype or shape. Bytes that are declared as numbers are raw."""

        def changed(found: Feature) -> Feature:
            feature = declared.applied_to(found)
            if found.packing:
                if (feature.dtype, feature.shape) == (found.dtype, found.shape):
                    return found
                raise ValueError(
                    f"feature {found.key!r} is {describe(found)}, so it has no other dtype or shape"
                )
            if found.encoding == "raw" and feature.dtype is not found.dtype:
                raise ValueError(
                    f"feature {found.key!r} is {describe(found)}, so it has no other dtype"
                )
            if found.dtype is DType.string and feature.dtype is not DType.string:
                return replace(feature, encoding="raw")
            return feature

        check_keys("schema", declared.features, self.keys)
        types = {name: each.map(changed) for name, each in self.types.items()}
        if declared.tree:
            shared = {
                name: each.features.keys() & declared.features for name, each in types.items()
            }
            types = {name: each.keep(shared[name]) for name, each in types.items()}
        return Catalog(types, self.problems)

    def for_reading(
        self, columns: str | Iterable[str] | None, label: str | Iterable[str] | None
    ) -> tuple[RecordType, Packer]:
        """Returns the type to decode, and the function that packs its values into an element."""
        label = label if isinstance(label, str | None) else as_names(label)
        select("label", as_names(label), self.keys)
        record_type = self.select(None if columns is None else as_names(columns) + as_names(label))
        record_type = record_type.map(Feature.with_ragged_batches)
        return record_type, split_label(record_type.tree, record_type.features, label)


def _from_documents(documents: dict[str, Any], problems: Mapping[str, str]) -> Catalog:
    return Catalog({name: RecordType.from_document(d) for name, d in documents.items()}, problems)
